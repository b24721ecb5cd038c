"""The commands for sessions."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from ripstop.cli.options import AsJson, Limit, Whose, is_alone
from ripstop.cli.output import aligned, print_json, print_lines, say, tell_of_more

if TYPE_CHECKING:
    from ripstop.client import Client, TurnInfo

commands = typer.Typer(help="List, show and clear agents' conversations.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The session's name.")]
User = Annotated[str | None, typer.Option("--user", metavar="USER", help="The user whose session it is.")]


@commands.callback(invoke_without_command=True)
def _alone(context: typer.Context, tenant: Whose = None, as_json: AsJson = False) -> None:
    if is_alone(context):
        list_all(tenant=tenant, as_json=as_json)


@commands.command("list")
def list_all(
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")] = None,
    user: User = None,
    after: Annotated[str | None, typer.Option(metavar="NAME", help="The last name of the page before.")] = None,
    after_user: Annotated[str | None, typer.Option(metavar="USER", help="That session's user, if it has one.")] = None,
    limit: Limit = 100,
    tenant: Whose = None,
    as_json: AsJson = False,
) -> None:
    """List sessions, by name."""
    from ripstop.cli.text import local_time

    found = _client(tenant).sessions(agent=agent, user=user, after=after, after_user=after_user, limit=limit)
    if as_json:
        print_json([each.as_json() for each in found])
    elif not found:
        say("No sessions.")
    else:
        rows = [
            (each.name, each.user or "", each.agent, str(each.turns), local_time(each.updated_at), each.open_run or "")
            for each in found
        ]
        print_lines(aligned([("SESSION", "USER", "AGENT", "TURNS", "UPDATED", "OPEN RUN"), *rows]))
    if len(found) == limit:
        last = found[-1]
        tell_of_more("--after", last.name, *(["--after-user", last.user] if last.user else []))


@commands.command()
def show(name: Name, user: User = None, limit: Limit = 100, tenant: Whose = None, as_json: AsJson = False) -> None:
    """Print a session's newest turns."""
    client = _client(tenant)
    session, turns = client.session(name, user=user), client.session_turns(name, user=user, limit=limit)
    if as_json:
        print_json(session.as_json() | {"history": [turn.as_json() for turn in turns]})
        return
    print_lines(line for turn in turns for line in _lines(turn))
    if session.open_run:
        say(f"Run {session.open_run} has a turn open.")


@commands.command()
def clear(name: Name, user: User = None, tenant: Whose = None) -> None:
    """Remove a session and its turns. Its runs stay."""
    client = _client(tenant)
    turns = client.clear_session(client.session(name, user=user).name, user=user)
    say(f"Session {name} is cleared of {turns:,} turn{'s' * (turns != 1)}.")


def _lines(turn: "TurnInfo") -> Iterator[str]:
    from ripstop.cli.folding import folded
    from ripstop.cli.text import local_time

    yield f"Turn {turn.number}, {local_time(turn.ended_at)}, run {turn.run}"
    for message in turn.messages:
        lines = str(message["content"]).splitlines() if message.get("content") else []
        lines += ["{name}({arguments})".format_map(call["function"]) for call in message.get("tool_calls") or ()]
        for n, line in enumerate(lines):
            yield from folded(f"  {' ' * 9 + '|' if n else message['role']:<10} {line}")


def _client(tenant: str | None) -> "Client":
    from ripstop.client import Client

    return Client(tenant=tenant)
