"""Storing schedules, and what an operator does to them."""

from ripstop.errors import Conflict, NotFound, suggestion
from ripstop.journal.db.transactions import Row, Transaction, query, transaction
from ripstop.journal.schedules import skips, ticks
from ripstop.kernel.schedules import Schedule

# Workers vouch for the definitions in their code. One that nobody has vouched for lately is in no running code.
VOUCH_EVERY = 20.0
FORGOTTEN_AFTER = 60.0
_SKIPS_SHOWN = 10

_DEFINITION = ("workflow", "inputs", "cron", "every", "timezone", "overlap", "missed", "queue", "labels", "digest")
_MINE = "tenant = :tenant AND name = :name"
_INSERT = f"""
    INSERT INTO ripstop_schedules (tenant, name, next_at, {", ".join(_DEFINITION)})
    VALUES (:tenant, :name, :next_at, :{", :".join(_DEFINITION)}) ON CONFLICT (tenant, name) DO NOTHING"""
_REPLACE = f"""
    UPDATE ripstop_schedules
    SET {", ".join(f"{name} = :{name}" for name in _DEFINITION)}, next_at = :next_at, waits_for = NULL WHERE {_MINE}"""
_SET_DECLARED = f"UPDATE ripstop_schedules SET declared_at = :at WHERE {_MINE}"


@transaction
def store(tx: Transaction, tenant: str, schedule: Schedule) -> None:
    """Create or replace a schedule for a client."""
    stored = _lock_or_create(tx, tenant, schedule)
    if is_declared(stored):
        raise Conflict(f"Schedule {schedule.name} is declared in the workers' code. Change it there.")
    _replace(tx, stored, schedule)
    tx.run(_SET_DECLARED, tenant=tenant, name=schedule.name, at=None)


@transaction
def declare(tx: Transaction, schedule: Schedule) -> None:
    """A worker starts. Its code is taken to be the newest."""
    _adopt(tx, _lock_or_create(tx, "", schedule), schedule)


@transaction
def vouch(tx: Transaction, schedule: Schedule) -> None:
    """A worker still runs. Its definition comes back if the workers that replaced it have gone."""
    stored = ticks.lock(tx, "", schedule.name)
    if stored and stored.declared_at is not None and (stored.digest == schedule.digest or not is_declared(stored)):
        _adopt(tx, stored, schedule)


def is_declared(stored: Row) -> bool:
    return bool(stored.declared_at is not None and stored.declared_at > stored.now - FORGOTTEN_AFTER)


@query
def listed(tx: Transaction, tenant: str | None) -> list[Row]:
    chosen = "" if tenant is None else "WHERE tenant = :tenant"
    found = tx.all(f"SELECT *, {{now}} AS now FROM ripstop_schedules {chosen} ORDER BY tenant, name", tenant=tenant)
    return [_with_skips(tx, stored) for stored in found]


@query
def find(tx: Transaction, tenant: str, name: str) -> Row:
    stored = tx.first(f"SELECT *, {{now}} AS now FROM ripstop_schedules WHERE {_MINE}", tenant=tenant, name=name)
    if stored is None:
        raise _unknown(tx, tenant, name)
    return _with_skips(tx, stored)


@transaction
def set_paused(tx: Transaction, tenant: str, name: str, paused: bool) -> None:
    """The ticks of a pause are skipped, whatever the rule for missed ones."""
    if bool((stored := _lock(tx, tenant, name)).paused) != paused:
        skips.record_overdue(tx, stored, until=stored.now)
        tx.run(
            f"UPDATE ripstop_schedules SET paused = :paused, next_at = :next_at, waits_for = NULL WHERE {_MINE}",
            tenant=tenant,
            name=name,
            paused=paused,
            next_at=skips.timing_of(stored).next_tick(_from(stored)),
        )


@transaction
def delete(tx: Transaction, tenant: str, name: str) -> None:
    if stored := ticks.lock(tx, tenant, name):
        skips.record_overdue(tx, stored, until=stored.now)
    tx.run(f"DELETE FROM ripstop_schedules WHERE {_MINE}", tenant=tenant, name=name)


@transaction
def trigger(tx: Transaction, tenant: str, name: str, id: str) -> None:
    """Start run `id` now, whether or not the schedule is paused."""
    stored = _lock(tx, tenant, name)
    if tx.first("SELECT id FROM ripstop_runs WHERE id = :id", id=id):
        return
    if last := ticks.run_in_the_way(tx, stored):
        raise Conflict(f"Run {last.id} of schedule {name} has not ended. Wait for it, or cancel it.")
    ticks.start(tx, stored, id, stored.now)


def _with_skips(tx: Transaction, stored: Row) -> Row:
    return Row(**vars(stored), skips=skips.latest(tx, stored, _SKIPS_SHOWN))


def _lock(tx: Transaction, tenant: str, name: str) -> Row:
    if (stored := ticks.lock(tx, tenant, name)) is None:
        raise _unknown(tx, tenant, name)
    return stored


def _unknown(tx: Transaction, tenant: str, name: str) -> NotFound:
    known = tx.all("SELECT name FROM ripstop_schedules WHERE tenant = :tenant", tenant=tenant)
    return NotFound(f"There is no schedule {name!r}. {suggestion(name, (row.name for row in known))}")


def _lock_or_create(tx: Transaction, tenant: str, schedule: Schedule) -> Row:
    next_at = schedule.timing.next_tick(tx.one("SELECT {now} AS now").now)
    tx.run(_INSERT, **_columns(schedule), tenant=tenant, next_at=next_at)
    return _lock(tx, tenant, schedule.name)


def _adopt(tx: Transaction, stored: Row, schedule: Schedule) -> None:
    _replace(tx, stored, schedule)
    tx.run(_SET_DECLARED, tenant="", name=schedule.name, at=stored.now)


def _replace(tx: Transaction, stored: Row, schedule: Schedule) -> None:
    if stored.digest != schedule.digest:
        same_times = skips.timing_of(stored) == schedule.timing
        if not same_times:
            skips.record_overdue(tx, stored, until=stored.now)
        next_at = stored.next_at if same_times else schedule.timing.next_tick(_from(stored))
        tx.run(_REPLACE, **_columns(schedule), tenant=stored.tenant, next_at=next_at)


def _from(stored: Row) -> float:
    """Never before the last tick, even if the database's clock was set back."""
    return float(max(stored.now, stored.last_tick or 0))


def _columns(schedule: Schedule) -> dict[str, object]:
    columns = vars(schedule) | vars(schedule.timing) | {"digest": schedule.digest}
    return {name: columns[name] for name in ("name", *_DEFINITION)}
