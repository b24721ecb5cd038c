"""The commands for stored agents."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from ripstop.cli.logs import log_to_stderr
from ripstop.cli.options import AsJson, By, Configs, Limit, Priority, Whose
from ripstop.cli.output import aligned, print_json, print_lines, reserve_stdout, say, tell, tell_of_more
from ripstop.cli.text import command, literal, one_line
from ripstop.errors import UsageError

if TYPE_CHECKING:
    from ripstop.client import AgentInfo, Client
    from ripstop.client.agents import Agents

commands = typer.Typer(no_args_is_help=True, help="Create agents from descriptions, and run them.")

Agent = Annotated[str, typer.Argument(metavar="AGENT", help="An agent's id, or its name.")]
Owner = Annotated[str | None, typer.Option("--owner", metavar="OWNER", help="Whom the agent belongs to.")]

_SOURCE_SUFFIXES = (".py", ".loom", ".json", ".jsonc", ".json5")
_EXAMPLE = 'ripstop agents create historian "Read the git log" servers.json'


@commands.command()
def create(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME DESCRIPTION [SOURCE]...", help="A SOURCE is an App or a file of servers."),
    ] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="In place of the argument.")] = None,
    description: Annotated[str | None, typer.Option(metavar="TEXT", help="In place of the argument.")] = None,
    config: Configs = None,
    kind: Annotated[str, typer.Option(metavar="static|dynamic", help="Dynamic picks tools per query.")] = "static",
    selection: Annotated[
        str | None, typer.Option(metavar="keyword|cosine|hybrid|model", help="How tools are chosen.")
    ] = None,
    model: Annotated[str | None, typer.Option("--model", metavar="MODEL", help="Default: RIPSTOP_MODEL.")] = None,
    max_tools: Annotated[int | None, typer.Option(metavar="N", help="How many tools at most.")] = None,
    knowledge: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Knowledge to use; repeatable.")] = None,
    owner: Owner = None,
    tenant: Whose = None,
    as_json: AsJson = False,
) -> None:
    """Turn a description into a stored agent, and say why it has each tool.

    With no SOURCE or --config, it chooses from the stored catalogue. An owner's same tools give the existing agent.
    """
    from ripstop.cli.sources import load

    json_stream = reserve_stdout() if as_json else None
    name, description, sources = _split_arguments(words or [], name, description)
    app = load(sources := [*sources, *(config or ())])
    log_to_stderr(brief=True)
    agent, created = app.client(tenant=tenant).agents.create(
        name,
        description,
        owner=owner,
        kind=kind,
        selection=selection,
        model=model,
        max_tools=max_tools,
        knowledge=knowledge or (),
    )
    if json_stream:
        print_json(agent.as_json() | {"created": created}, json_stream)
        return
    say(f"Created agent {agent.id}." if created else f"Agent {agent.id} already has these tools. Nothing was created.")
    print_lines(_lines(agent))
    tell(f"Run it with: {command('agents run', agent.id, 'QUERY', *sources)}")


def _split_arguments(words: Sequence[str], name: str | None, description: str | None) -> tuple[str, str, list[str]]:
    """Split arguments into the name, the description and the sources. Files may be anywhere; modules come last."""
    files = [word for word in words if _is_source_file(word)]
    rest = [word for word in words if word not in files]
    if name is None and (len(rest) > 1 or (rest and description is not None)):
        name = rest.pop(0)
    if description is None and rest:
        description = rest.pop(0)
        if rest and " " not in description:
            raise UsageError(f"Put the description in quotes, as in: {_EXAMPLE}")
    if name is None or description is None:
        raise UsageError(f"Give a name and a description, as in: {_EXAMPLE}")
    return name, description, files + rest


def _is_source_file(word: str) -> bool:
    """Tells a source from a description that ends with a file's name, such as "Read package.json"."""
    return word.lower().endswith(_SOURCE_SUFFIXES) and (" " not in word or os.path.isfile(word))


@commands.command("list")
def list_all(
    owner: Owner = None,
    tenant: Whose = None,
    status: Annotated[str, typer.Option(metavar="active|deleted|all", help="Which agents.")] = "active",
    after: Annotated[str | None, typer.Option(metavar="AGENT", help="The last id of the page before.")] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List stored agents, newest first."""
    found = _client(tenant).agents.list(owner=owner, status=status, after=after, limit=limit)
    if as_json:
        print_json([each.as_json() for each in found])
    elif found:
        print_lines(aligned([("ID", "NAME", "OWNER", "TENANT", "STATUS", "TOOLS", "DESCRIPTION"), *map(_row, found)]))
    else:
        say("No agents. Make one with: ripstop agents create NAME DESCRIPTION")
    if len(found) == limit:
        tell_of_more("--after", found[-1].id)


@commands.command()
def show(agent: Agent, owner: Owner = None, tenant: Whose = None, as_json: AsJson = False) -> None:
    """Print an agent's tools, and what was derived from its description."""
    agents = _of(_client(tenant), owner)
    found = agents.get(agent)
    config = agents.config(found.id)
    if as_json:
        print_json(found.as_json() | {"config": config})
        return
    say(f"Agent {found.id}")
    print_lines(_lines(found, {name: value for name, value in config.items() if not hasattr(found, name)}))


@commands.command()
def delete(agent: Agent, owner: Owner = None, tenant: Whose = None, as_json: AsJson = False) -> None:
    """Start no more runs of an agent. Its open runs go on."""
    deleted = _of(_client(tenant), owner).delete(agent)
    print_json(deleted.as_json()) if as_json else say(f"Deleted agent {deleted.id} ({deleted.name}).")


@commands.command()
def run(
    agent: Agent,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="What to ask, in quotes.")],
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="[SOURCE]...", help="The App or the file that has its servers.")
    ] = None,
    config: Configs = None,
    user: Annotated[str | None, typer.Option("--user", metavar="USER", help="Who is asking.")] = None,
    session: Annotated[str | None, typer.Option(metavar="NAME", help="Go on with this conversation.")] = None,
    max_turns: Annotated[int | None, typer.Option(metavar="N", help="Default: the agent's.")] = None,
    auto_approve: Annotated[bool, typer.Option("--auto-approve", help="Approve every call, as --by.")] = False,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="The run's id. The same id goes on.")] = None,
    priority: Priority = None,
    owner: Owner = None,
    tenant: Whose = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Ask a stored agent, and follow its run.

    The work is done in this process. On a terminal it asks for approvals; without one it exits with 4.
    """
    from ripstop.cli import follow
    from ripstop.cli.sources import load
    from ripstop.client.connection import person

    json_stream = reserve_stdout() if as_json else None
    app = load(sources := [*(sources or ()), *(config or ())])
    log_to_stderr("ripstop.workflow", brief=True)
    client, approver = app.client(tenant=tenant), person(by) if auto_approve else None
    _check_servers(client, found := _of(client, owner).get(agent))
    handle = client.agents.run(
        found.id,
        query,
        user=user,
        session=session,
        max_turns=max_turns,
        auto_approve_by=approver,
        run_id=id,
        priority=priority,
    )
    raise typer.Exit(follow.follow_to_end(app, handle, sources, by, json_stream))


def _check_servers(client: "Client", agent: "AgentInfo") -> None:
    """Raise if neither this process nor a worker has one of the servers, since the run would wait for ever."""
    from ripstop.factory import catalogue

    connection = client._connection
    at_hand = {*connection.servers, *(row.id for row in catalogue.states(connection.journal) if row.served)}
    if missing := sorted({tool["server"] for tool in agent.tools} - at_hand):
        again = command("agents run", agent.id, "QUERY", "SOURCE")
        raise UsageError(f"No running worker has {', '.join(missing)}. Add the file or App that lists it: {again}")


def _lines(agent: "AgentInfo", more: dict[str, Any] | None = None) -> Iterator[str | Text]:
    facts = {name: getattr(agent, name) for name in ("name", "description", "owner", "tenant", "kind", "selection")}
    facts |= {"permissions": ", ".join(agent.permissions)} | (more or {})
    rows = [
        (name, " ".join(value.split()) if isinstance(value, str) else literal(value))
        for name, value in facts.items()
        if value not in (None, "", [])
    ]
    yield from (Text("  ") + line for line in aligned(rows))
    yield ""
    tools = [(tool["name"], tool["server"], tool["access"], tool["reason"]) for tool in agent.tools]
    yield from (Text("  ") + line for line in aligned([("TOOL", "SERVER", "ACCESS", "WHY"), *tools]))
    yield from (f"Note: {note}" for note in agent.notes)


def _row(agent: "AgentInfo") -> list[str]:
    whose = [agent.owner or "-", agent.tenant or "-"]
    return [agent.id, agent.name, *whose, agent.status, str(len(agent.tools)), one_line(agent.description, 60)]


def _of(client: "Client", owner: str | None) -> "Agents":
    return client.agents if owner is None else client.agents.of(owner)


def _client(tenant: str | None) -> "Client":
    from ripstop.client import Client

    return Client(tenant=tenant)
