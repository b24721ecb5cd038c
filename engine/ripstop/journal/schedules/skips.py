"""The ticks that started no run. Consecutive ticks with one cause share a row, so a long outage takes one."""

from collections.abc import Iterator
from typing import Literal

from ripstop.journal.db.transactions import Journal, Transaction, query
from ripstop.journal.reads import audit
from ripstop.journal.tables import RunRow
from ripstop.journal.tables.schedules import ScheduleRow, SkipRow
from ripstop.kernel.timing import Timing

Cause = Literal["overlap", "missed", "paused"]

_OF_THE_SCHEDULE = ("tenant", "workflow", "cron", "every", "timezone")
_ALIKE = (*_OF_THE_SCHEDULE, "schedule", "cause", "run")
_COLUMNS = (*_ALIKE, "first_at", "last_at", "ticks")
_MINE = "tenant = :tenant AND schedule = :schedule"
_LATEST = f"SELECT * FROM ripstop_skips WHERE {_MINE} ORDER BY first_at DESC LIMIT :limit"
_INSERT = f"""
    INSERT INTO ripstop_skips ({", ".join(_COLUMNS)}) VALUES (:{", :".join(_COLUMNS)})
    ON CONFLICT (tenant, schedule, first_at) DO UPDATE SET last_at = excluded.last_at, ticks = excluded.ticks"""
_CONDITIONS = {
    "tenant": "tenant = :of_tenant",
    "name": "schedule = :of_name",
    "workflow": "workflow = :of_workflow",
    "since": "last_at >= :of_since",
}


def timing_of(row: ScheduleRow | SkipRow) -> Timing:
    return Timing(row.cron, row.every, row.timezone)


def record(
    tx: Transaction, schedule: ScheduleRow, first: float, until: float, cause: Cause, run: str | None = None
) -> None:
    """Record the tick `first` and those after it, up to and including `until`. The schedule's row must be locked."""
    if (new := _stretch(schedule, first, until, cause, run)) is None:
        return
    last = tx.first(SkipRow, _LATEST, tenant=schedule.tenant, schedule=schedule.name, limit=1)
    is_alike = last and all(getattr(last, column) == getattr(new, column) for column in _ALIKE)
    if last and is_alike and timing_of(last).next_tick(last.last_at) == first:
        new.first_at, new.ticks = last.first_at, last.ticks + new.ticks
    tx.run(_INSERT, **new.model_dump())


def record_overdue(tx: Transaction, schedule: ScheduleRow, until: float) -> None:
    """Record the ticks up to `until` that were not fired, and now never will be."""
    first = schedule.next_at
    if schedule.waits_for and first <= until:
        awaited = tx.first(RunRow, "SELECT ended_at FROM ripstop_runs WHERE id = :id", id=schedule.waits_for)
        held_until = until if awaited is None or awaited.ended_at is None else min(until, awaited.ended_at)
        record(tx, schedule, first, held_until, "overlap", schedule.waits_for)
        first = max(first, timing_of(schedule).next_tick(held_until))
    record(tx, schedule, first, until, "paused" if schedule.paused else "missed")


def latest(tx: Transaction, schedule: ScheduleRow, now: float, most: int) -> list[SkipRow]:
    """Oldest first."""
    stored = tx.all(SkipRow, _LATEST, tenant=schedule.tenant, schedule=schedule.name, limit=most)
    return [*reversed(stored), *_of_its_pause(schedule, now)][-most:]


def every(
    journal: Journal, tenant: str | None, name: str | None, workflow: str | None, since: float | None
) -> Iterator[SkipRow]:
    """By schedule, oldest first, and then the pauses that still last. A filter that is None is left out."""
    filters = {"tenant": tenant, "name": name, "workflow": workflow, "since": since}
    given = {filter: value for filter, value in filters.items() if value is not None}
    sql = f"""
        SELECT * FROM ripstop_skips WHERE (tenant, schedule, first_at) > (:tenant, :schedule, :first_at)
        {"".join(f" AND {_CONDITIONS[filter]}" for filter in given)} ORDER BY tenant, schedule, first_at LIMIT :limit"""
    values = {f"of_{filter}": value for filter, value in given.items()}
    yield from audit.paged(journal, SkipRow, sql, {"tenant": "", "schedule": "", "first_at": -1.0}, **values)
    for row in _open_pauses(journal):
        chosen = tenant in (None, row.tenant) and name in (None, row.schedule) and workflow in (None, row.workflow)
        if chosen and row.last_at >= (since or 0):
            yield row


@query
def _open_pauses(tx: Transaction) -> list[SkipRow]:
    columns, now = ", ".join(_OF_THE_SCHEDULE), tx.clock()
    sql = f"SELECT {columns}, name, paused, next_at FROM ripstop_schedules WHERE paused ORDER BY tenant, name"
    return [row for schedule in tx.all(ScheduleRow, sql) for row in _of_its_pause(schedule, now)]


def _of_its_pause(schedule: ScheduleRow, now: float) -> list[SkipRow]:
    """No worker looks at a paused schedule, so its ticks are stored only when the pause ends."""
    so_far = _stretch(schedule, schedule.next_at, now, "paused", None) if schedule.paused else None
    return [so_far] if so_far else []


def _stretch(schedule: ScheduleRow, first: float, until: float, cause: Cause, run: str | None) -> SkipRow | None:
    if first > until:
        return None
    timing = timing_of(schedule)
    (last,) = timing.newest(first, until, 1)
    same = {column: getattr(schedule, column) for column in _OF_THE_SCHEDULE}
    ticks = timing.count(first, last)
    return SkipRow(**same, schedule=schedule.name, cause=cause, run=run, first_at=first, last_at=last, ticks=ticks)
