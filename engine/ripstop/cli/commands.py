"""The table of commands. Each group is a module with a `commands` of its own, and one line here."""

from typing import Annotated

import typer

from ripstop.cli import (
    agents,
    deciding,
    deploying,
    evaluating,
    exporting,
    inspecting,
    knowledge,
    ladders,
    looking,
    memories,
    operating,
    projects,
    running,
    scheduling,
    serving,
    sessions,
    steering,
)
from ripstop.cli.chat import chat
from ripstop.cli.demo import demo
from ripstop.cli.lsp import lsp
from ripstop.cli.mcp import mcp
from ripstop.cli.replaying import replay
from ripstop.cli.tools import tools

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
cli.command()(demo)
cli.add_typer(projects.commands)
cli.command()(chat)
cli.command()(tools)
cli.command()(mcp)
cli.command()(replay)
cli.command()(lsp)
cli.add_typer(running.commands)
cli.add_typer(evaluating.commands)
cli.add_typer(serving.commands)
cli.add_typer(looking.commands)
cli.add_typer(deciding.commands)
cli.add_typer(steering.commands)
cli.add_typer(operating.commands)
cli.add_typer(scheduling.commands, name="schedules")
cli.add_typer(agents.commands, name="agents")
cli.add_typer(sessions.commands, name="sessions")
cli.add_typer(memories.commands, name="memories")
cli.add_typer(knowledge.commands, name="knowledge")
cli.add_typer(ladders.commands, name="ladders")
cli.add_typer(exporting.commands)
cli.add_typer(deploying.commands)
cli.add_typer(inspecting.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"ripstop {version('ripstop')}")
        raise typer.Exit


@cli.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def _ripstop(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A durable workflow engine for AI agents, on Celery.

    The journal is at RIPSTOP_DATABASE_URL, or else in .ripstop/journal.db.
    """
