"""The tools command."""

from typing import Annotated

import typer

from ripstop.cli.logs import log_to_stderr
from ripstop.cli.options import AsJson, Configs
from ripstop.cli.output import ExitCode, print_json, print_lines, reserve_stdout


def tools(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]...", help="A .py file or a module with agents. Default: chat's assistant."),
    ] = None,
    config: Configs = None,
    stored: Annotated[
        bool, typer.Option("--catalogue", "--catalog", help="List the stored catalogue that `agents create` uses.")
    ] = False,
    refresh: Annotated[bool, typer.Option("--refresh", help="Ask the servers again, then list the catalogue.")] = False,
    category: Annotated[str | None, typer.Option(metavar="NAME", help="List one category of the catalogue.")] = None,
    as_json: AsJson = False,
) -> None:
    """List tools with their effects, timeouts and approvals, and say which servers are down.

    It starts or contacts each server, and calls no tool. It exits with 1 if one is down.
    """
    from ripstop.cli.tools import listing, tables

    json_stream = reserve_stdout() if as_json else None
    if stored := stored or refresh or category is not None:
        found = listing.read_catalogue([*(sources or ()), *(config or ())], refresh, category)
    else:
        owners = listing.find_owners(sources or [], config or [])
        log_to_stderr(brief=True)
        found = listing.ask(owners)
    if json_stream:
        print_json(found, json_stream)
    else:
        print_lines(tables.of_catalogue(found) if stored else tables.of_owners(found))
    raise typer.Exit(ExitCode.FAILED if found["down"] else ExitCode.DONE)
