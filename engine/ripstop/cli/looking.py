"""The commands that only read: runs, show and approvals."""

from typing import Annotated

import typer

from ripstop.cli.options import AsJson, RunId
from ripstop.cli.output import aligned, print_json, print_lines, say, styled_status, tell
from ripstop.settings import Settings

commands = typer.Typer()

Limit = Annotated[int, typer.Option("--limit", metavar="N", help="List at most this many.")]


@commands.command()
def runs(
    status: Annotated[
        list[str] | None, typer.Option("--status", metavar="STATUS", help="Only with this status; repeatable.")
    ] = None,
    workflow: Annotated[str | None, typer.Option(metavar="NAME", help="Only of this workflow.")] = None,
    after: Annotated[str | None, typer.Option(metavar="RUN", help="Start after this run: the next page.")] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    from ripstop.cli.wording import local_time, spent
    from ripstop.client import Client

    statuses = [one for each in status or () for one in each.split(",")]
    found = Client().runs(statuses, workflow=workflow, after=after, limit=limit)
    if as_json:
        print_json([run.as_json() for run in found])
    elif not found:
        say("No runs.")
    else:
        rows = [
            (run.id, run.workflow, styled_status(run.status), local_time(run.created_at), spent(run.usage))
            for run in found
        ]
        print_lines(aligned([("RUN", "WORKFLOW", "STATUS", "STARTED", "USAGE"), *rows]))
    if len(found) == limit:
        tell(f"There may be more. Go on with --after {found[-1].id}")


@commands.command()
def show(run: RunId, as_json: AsJson = False) -> None:
    """Show a run's timeline, and what it needs next."""
    from ripstop.cli import timeline, wording
    from ripstop.client import Client
    from ripstop.client.connection import Connection
    from ripstop.journal import views

    settings = Settings.load()
    client = Client.from_settings(settings)
    handle = client.get(run)
    info, steps = handle.info(), handle.steps()
    if as_json:
        print_json(wording.run_as_json(info, steps))
        return
    print_lines(timeline.lines(info, steps, views.entries(Connection(settings, None).journal, info.id)))
    if needs := wording.needs(info, steps, client.approvals(info.id)):
        print_lines(["", *needs])


@commands.command()
def approvals(
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Only of this run.")] = None,
    limit: Limit = 1000,
    as_json: AsJson = False,
) -> None:
    """List open approvals and questions, oldest first."""
    from ripstop.cli import wording
    from ripstop.client import Client

    found = Client().approvals(run, limit=limit)
    if as_json:
        print_json([approval.as_json() for approval in found])
    elif not found:
        say("Nothing waits for a decision.")
    else:
        print_lines([line for each in found for line in ("", *wording.request(each), *wording.how_to_decide(each))][1:])
    if len(found) == limit:
        tell("There may be more. Raise --limit, or choose a --run.")
