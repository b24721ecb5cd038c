"""The mcp command."""

from typing import Annotated

import typer

from ripstop.cli.logs import log_to_stderr
from ripstop.cli.options import Sources
from ripstop.cli.output import reserve_stdout


def mcp(
    sources: Sources,
    workflow: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A workflow or agent to offer; repeatable. Default: all.")
    ] = None,
) -> None:
    """Serve workflows as MCP tools, over standard input and output.

    The caller can start and follow runs, and cannot approve. With no broker, the work is done in this process.
    """
    from ripstop.cli.mcp.stdio import serve
    from ripstop.cli.mcp.tools import RunTools
    from ripstop.cli.sources import load

    wire = reserve_stdout()
    app = load(sources)
    log_to_stderr()
    serve(app, RunTools(app, workflow or ()), wire)
