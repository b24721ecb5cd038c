"""What the sweeper finds. Every write is conditional, so any number of sweepers may run at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ripstop.journal.db.transactions import Transaction, query, statement
from ripstop.journal.encryption import required_keys
from ripstop.journal.lifecycle import runs, steps
from ripstop.journal.records import Bulletin, Hint
from ripstop.journal.schedules import ticks
from ripstop.journal.tables.runs import OUTCOME_UNKNOWN, RunRow, StepRow

_RETAKE_AFTER = 3.0  # seconds that a sweeper's own pool gets to start what the sweeper took
_SERVED = "runs.workflow || '@' || version IN :workflows"
_ASKING = "ask_at IS NOT NULL AND due_at IS NULL"
_LEASED = f"(status = 'running' OR {OUTCOME_UNKNOWN})"


def _taking(column: str, condition: str) -> str:
    return f"""
        UPDATE ripstop_steps SET {column} = {{now}} + :retake
        WHERE (run_id, key) IN (
            SELECT run_id, key FROM ripstop_steps
            WHERE {condition} AND {column} <= {{now}} AND handler IN :handlers AND queue IN :queues
              AND (workflow IS NULL OR workflow IN :names)
            ORDER BY {column} LIMIT :limit {{unless_locked}})
        RETURNING run_id, key, kind, name, queue, handler, crashes, workflow"""


def _earliest(status: str) -> str:
    return f"(SELECT min(due_at) FROM ripstop_steps WHERE status = '{status}' AND due_at IS NOT NULL) AS {status}"


_HORIZON = f"""
    SELECT {{now}} AS now, {{started}} AS database_started,
           {", ".join(map(_earliest, ("waiting", "held", "running", "in_doubt", "ready")))},
           (SELECT min(ask_at) FROM ripstop_steps WHERE {_ASKING}) AS inquiries,
           (SELECT min(due_at) FROM ripstop_runs WHERE due_at IS NOT NULL) AS runs,
           (SELECT min(deadline_at) FROM ripstop_runs WHERE deadline_at IS NOT NULL) AS deadlines,
           {ticks.HORIZON}, {required_keys.HORIZON}"""
_TAKE_STEPS = _taking("due_at", "status = 'ready'")
_TAKE_INQUIRIES = _taking("ask_at", _ASKING)
_OVERDUE = f"""
    SELECT run_id, key, kind, attempt, due_at, {_LEASED} AS leased,
           {_LEASED} AND NOT EXISTS (
               SELECT 1 FROM ripstop_steps WHERE run_id = due.run_id AND key = due.key {{unless_locked}}) AS locked
    FROM ripstop_steps AS due WHERE status = :status AND due_at <= {{now}} ORDER BY due_at LIMIT :limit"""
_TAKE_RUNS = f"""
    UPDATE ripstop_runs SET due_at = {{now}} + :retake
    WHERE id IN (
        SELECT id FROM ripstop_runs AS runs WHERE due_at <= {{now}} AND {_SERVED} AND queue IN :queues
        ORDER BY due_at LIMIT :limit {{unless_locked}})
    RETURNING id, workflow, queue"""
_NEWLY_STUCK = f"""
    SELECT id, workflow, queue, stuck_at AS due_at FROM ripstop_runs AS runs
    WHERE status = 'stuck' AND stuck_at > :after AND {_SERVED} ORDER BY stuck_at LIMIT 1000"""
_UNSERVED = f"""
    SELECT id, runs.workflow, runs.queue, steps.due_at
    FROM ripstop_steps AS steps JOIN ripstop_runs AS runs ON id = run_id
    WHERE steps.status = 'ready' AND steps.due_at > :after AND steps.due_at <= {{now}} - 1
      AND handler NOT IN :handlers AND {_SERVED}
    ORDER BY steps.due_at LIMIT 1000"""


@dataclass(frozen=True)
class Served:
    """What one worker can do. A workflow is `name@version`; version 0 is for runs that have not started."""

    handlers: list[str]
    workflows: list[str]
    queues: list[str]

    @cached_property
    def names(self) -> list[str]:
        """Of its workflows, in any version."""
        return sorted({workflow.rpartition("@")[0] for workflow in self.workflows})


@dataclass(frozen=True)
class Horizon:
    """The time, and the earliest due time among runs, among schedules and among steps of each status."""

    now: float
    database_started: float
    waiting: float | None
    held: float | None
    running: float | None
    in_doubt: float | None
    ready: float | None
    inquiries: float | None
    runs: float | None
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


@query
def horizon(tx: Transaction) -> Horizon:
    return tx.one(Horizon, _HORIZON)


@query
def overdue_steps(tx: Transaction, status: str, limit: int) -> list[Overdue]:
    return tx.all(Overdue, _OVERDUE, status=status, limit=limit)


@query
def overdue_runs(tx: Transaction, limit: int) -> list[str]:
    """Runs that are past their deadlines."""
    return tx.column(str, "SELECT id FROM ripstop_runs WHERE deadline_at <= {now} LIMIT :limit", limit=limit)


@statement
def take_ready_steps(tx: Transaction, served: Served, limit: int) -> list[Hint]:
    """The oldest ready steps that no message brought in time."""
    return _take(tx, _TAKE_STEPS, served, limit)


@statement
def take_inquiries(tx: Transaction, served: Served, limit: int) -> list[Hint]:
    """The steps whose reconcile functions have been due longest."""
    return [hint._replace(inquiry=True) for hint in _take(tx, _TAKE_INQUIRIES, served, limit)]


def _take(tx: Transaction, sql: str, served: Served, limit: int) -> list[Hint]:
    mine = {"handlers": served.handlers, "queues": served.queues, "names": served.names}
    return [steps.hint(row) for row in tx.all(StepRow, sql, **mine, limit=limit, retake=_RETAKE_AFTER)]


@statement
def take_runs(tx: Transaction, served: Served, limit: int) -> list[Hint]:
    """The runs that have waited longest to be advanced."""
    rows = tx.all(
        RunRow, _TAKE_RUNS, workflows=served.workflows, queues=served.queues, limit=limit, retake=_RETAKE_AFTER
    )
    return [runs.hint(row) for row in rows]


@query
def newly_stuck(tx: Transaction, served: Served, after: float) -> list[RunRow]:
    """Runs that got stuck after a time, each with that moment as `due_at`. This worker's code may match them."""
    return tx.all(RunRow, _NEWLY_STUCK, workflows=served.workflows, after=after)


@query
def with_unserved_step(tx: Transaction, served: Served, after: float) -> list[RunRow]:
    """Runs of this worker's workflows that wait on a step that it lacks. If the step was renamed, they are stuck."""
    return tx.all(RunRow, _UNSERVED, workflows=served.workflows, handlers=served.handlers, after=after)


@query
def waiting_bulletins(tx: Transaction, limit: int) -> list[Bulletin]:
    """The newest runs that wait for a person."""
    rows = tx.all(
        dict,
        """SELECT id, runs.workflow, steps.status, kind, name
           FROM ripstop_steps AS steps JOIN ripstop_runs AS runs ON id = run_id
           WHERE steps.status IN ('held', 'in_doubt') ORDER BY steps.created_at DESC LIMIT :limit""",
        limit=limit,
    )
    stuck = tx.all(RunRow, "SELECT id, workflow FROM ripstop_runs WHERE status = 'stuck' LIMIT :limit", limit=limit)
    bulletins = {row["id"]: Bulletin(row.pop("id"), row.pop("workflow"), *runs.need_of(**row)) for row in rows}
    return list((bulletins | {row.id: runs.stuck_bulletin(row) for row in stuck}).values())
