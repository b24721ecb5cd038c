"""The command that says what needs attention."""

import shlex
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from ripstop.cli.options import AsJson, OnlyTenant
from ripstop.cli.output import aligned, print_json, print_lines, styled_status
from ripstop.cli.text import length_of_time, local_time, one_line

if TYPE_CHECKING:
    from ripstop.client.overview import Overview

_Lines = Iterator[str | Text]


def status(
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="Count runs since a time, or 7d ago.")] = None,
    tenant: OnlyTenant = None,
    as_json: AsJson = False,
) -> None:
    """Show what needs attention: failures, backlog and workers."""
    from ripstop.client import Client

    found = Client(tenant=tenant).overview(since=since)
    if as_json:
        print_json(found.as_json())
        return
    scope = "".join(f" --{name} {shlex.quote(it)}" for name, it in (("since", since), ("tenant", tenant)) if it)
    counts = [Text.assemble(f"{count:,} ", styled_status(name)) for name, count in found.runs.items() if count]
    print_lines([Text.assemble("Runs: ", Text(", ").join(counts) or "none")])
    for section in (_failures(found, scope), _failed_tools(found, scope), _backlog(found), _workers(found)):
        if lines := list(section):
            print_lines(["", *lines])


def _failures(found: "Overview", scope: str) -> _Lines:
    if not found.failures:
        return
    rows = [
        (it.id, f"{it.runs:,}", it.workflow, one_line(it.error, 160) + (f"  ({it.place})" if it.place else ""))
        for it in found.failures
    ]
    yield from aligned([("FAILURE", "RUNS", "WORKFLOW", "ERROR"), *rows])
    if found.more_failures:
        yield f"Smaller groups left out: {found.more_failures:,}"
    yield f"List a group:  ripstop runs --error {found.failures[0].id}{scope}"
    yield f"Retry it:      ripstop retry --error {found.failures[0].id}{scope}"


def _failed_tools(found: "Overview", scope: str) -> _Lines:
    if not found.failed_tools:
        return
    rows = [(it.tool, f"{it.runs:,}", it.newest) for it in found.failed_tools]
    yield from aligned([("FAILED TOOL", "RUNS THAT SUCCEEDED", "NEWEST"), *rows])
    if found.more_failed_tools:
        yield f"Tools left out: {found.more_failed_tools:,}"
    yield f"List them:  ripstop runs --failed-tool {shlex.quote(found.failed_tools[0].tool)}{scope}"


def _backlog(found: "Overview") -> _Lines:
    rows = [(it.name, f"{it.runs:,}", f"{it.steps:,}", _age(found, it.since), str(it.workers)) for it in found.queues]
    if rows:
        yield from aligned([("QUEUE", "RUNS DUE", "STEPS DUE", "LONGEST WAIT", "WORKERS"), *rows])
    for it in found.unserved:
        what = f"{'step' if it.step else 'run'}{'s' * (it.count > 1)} of {it.step or it.workflow}"
        yield f"Nobody serves {it.count:,} {what}, due for {_age(found, it.since)}. {it.reason}"


def _workers(found: "Overview") -> _Lines:
    rows = [
        (it.name, it.status, ",".join(it.queues), f"{it.busy}/{it.slots}", local_time(it.seen_at))
        for it in found.workers
    ]
    if rows:
        yield from aligned([("WORKER", "STATUS", "QUEUES", "BUSY", "SEEN"), *rows])
    if not found.live_workers:
        yield "No worker is live. Start one with: ripstop worker SOURCE"
    elif not rows:
        yield f"Live workers: {found.live_workers:,}"


def _age(found: "Overview", since: datetime | None) -> str:
    return "" if since is None else length_of_time((found.at - since).total_seconds())
