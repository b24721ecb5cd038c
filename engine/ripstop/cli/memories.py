"""The commands for the facts that agents have saved."""

from typing import Annotated

import typer

from ripstop.cli.options import AsJson, Limit, Whose, is_alone
from ripstop.cli.output import aligned, print_json, print_lines, say, tell_of_more
from ripstop.errors import UsageError

commands = typer.Typer(help="List and forget the facts that agents have saved about users.")

Agent = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Only this agent's.")]


@commands.callback(invoke_without_command=True)
def _alone(context: typer.Context, as_json: AsJson = False) -> None:
    if is_alone(context):
        list_all(as_json=as_json)


@commands.command("list")
def list_all(
    user: Annotated[str | None, typer.Option("--user", metavar="USER", help="Only those about this user.")] = None,
    agent: Agent = None,
    after: Annotated[str | None, typer.Option(metavar="ID", help="The last id of the page before.")] = None,
    limit: Limit = 1000,
    tenant: Whose = None,
    as_json: AsJson = False,
) -> None:
    """List facts, by id."""
    from ripstop.cli.text import local_time
    from ripstop.client import Client

    found = Client(tenant=tenant).memories(user=user, agent=agent, after=after, limit=limit)
    if as_json:
        print_json([each.as_json() for each in found])
    elif not found:
        say("No facts.")
    else:
        rows = [(each.id, each.user, each.agent, local_time(each.created_at), each.fact) for each in found]
        print_lines(aligned([("ID", "USER", "AGENT", "SAVED", "FACT"), *rows]))
    if len(found) == limit:
        tell_of_more("--after", found[-1].id)


@commands.command()
def forget(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="One fact.")] = None,
    user: Annotated[str | None, typer.Option("--user", metavar="USER", help="All facts about this user.")] = None,
    agent: Agent = None,
    tenant: Whose = None,
) -> None:
    """Remove one fact, or all about a user. Copies stay in runs and sessions until those are removed."""
    from ripstop.client import Client

    if id is not None and user is None and agent is None:
        Client(tenant=tenant).forget_memory(id)
        count = 1
    elif id is None and user is not None:
        count = Client(tenant=tenant).forget_memories(user=user, agent=agent)
    else:
        raise UsageError("Give a fact's id alone, or --user USER. List them with: ripstop memories")
    say(f"Forgot {count:,} fact{'s' * (count != 1)}.")
    if count:
        say("Copies stay in earlier runs and sessions. Remove those with `ripstop prune` and `ripstop sessions clear`.")
