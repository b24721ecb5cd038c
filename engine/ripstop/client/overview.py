"""What needs an operator's attention."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from ripstop.client.audit_trail import epoch_of
from ripstop.client.connection import Connection
from ripstop.client.info import _Info, moment
from ripstop.journal import roster
from ripstop.journal.lifecycle.backlogs import Served
from ripstop.journal.reads import overview, views
from ripstop.journal.reads.overview import Group, Scope, Waiting
from ripstop.journal.search import entries
from ripstop.journal.search.text import first_line, pattern_of
from ripstop.journal.tables.workers import WorkerRow
from ripstop.kernel.records import error_line, place_of
from ripstop.kernel.states import RunStatus

_MOST_GROUPS = 20


@dataclass(frozen=True)
class FailureGroup(_Info):
    """The failed runs of one workflow whose errors differ only in numbers, ids and quoted values.

    `client.runs(error=id)` lists them. `place` is where the `newest` raised its error. Times are those of their starts.
    """

    id: str
    workflow: str
    error: str
    place: str | None
    runs: int
    newest: str
    first_at: datetime
    last_at: datetime


@dataclass(frozen=True)
class FailedTool(_Info):
    """The runs that succeeded, and in which this was the last tool to fail. `client.runs(failed_tool=)` lists them."""

    tool: str
    runs: int
    newest: str
    last_at: datetime


@dataclass(frozen=True)
class QueueInfo(_Info):
    """The `runs` and `steps` that wait for a worker, the oldest `since` when, and the live workers on the queue."""

    name: str
    runs: int
    steps: int
    since: datetime | None
    workers: int


@dataclass(frozen=True)
class Unserved(_Info):
    """Work that no live worker can take. Either none is on its `queue`, or none there has its `code`."""

    queue: str
    workflow: str | None
    version: int | None
    step: str | None
    lacks: Literal["queue", "code"]
    count: int
    since: datetime

    @property
    def reason(self) -> str:
        if self.lacks == "queue":
            return f"No live worker is on the queue {self.queue}."
        workflow = f"{f'version {self.version} of ' if self.version else ''}the workflow {self.workflow}"
        code = " and ".join([f"the step {self.step}"] * bool(self.step) + [workflow] * bool(self.workflow))
        return f"No live worker on the queue {self.queue} has {code}."


@dataclass(frozen=True)
class WorkerInfo(_Info):
    """One that is `draining` takes no new work. One that is `silent` has neither stopped cleanly nor reported."""

    name: str
    status: Literal["live", "draining", "silent"]
    queues: list[str]
    slots: int
    busy: int
    started_at: datetime
    seen_at: datetime


@dataclass(frozen=True)
class Overview(_Info):
    """It has the largest groups of `failures` and `failed_tools`, and says how many `more` there are.

    Workers serve every tenant, so a tenant's client gets only the number of `live_workers`.
    """

    at: datetime
    runs: dict[str, int]  # by status
    failures: list[FailureGroup]
    more_failures: int
    failed_tools: list[FailedTool]
    more_failed_tools: int
    queues: list[QueueInfo]
    unserved: list[Unserved]
    live_workers: int
    workers: list[WorkerInfo]


def read(connection: Connection, since: datetime | timedelta | str | None) -> Overview:
    journal, tenant = connection.journal, connection.tenant
    scope = Scope(tenant, None if since is None else epoch_of(since, journal))
    groups = overview.groups(journal, scope, _MOST_GROUPS)
    (failures, failure_count), (tools, tool_count) = groups["failure"], groups["failed_tool"]
    counts, waiting = overview.statuses(journal, scope), overview.waiting(journal, tenant)
    rows, now = roster.workers(journal), views.now(journal)
    workers = [_worker(row, now) for row in rows]
    live = [roster.served_by(row) for row, worker in zip(rows, workers, strict=True) if worker.status == "live"]
    waiting = [each._replace(since=min(each.since, now)) for each in waiting]
    return Overview(
        at=moment(now),
        runs={status.value: counts.get(status, 0) for status in RunStatus},
        failures=list(_failures(connection, failures)),
        more_failures=failure_count - len(failures),
        failed_tools=[FailedTool(each.name, each.runs, each.newest, moment(each.last)) for each in tools],
        more_failed_tools=tool_count - len(tools),
        queues=_queues(waiting, live, with_idle=tenant is None),
        unserved=sorted(_unserved(waiting, live), key=lambda each: each.since),
        live_workers=len(live),
        workers=workers if tenant is None else [],
    )


def _failures(connection: Connection, groups: Sequence[Group]) -> Iterator[FailureGroup]:
    rows = entries.with_errors(connection.journal, [group.newest for group in groups])
    newest = {row.id: row for row in rows if row.status == RunStatus.FAILED and connection.tenant in (None, row.tenant)}
    for group in groups:
        if run := newest.get(group.newest):  # unless it was retried or pruned a moment ago
            error = error_line(run.error) or "Its error is damaged."
            shown = pattern_of(error) if group.runs > 1 else first_line(error)[:300]
            times = moment(group.first), moment(group.last)
            yield FailureGroup(group.name, run.workflow, shown, place_of(run.error), group.runs, run.id, *times)


def _worker(row: WorkerRow, now: float) -> WorkerInfo:
    return WorkerInfo(
        name=row.name,
        status="silent" if now - row.seen_at > roster.SILENT_AFTER else "draining" if row.draining else "live",
        queues=roster.served_by(row).queues,
        slots=row.slots,
        busy=row.busy,
        started_at=moment(row.started_at),
        seen_at=moment(row.seen_at),
    )


def _queues(waiting: Sequence[Waiting], live: Sequence[Served], with_idle: bool) -> list[QueueInfo]:
    by_queue = defaultdict[str, list[Waiting]](list, {name: [] for it in live if with_idle for name in it.queues})
    for each in waiting:
        by_queue[each.queue].append(each)
    return [
        QueueInfo(
            name=name,
            runs=sum(each.count for each in work if each.is_run),
            steps=sum(each.count for each in work if not each.is_run),
            since=moment(min((each.since for each in work), default=None)),
            workers=sum(name in served.queues for served in live),
        )
        for name, work in sorted(by_queue.items())
    ]


def _unserved(waiting: Sequence[Waiting], live: Sequence[Served]) -> Iterator[Unserved]:
    for each in waiting:
        on_queue = [served for served in live if each.queue in served.queues]
        if not any(_can_do(served, each) for served in on_queue):
            version, step = (int(each.code) or None, None) if each.is_run else (None, each.code)
            lacks: Literal["queue", "code"] = "code" if on_queue else "queue"
            yield Unserved(each.queue, each.workflow, version, step, lacks, each.count, moment(each.since))


def _can_do(served: Served, work: Waiting) -> bool:
    if work.is_run:
        return f"{work.workflow}@{work.code}" in served.workflows
    return work.code in served.handlers and (work.workflow is None or f"{work.workflow}@0" in served.workflows)
