"""The commands that only read: runs, show, events and approvals."""

import json
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from ripstop.cli.options import AsJson, Labels, Limit, OnlyTenant, RunId, Statuses, listed
from ripstop.cli.output import aligned, print_json, print_lines, say, styled_status, tell, tell_of_more
from ripstop.cli.text import named, shorten

if TYPE_CHECKING:
    from ripstop.client import RunInfo

_MOST_DESCENDANTS = 10

commands = typer.Typer()


@commands.command()
def runs(
    status: Statuses = None,
    workflow: Annotated[str | None, typer.Option(metavar="NAME", help="Only of this workflow.")] = None,
    label: Labels = None,
    parent: Annotated[str | None, typer.Option(metavar="RUN", help="Only this run's children.")] = None,
    tenant: OnlyTenant = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="Created since a time, or 7d ago.")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Created before a time, or 7d ago.")] = None,
    prefix: Annotated[str | None, typer.Option(metavar="TEXT", help="Only with an id that begins so.")] = None,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Words of inputs or keys, or part of an id, user or label.")
    ] = None,
    user: Annotated[str | None, typer.Option("--user", metavar="USER", help="Only for this user.")] = None,
    error: Annotated[str | None, typer.Option(metavar="ID", help="Only this failure of `ripstop status`.")] = None,
    failed_tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only those that succeeded although this tool failed.")
    ] = None,
    after: Annotated[str | None, typer.Option(metavar="RUN", help="Start after this run: the next page.")] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    from ripstop.cli.values import pairs
    from ripstop.client import Client
    from ripstop.client.run_query import WHAT_IS_SEARCHED

    found = Client().runs(
        listed(status),
        workflow=workflow,
        labels=pairs(label or (), "--label"),
        parent=parent,
        tenant=tenant,
        since=since,
        until=until,
        prefix=prefix,
        search=search,
        user=user,
        error=error,
        failed_tool=failed_tool,
        after=after,
        limit=limit,
    )
    if as_json:
        print_json([run.as_json() for run in found])
    elif not found:
        say("No runs.")
        if search:
            tell(WHAT_IS_SEARCHED)
    else:
        print_lines(_table(found, search))
    if found.searched_since:
        tell(f"{found.unsearched} Search their inputs with --until {found.searched_since.isoformat()}")
    if len(found) == limit:
        tell_of_more("--after", found[-1].id)


def _table(found: "list[RunInfo]", search: str | None) -> list[Text]:
    """A line for each run, so that grep and awk work. The columns that no run fills are left out."""
    from ripstop.cli.text import local_time, one_line
    from ripstop.cli.wording import labels, spent
    from ripstop.client.input_summary import summary

    rows: list[tuple[str | Text, ...]] = [
        (
            *(run.id, run.workflow, styled_status(run.status), local_time(run.created_at), spent(run.usage)),
            *(run.user or "", labels(run), summary(run.inputs, search), one_line(run.error or "", 120)),
        )
        for run in found
    ]
    heads = "RUN", "WORKFLOW", "STATUS", "STARTED", "USAGE", "USER", "LABELS", "INPUTS", "ERROR"
    filled = [column for column in zip(heads, *rows, strict=True) if any(column[1:])]
    return aligned(list(zip(*filled, strict=True)))


@commands.command()
def show(run: RunId, as_json: AsJson = False) -> None:
    """Show a run's timeline, and what it needs next."""
    from ripstop.cli import timeline, wording
    from ripstop.cli.folding import fold
    from ripstop.client import Client

    client = Client()
    handle = client.get(run)
    info, steps = handle.info(), handle.steps()
    if as_json:
        print_json(wording.run_as_json(info, steps))
        return
    print_lines(fold(timeline.lines(info, steps, handle.events(follow=False))))
    if needs := wording.needs(info, steps, client.approvals(info.id)):
        print_lines(["", *needs])
    if seat := handle._wait_for_seat():
        print_lines(["", seat])
    below = handle._needy_descendants(_MOST_DESCENDANTS + 1)
    reconciling = [each for each in handle._reconciling(_MOST_DESCENDANTS) if each.id != info.id]
    for each in [*below, *reconciling][:_MOST_DESCENDANTS]:
        print_lines(["", *wording.needs(each.info(), each.steps(), client.approvals(each.id))])
    if len(below) > _MOST_DESCENDANTS:
        print_lines(["", "More runs below this one need a person:  ripstop runs --status paused,in_doubt,stuck"])


@commands.command()
def events(
    run: RunId,
    after: Annotated[str | None, typer.Option(metavar="CURSOR", help="Start after the event with this cursor.")] = None,
    follow: Annotated[bool, typer.Option(help="Wait for more, until the run ends.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each, with its cursor.")] = False,
) -> None:
    """Print a run's events as they happen."""
    from ripstop.cli.text import local_time
    from ripstop.client import Client

    for event in Client().get(run).events(after, follow):
        if as_json:
            say(json.dumps(event.as_json()))
        else:
            told = {name: value for name, value in event.data.items() if value not in (None, {})}
            if event.step:  # its key says as much
                told = {name: value for name, value in told.items() if name not in ("kind", "name")}
            say(
                f"{local_time(event.time)}  {event.type:<18}  {event.step or '-'}  {shorten(named(told), 200)}".rstrip()
            )


@commands.command()
def approvals(
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Only of this run.")] = None,
    tenant: OnlyTenant = None,
    after: Annotated[str | None, typer.Option(metavar="ID", help="Start after this one: the next page.")] = None,
    limit: Limit = 1000,
    as_json: AsJson = False,
) -> None:
    """List open approvals and questions, oldest first."""
    from ripstop.cli import requests
    from ripstop.client import Client

    found = Client(tenant=tenant).approvals(run, after=after, limit=limit)
    if as_json:
        print_json([approval.as_json() for approval in found])
    elif not found:
        say("Nothing waits for a decision.")
    else:
        blocks = [("", *requests.lines(each), *requests.how_to_decide(each)) for each in found]
        print_lines([line for block in blocks for line in block][1:])
    if len(found) == limit:
        tell_of_more("--after", found[-1].id)
