"""Storing schedules, and what an operator does to them."""

from typing import NamedTuple

from ripstop.errors import Conflict, NotFound, suggestion
from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.schedules import skips, ticks
from ripstop.journal.tables.schedules import ScheduleRow, SkipRow
from ripstop.kernel.schedules import Schedule
from ripstop.kernel.timing import Timing

# Workers keep renewing the schedules that their code declares. One that was not renewed lately is in no running code.
RENEW_EVERY = 20.0
FORGOTTEN_AFTER = 60.0
_SKIPS_SHOWN = 10

_OF_RUNS = ("workflow", "inputs", "queue", "priority", "labels")
_DEFINITION = (*_OF_RUNS, "cron", "every", "timezone", "overlap", "missed", "digest")
_MINE = "tenant = :tenant AND name = :name"
_INSERT = f"""
    INSERT INTO ripstop_schedules (tenant, name, next_at, {", ".join(_DEFINITION)})
    VALUES (:tenant, :name, :next_at, :{", :".join(_DEFINITION)}) ON CONFLICT (tenant, name) DO NOTHING"""


class Described(NamedTuple):
    row: ScheduleRow
    is_declared: bool  # by the code of a running worker
    skips: list[SkipRow]  # the latest, oldest first


@transaction
def store(tx: Transaction, tenant: str, schedule: Schedule) -> None:
    """Create or replace a schedule for a client."""
    stored = _lock_or_create(tx, tenant, schedule)
    if _is_declared(stored, tx.clock()):
        raise Conflict(f"Schedule {schedule.name} is declared in the workers' code. Change it there.")
    _replace(tx, stored, schedule)
    ticks.update(tx, stored, declared_at=None)


@transaction
def declare(tx: Transaction, schedule: Schedule) -> None:
    """Store a starting worker's definition, which is taken to be the newest."""
    _adopt(tx, _lock_or_create(tx, "", schedule), schedule)


@transaction
def renew(tx: Transaction, schedule: Schedule) -> None:
    """Confirm a running worker's definition, or bring it back if the workers that replaced it have gone."""
    stored = ticks.lock(tx, "", schedule.name)
    if (
        stored
        and stored.declared_at is not None
        and (stored.digest == schedule.digest or not _is_declared(stored, tx.clock()))
    ):
        _adopt(tx, stored, schedule)


def _is_declared(stored: ScheduleRow, now: float) -> bool:
    return stored.declared_at is not None and stored.declared_at > now - FORGOTTEN_AFTER


@query
def listed(tx: Transaction, tenant: str | None) -> list[Described]:
    chosen = "" if tenant is None else "WHERE tenant = :tenant"
    found = tx.all(ScheduleRow, f"SELECT * FROM ripstop_schedules {chosen} ORDER BY tenant, name", tenant=tenant)
    return _describe(tx, found)


@query
def find(tx: Transaction, tenant: str, name: str) -> Described:
    stored = tx.first(ScheduleRow, f"SELECT * FROM ripstop_schedules WHERE {_MINE}", tenant=tenant, name=name)
    if stored is None:
        raise _unknown(tx, tenant, name)
    return _describe(tx, [stored])[0]


@transaction
def set_paused(tx: Transaction, tenant: str, name: str, paused: bool) -> None:
    """The ticks of a pause are skipped, whatever the rule for missed ones."""
    if bool((stored := _lock(tx, tenant, name)).paused) != paused:
        next_at = _restart(tx, stored, skips.timing_of(stored))
        ticks.update(tx, stored, paused=paused, next_at=next_at, waits_for=None)


@transaction
def delete(tx: Transaction, tenant: str, name: str) -> None:
    if stored := ticks.lock(tx, tenant, name):
        skips.record_overdue(tx, stored, until=tx.clock())
    tx.run(f"DELETE FROM ripstop_schedules WHERE {_MINE}", tenant=tenant, name=name)


@transaction
def trigger(tx: Transaction, tenant: str, name: str, id: str) -> None:
    """Start run `id` now, whether or not the schedule is paused."""
    stored = _lock(tx, tenant, name)
    if tx.exists("SELECT 1 FROM ripstop_runs WHERE id = :id", id=id):
        return
    if last := ticks.run_in_the_way(tx, stored):
        raise Conflict(f"Run {last.id} of schedule {name} has not ended. Wait for it, or cancel it.")
    ticks.start(tx, stored, id, tx.clock())


def _describe(tx: Transaction, rows: list[ScheduleRow]) -> list[Described]:
    now = tx.clock()
    return [Described(row, _is_declared(row, now), skips.latest(tx, row, now, _SKIPS_SHOWN)) for row in rows]


def _lock(tx: Transaction, tenant: str, name: str) -> ScheduleRow:
    if (stored := ticks.lock(tx, tenant, name)) is None:
        raise _unknown(tx, tenant, name)
    return stored


def _unknown(tx: Transaction, tenant: str, name: str) -> NotFound:
    known = tx.column(str, "SELECT name FROM ripstop_schedules WHERE tenant = :tenant", tenant=tenant)
    return NotFound(f"There is no schedule {name!r}. {suggestion(name, known)}")


def _lock_or_create(tx: Transaction, tenant: str, schedule: Schedule) -> ScheduleRow:
    next_at = schedule.timing.next_tick(tx.clock())
    tx.run(_INSERT, **_definition(schedule), tenant=tenant, name=schedule.name, next_at=next_at)
    return _lock(tx, tenant, schedule.name)


def _adopt(tx: Transaction, stored: ScheduleRow, schedule: Schedule) -> None:
    _replace(tx, stored, schedule)
    ticks.update(tx, stored, declared_at=tx.clock())


def _replace(tx: Transaction, stored: ScheduleRow, schedule: Schedule) -> None:
    if stored.digest != schedule.digest:
        same_times = skips.timing_of(stored) == schedule.timing
        next_at = stored.next_at if same_times else _restart(tx, stored, schedule.timing)
        ticks.update(tx, stored, **_definition(schedule), next_at=next_at, waits_for=None)


def _restart(tx: Transaction, stored: ScheduleRow, timing: Timing) -> float:
    """Skip the overdue ticks and give the next. It is after the last one, even if the database's clock was set back."""
    skips.record_overdue(tx, stored, until=(now := tx.clock()))
    return timing.next_tick(max(now, stored.last_tick or 0))


def _definition(schedule: Schedule) -> dict[str, object]:
    columns = vars(schedule) | vars(schedule.timing) | {"digest": schedule.digest}
    return {name: columns[name] for name in _DEFINITION}
