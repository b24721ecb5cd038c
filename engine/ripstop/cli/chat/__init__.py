"""The chat command."""

from typing import Annotated

import typer

from ripstop.cli.logs import log_to_stderr
from ripstop.cli.options import By, Configs, Priority


def chat(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]...", help="A .py file or a module with an agent. Default: a plain assistant."),
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the only one, or main.")] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="For agents that name none. Default: RIPSTOP_MODEL.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(metavar="NAME", help="The conversation to begin, or to come back to.")
    ] = None,
    user: Annotated[
        str | None, typer.Option("--user", metavar="USER", help="Whose session and saved facts they are.")
    ] = None,
    config: Configs = None,
    priority: Priority = None,
    by: By = None,
) -> None:
    """Talk to an agent.

    Type new for a fresh session, and exit to leave. Ctrl-C cancels a turn.
    """
    from ripstop.cli.chat.partner import find_partner
    from ripstop.cli.chat.repl import Chat

    app, partner = find_partner(sources or [], agent, model, config or [])
    log_to_stderr(brief=True)
    raise typer.Exit(Chat(app, partner, by, user, priority).converse(session))
