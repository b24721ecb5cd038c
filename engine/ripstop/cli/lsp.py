"""`ripstop lsp`."""

from typing import Annotated

import typer

from ripstop.base.lazy import require


def lsp(
    stdio: Annotated[bool, typer.Option("--stdio", help="Changes nothing. Editors pass it.")] = True,
) -> None:
    """Serve an editor as the language server of Loom, on standard input and output."""
    require("pygls", "lsp")
    from ripstop.loom.lsp.server import build

    build().start_io()
