"""Turns ticks into runs. A schedule is locked before any run, and moves to its next tick in the same transaction."""

import hashlib
import secrets
from datetime import UTC, datetime

from ripstop.journal.db.transactions import Journal, Transaction, query, transaction
from ripstop.journal.lifecycle import runs, stops
from ripstop.journal.schedules import skips
from ripstop.journal.tables import RunRow
from ripstop.journal.tables.identity import JournalRow
from ripstop.journal.tables.schedules import ScheduleRow
from ripstop.kernel import codec

MOST_CAUGHT_UP = 100
MISSED_AFTER = 60.0

_MAY_FIRE = """NOT paused AND NOT EXISTS (
               SELECT 1 FROM ripstop_runs WHERE id = ripstop_schedules.waits_for AND ended_at IS NULL)"""
# For the sweeper's horizon. A schedule that no worker declares stays overdue, and must not hide the next tick.
HORIZON = f"""
    (SELECT next_at FROM ripstop_schedules WHERE {_MAY_FIRE} ORDER BY next_at LIMIT 1) AS schedules,
    (SELECT next_at FROM ripstop_schedules WHERE NOT paused AND next_at > {{now}}
     ORDER BY next_at LIMIT 1) AS next_tick"""
_DUE = f"""
    SELECT tenant, name FROM ripstop_schedules WHERE {_MAY_FIRE} AND next_at <= {{now}}
       AND (declared_at IS NULL OR name IN :declared) ORDER BY next_at LIMIT :limit"""
_LOCK = "SELECT * FROM ripstop_schedules WHERE tenant = :tenant AND name = :name {locked}"


@query
def due(tx: Transaction, declared: list[str], limit: int) -> list[ScheduleRow]:
    """A schedule that came from code ticks only on workers whose code still has it."""
    return tx.all(ScheduleRow, _DUE, declared=declared, limit=limit)


def fire(journal: Journal, tenant: str, name: str) -> None:
    """Start, skip or hold back a schedule's next tick, if it is still due."""
    if run := _fire(journal, tenant, name):
        stops.cancel_if_open(journal, run, f"schedule {name}", "its next tick has come")
        _fire(journal, tenant, name)


@transaction
def _fire(tx: Transaction, tenant: str, name: str) -> str | None:
    """Gives the run that must be cancelled first, if there is one."""
    schedule, now = lock(tx, tenant, name), tx.clock()
    if schedule is None or schedule.paused or schedule.next_at > now:
        return None
    timing, catches_up = skips.timing_of(schedule), schedule.missed == "all"
    tick = timing.newest(schedule.next_at, now, MOST_CAUGHT_UP if catches_up else 1)[0]
    if tick > schedule.next_at:
        skips.record_overdue(tx, schedule, until=tick - 1)
        update(tx, schedule, next_at=tick)
    too_late = schedule.missed == "skip" and now - tick > MISSED_AFTER and schedule.waits_for is None
    if not too_late and (last := run_in_the_way(tx, schedule)):
        # Missed ticks take turns, or catching up would skip or cancel all but one.
        overlap = "wait" if catches_up and tick <= last.created_at else schedule.overlap
        if overlap == "cancel" and last.cancel_seq is None:
            return last.id
        if overlap != "skip":
            update(tx, schedule, waits_for=last.id)
            return None
        skips.record(tx, schedule, tick, tick, "overlap", last.id)
    elif too_late:
        skips.record(tx, schedule, tick, tick, "missed")
    else:
        start(tx, schedule, _run_id(schedule, tick), tick)
    update(tx, schedule, last_tick=tick, next_at=timing.next_tick(tick), waits_for=None)
    return None


def lock(tx: Transaction, tenant: str, name: str) -> ScheduleRow | None:
    return tx.first(ScheduleRow, _LOCK, tenant=tenant, name=name)


def run_in_the_way(tx: Transaction, schedule: ScheduleRow) -> RunRow | None:
    if schedule.overlap == "allow":
        return None
    sql = "SELECT id, created_at, cancel_seq FROM ripstop_runs WHERE id = :id AND ended_at IS NULL"
    return tx.first(RunRow, sql, id=schedule.last_run)


def start(tx: Transaction, schedule: ScheduleRow, id: str, at: float) -> None:
    """The run's clock starts at `at`, so `ctx.now()` tells it its tick."""
    labels = codec.loads(schedule.labels) | {"schedule": schedule.name}
    new = runs.NewRun(
        id,
        schedule.workflow,
        schedule.inputs,
        tenant=schedule.tenant,
        queue=schedule.queue,
        labels=labels,
        priority=schedule.priority,
    )
    journal = tx.one(JournalRow, "SELECT seed, restored_at FROM ripstop_journal")
    may_have_run = journal.restored_at if at <= (journal.restored_at or 0) else None
    if runs.insert(tx, new, journal.seed and f"{journal.seed}/{id}", restored_at=may_have_run):
        tx.run("UPDATE ripstop_runs SET began_at = :at WHERE id = :id", id=id, at=at)
    elif runs.tenant_of(tx, id) != schedule.tenant:
        # A tick's id can be foreseen, and another tenant must not stop the schedule by taking it.
        return start(tx, schedule, f"{id}-{secrets.token_hex(8)}", at)
    update(tx, schedule, last_run=id)


def _run_id(schedule: ScheduleRow, tick: float) -> str:
    # Tenants share one space of run ids, and may each have a schedule of this name.
    tenant = schedule.tenant and f"-{hashlib.sha256(schedule.tenant.encode()).hexdigest()[:16]}"
    return f"{schedule.name}-{datetime.fromtimestamp(tick, UTC):%Y%m%dT%H%M%SZ}{tenant}"


def update(tx: Transaction, schedule: ScheduleRow, **columns: object) -> None:
    assignments = ", ".join(f"{name} = :{name}" for name in columns)
    sql = f"UPDATE ripstop_schedules SET {assignments} WHERE tenant = :tenant AND name = :name"
    tx.run(sql, tenant=schedule.tenant, name=schedule.name, **columns)
