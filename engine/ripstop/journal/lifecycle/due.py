"""What the sweeper finds. Every write is conditional, so any number of sweepers may run at once."""

from dataclasses import dataclass
from typing import NamedTuple

from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.encryption import required_keys
from ripstop.journal.lifecycle.backlogs import SOURCES, Backlog, Served, earliest
from ripstop.journal.schedules import ticks
from ripstop.journal.tables.runs import OUTCOME_UNKNOWN, STEP_ROUTE, TIMED, VERSIONED, RunRow

_MOST_REVIEWED = 1000
_SLOWEST_COMMIT = 15.0  # seconds after its due time in which a step may still come into sight
_LEASED = f"(status = 'running' OR {OUTCOME_UNKNOWN})"


def _timed(status: str) -> str:
    """The subquery hides the status from the planner, which might walk an index of all the steps that need a person."""
    return f"FROM ripstop_steps AS due WHERE {TIMED} AND status = (SELECT {status})"


_TIMED_STATUSES = "waiting", "held", "running", "in_doubt"
_HORIZON = f"""
    SELECT {{now}} AS now, {{started}} AS database_started,
           {", ".join(f"{earliest('due_at', _timed(repr(status)))} AS {status}" for status in _TIMED_STATUSES)},
           {earliest("deadline_at", "FROM ripstop_runs WHERE deadline_at IS NOT NULL")} AS deadlines,
           {ticks.HORIZON}, {required_keys.HORIZON}"""
_RUN_IS_FREE = "EXISTS (SELECT 1 FROM ripstop_runs WHERE id = due.run_id {unless_locked})"
_OVERDUE = f"""
    SELECT run_id, key, kind, attempt, due_at, {_LEASED} AS leased,
           {_LEASED} AND NOT EXISTS (
               SELECT 1 FROM ripstop_steps WHERE run_id = due.run_id AND key = due.key {{unless_locked}}) AS locked,
           {_LEASED} AND NOT {_RUN_IS_FREE} AS run_is_locked
    {_timed(":status")} AND due_at <= {{now}} AND coalesce(waits_for, '') <> 'time'
       AND ({_LEASED} OR {_RUN_IS_FREE}) ORDER BY due_at LIMIT :limit"""
_NEWLY_STUCK = f"""
    SELECT id, workflow, queue, stuck_at AS due_at FROM ripstop_runs
    WHERE {VERSIONED} IN :workflows AND stuck_at > :after ORDER BY stuck_at LIMIT {_MOST_REVIEWED}"""
_UNSERVED = f"""
    SELECT id, workflow, queue, ready.due_at
    FROM (SELECT run_id, due_at {SOURCES["ready"].rows(":workflow")} AND {STEP_ROUTE} = :route
             AND due_at > :after AND due_at <= :until) AS ready
    CROSS JOIN ripstop_runs WHERE id = ANY(ARRAY[run_id]) AND {VERSIONED} IN :workflows
    ORDER BY ready.due_at LIMIT {_MOST_REVIEWED}"""


@dataclass(frozen=True)
class Horizon:
    """The time, and the earliest due time of each kind of work that any worker can do."""

    now: float
    database_started: float
    waiting: float | None
    held: float | None
    running: float | None
    in_doubt: float | None
    deadlines: float | None
    schedules: float | None
    next_tick: float | None
    key_added: float | None


class Overdue(NamedTuple):
    run_id: str
    key: str
    kind: str
    attempt: int
    due_at: float
    leased: bool
    locked: bool  # so its lease cannot be renewed, however well its worker is
    run_is_locked: bool


@query
def horizon(tx: Transaction) -> Horizon:
    return tx.one(Horizon, _HORIZON)


@query
def overdue_steps(tx: Transaction, status: str, limit: int) -> list[Overdue]:
    """All but sleeps, which fire in order.

    Those of a locked run are left out, but for leases: a sweeper must keep watching how long these are free.
    """
    return tx.all(Overdue, _OVERDUE, status=status, limit=limit)


@query
def overdue_runs(tx: Transaction, limit: int) -> list[str]:
    """Runs that are past their deadlines, and not locked just now."""
    sql = "SELECT id FROM ripstop_runs WHERE deadline_at <= {now} LIMIT :limit {unless_locked}"
    return tx.column(str, sql, limit=limit)


@query
def newly_stuck(tx: Transaction, served: Served, after: float) -> tuple[list[RunRow], float]:
    """Runs that got stuck after a time, and the time to go on from. This worker's code may match them."""
    rows = tx.all(RunRow, _NEWLY_STUCK, workflows=served.workflows, after=after)
    return rows, (rows[-1].due_at if rows else None) or after


@query
def waiting_on(
    tx: Transaction, served: Served, backlog: Backlog, after: float, until: float
) -> tuple[list[RunRow], float]:
    """This worker's runs with a step in the backlog that came due between two times, and the time to go on from."""
    route = {"workflow": backlog.workflow, "route": backlog.route}
    rows = tx.all(RunRow, _UNSERVED, **route, workflows=served.workflows, after=after, until=until)
    last = (rows[-1].due_at if rows else None) or after
    return rows, last if len(rows) == _MOST_REVIEWED else max(last, until - _SLOWEST_COMMIT)
