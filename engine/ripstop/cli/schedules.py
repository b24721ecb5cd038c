"""The commands for schedules."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ripstop.base.durations import describe
from ripstop.cli.options import AsJson, Inputs, Priority, Whose, duration_option, is_alone
from ripstop.cli.output import aligned, print_json, print_lines, say, styled_status

if TYPE_CHECKING:
    from ripstop.client import Client, ScheduleInfo, SkippedTicks

commands = typer.Typer(help="List and manage schedules.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]


@commands.callback(invoke_without_command=True)
def _alone(context: typer.Context, tenant: Whose = None, as_json: AsJson = False) -> None:
    if is_alone(context):
        list_all(tenant=tenant, as_json=as_json)


@commands.command("list")
def list_all(tenant: Whose = None, as_json: AsJson = False) -> None:
    """List schedules, with their next ticks and the last that each skipped."""
    found = _client(tenant).schedules()
    if as_json:
        print_json([each.as_json() for each in found])
    elif not found:
        say("No schedules.")
    else:
        rows = [
            (
                *(_title(each.name, each.tenant), each.workflow, _when(each), styled_status(each.status)),
                *(_next(each), each.last_run or "", _last_skipped(each)),
            )
            for each in found
        ]
        print_lines(aligned([("SCHEDULE", "WORKFLOW", "WHEN", "STATUS", "NEXT", "LAST RUN", "LAST SKIPPED"), *rows]))


@commands.command()
def skipped(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: every schedule.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="A date, a time or, say, 7d.")] = None,
    tenant: Whose = None,
    as_json: AsJson = False,
) -> None:
    """List the ticks that started no run, and why. Consecutive ticks with one cause share a line."""
    from ripstop.cli.text import local_time

    found = _client(tenant).skipped_ticks(name, since=since)
    if as_json:
        print_json([each.as_json() for each in found])
    elif not found:
        say("No skipped ticks.")
    else:
        rows = [
            (
                *(_title(each.schedule, each.tenant), local_time(each.first_at), local_time(each.last_at)),
                *(f"{each.ticks:,}", _when(each), each.cause + (f" with {each.run}" if each.run else "")),
            )
            for each in found
        ]
        print_lines(aligned([("SCHEDULE", "FIRST", "LAST", "TICKS", "WHEN", "CAUSE"), *rows]))


@commands.command()
def create(
    name: Name,
    workflow: Annotated[str, typer.Argument(metavar="WORKFLOW", help="The workflow or agent to start.")],
    cron: Annotated[str | None, typer.Option(metavar="LINE", help='Such as "0 9 * * mon-fri" or @daily.')] = None,
    every: Annotated[str | None, duration_option("Such as 15m.")] = None,
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="Of the cron line.")] = "UTC",
    input: Inputs = None,
    overlap: Annotated[str, typer.Option(metavar="RULE", help="skip, allow, wait or cancel.")] = "skip",
    missed: Annotated[str, typer.Option(metavar="RULE", help="latest, skip or all.")] = "latest",
    queue: Annotated[str | None, typer.Option("--queue", metavar="NAME", help="Of its runs.")] = None,
    priority: Priority = None,
    label: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Of its runs; repeatable.")] = None,
    tenant: Whose = None,
    as_json: AsJson = False,
) -> None:
    """Create a schedule, or replace the one of that name."""
    from ripstop.cli.values import pairs, read_unknown_inputs

    rules: dict[str, Any] = {"cron": cron, "every": every, "timezone": timezone, "overlap": overlap, "missed": missed}
    values = read_unknown_inputs(input)
    labels = pairs(label or (), "--label")
    made = _client(tenant).schedule(name, workflow, values, **rules, queue=queue, priority=priority, labels=labels)
    if as_json:
        print_json(made.as_json())
    else:
        say(f"Schedule {name} is paused." if made.next_at is None else f"Schedule {name} next ticks at {_next(made)}.")


@commands.command()
def pause(name: Name, tenant: Whose = None) -> None:
    """Start no more runs until it is resumed."""
    _client(tenant).pause_schedule(name)
    say(f"Schedule {name} is paused.")


@commands.command()
def resume(name: Name, tenant: Whose = None) -> None:
    """Go on from the next tick."""
    say(f"Schedule {name} next ticks at {_next(_client(tenant).resume_schedule(name))}.")


@commands.command()
def trigger(name: Name, tenant: Whose = None) -> None:
    """Start a run now, and print its id."""
    say(_client(tenant).trigger_schedule(name).id)


@commands.command()
def delete(name: Name, tenant: Whose = None) -> None:
    """Remove a schedule. Its runs go on."""
    in_code = _client(tenant).delete_schedule(name).in_code
    say(f"Schedule {name} is deleted." + " It comes back if a worker starts whose code declares it." * in_code)


def _client(tenant: str | None) -> "Client":
    from ripstop.client import Client

    return Client(tenant=tenant)


def _title(name: str, tenant: str | None) -> str:
    return f"{name} ({tenant})" if tenant else name


def _last_skipped(schedule: "ScheduleInfo") -> str:
    from ripstop.cli.text import local_time

    return f"{local_time(last.last_at)} ({last.cause})" if schedule.skipped and (last := schedule.skipped[-1]) else ""


def _when(schedule: "ScheduleInfo | SkippedTicks") -> str:
    return f"every {describe(schedule.every)}" if schedule.every else f"{schedule.cron} {schedule.timezone}"


def _next(schedule: "ScheduleInfo") -> str:
    from ripstop.cli.text import local_time

    return local_time(schedule.next_at) if schedule.next_at else ""
