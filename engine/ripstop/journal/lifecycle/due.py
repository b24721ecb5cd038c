"""What the sweeper finds. Every write is conditional, so any number of sweepers may run at once."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ripstop.journal.db.transactions import HOLD, Transaction, query, statement
from ripstop.journal.encryption import required_keys
from ripstop.journal.lifecycle import runs, steps
from ripstop.journal.records import Bulletin, Hint
from ripstop.journal.schedules import ticks
from ripstop.journal.tables.runs import (
    ASKING,
    OUTCOME_UNKNOWN,
    READY,
    RUN_ROUTE,
    STEP_ROUTE,
    TIMED,
    VERSIONED,
    WORKFLOW,
    RunRow,
    StepRow,
)

_MOST_REVIEWED = 1000
_SLOWEST_COMMIT = 15.0  # seconds after its due time in which a step may still come into sight
_LEASED = f"(status = 'running' OR {OUTCOME_UNKNOWN})"


class _Source(NamedTuple):
    """A kind of work that only a worker with its code can do. Its index is by workflow, route and time."""

    table: str
    condition: str
    route: str
    time: str
    key: str
    hint: str  # the columns that make one
    counting: str = ""  # what else a take sets

    def rows(self, workflow: str) -> str:
        return f"FROM {self.table} WHERE {self.condition} AND {WORKFLOW} = {workflow}"

    def backlogs(self, name: str) -> str:
        """A skip scan: a look-up for each workflow of `:names`, and two for each route that has work, however much.

        It finds routes from their newest ends, since PostgreSQL keeps the entries of finished work until a vacuum.
        """
        of_workflow, last = self.rows("routes.flow"), f"ORDER BY {self.route} DESC LIMIT 1"
        first = f"SELECT {self.route} {self.rows('served.key')} {last}"
        following = f"SELECT {self.route} {of_workflow} AND {self.route} < routes.route {last}"
        earliest = _earliest(self.time, f"{of_workflow} AND {self.route} = routes.route")
        return f"""
            SELECT * FROM (
                WITH RECURSIVE routes (flow, route) AS (
                    SELECT served.key, ({first}) FROM json_each(:names) AS served
                    UNION ALL SELECT flow, ({following}) FROM routes WHERE route IS NOT NULL)
                SELECT '{name}' AS source, flow, route, {earliest} AS earliest
                FROM routes WHERE route IS NOT NULL) AS {name}"""

    def taking(self) -> str:
        return f"""
            UPDATE {self.table} SET {self.time} = {{now}} + {HOLD} {self.counting}
            WHERE ({self.key}) IN (
                SELECT {self.key} {self.rows(":workflow")} AND {self.route} = :route AND {self.time} <= {{now}}
                ORDER BY {self.time} LIMIT :limit {{unless_locked}})
            RETURNING {self.hint}"""


def _earliest(time: str, rows: str) -> str:
    """Not `min`: planned while the index is all but empty, that would read every row, however many there come to be."""
    return f"(SELECT {time} {rows} ORDER BY {time} LIMIT 1)"


def _timed(status: str) -> str:
    """The subquery hides the status from the planner, which might walk an index of all the steps that need a person."""
    return f"FROM ripstop_steps AS due WHERE {TIMED} AND status = (SELECT {status})"


_TIMED_STATUSES = "waiting", "held", "running", "in_doubt"
_STEP_HINT = ", ".join(steps.HINTED)
SOURCES = {
    # Inquiries come first. No message brings them, so behind a backlog they would wait for its end.
    "inquiries": _Source("ripstop_steps", ASKING, STEP_ROUTE, "ask_at", "run_id, key", _STEP_HINT),
    "runs": _Source(
        "ripstop_runs",
        "due_at IS NOT NULL",
        RUN_ROUTE,
        "due_at",
        "id",
        "id, workflow, queue, takes",
        ", takes = takes + 1",
    ),
    "ready": _Source("ripstop_steps", READY, STEP_ROUTE, "due_at", "run_id, key", _STEP_HINT),
}
_HORIZON = f"""
    SELECT {{now}} AS now, {{started}} AS database_started,
           {", ".join(f"{_earliest('due_at', _timed(repr(status)))} AS {status}" for status in _TIMED_STATUSES)},
           {_earliest("deadline_at", "FROM ripstop_runs WHERE deadline_at IS NOT NULL")} AS deadlines,
           {ticks.HORIZON}, {required_keys.HORIZON}"""
_BACKLOGS = " UNION ALL ".join(source.backlogs(name) for name, source in SOURCES.items())
_RUN_IS_FREE = "EXISTS (SELECT 1 FROM ripstop_runs WHERE id = due.run_id {unless_locked})"
_OVERDUE = f"""
    SELECT run_id, key, kind, attempt, due_at, {_LEASED} AS leased,
           {_LEASED} AND NOT EXISTS (
               SELECT 1 FROM ripstop_steps WHERE run_id = due.run_id AND key = due.key {{unless_locked}}) AS locked,
           {_LEASED} AND NOT {_RUN_IS_FREE} AS run_is_locked
    {_timed(":status")} AND due_at <= {{now}} AND ({_LEASED} OR {_RUN_IS_FREE}) ORDER BY due_at LIMIT :limit"""
_NEWLY_STUCK = f"""
    SELECT id, workflow, queue, stuck_at AS due_at FROM ripstop_runs
    WHERE {VERSIONED} IN :workflows AND stuck_at > :after ORDER BY stuck_at LIMIT {_MOST_REVIEWED}"""
_UNSERVED = f"""
    SELECT id, workflow, queue, ready.due_at
    FROM (SELECT run_id, due_at {SOURCES["ready"].rows(":workflow")} AND {STEP_ROUTE} = :route
             AND due_at > :after AND due_at <= :until) AS ready
    CROSS JOIN ripstop_runs WHERE id = ANY(ARRAY[run_id]) AND {VERSIONED} IN :workflows
    ORDER BY ready.due_at LIMIT {_MOST_REVIEWED}"""


class Backlog(NamedTuple):
    """The work on one route of one source, whether or not it is due yet."""

    source: str
    workflow: str  # empty for steps that name their queue
    route: str  # a step's handler or a run's version, a space and a queue
    earliest: float


@dataclass(frozen=True)
class Served:
    """What one worker can do. A workflow is `name@version`; version 0 is for runs that have not started."""

    handlers: list[str]
    workflows: list[str]
    queues: list[str]

    @cached_property
    def names(self) -> str:
        """Of its workflows, and the empty name, as the keys of a JSON object: both databases read that as a table."""
        return json.dumps(dict.fromkeys(["", *(workflow.rpartition("@")[0] for workflow in self.workflows)]))

    def has_code_for(self, backlog: Backlog) -> bool:
        code = backlog.route.rpartition(" ")[0]
        return f"{backlog.workflow}@{code}" in self.workflows if backlog.source == "runs" else code in self.handlers

    def among(self, backlogs: Iterable[Backlog]) -> list[Backlog]:
        return [it for it in backlogs if it.route.rpartition(" ")[2] in self.queues and self.has_code_for(it)]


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
    """Those of a locked run are left out, but for leases: a sweeper must keep watching how long these are free."""
    return tx.all(Overdue, _OVERDUE, status=status, limit=limit)


@query
def overdue_runs(tx: Transaction, limit: int) -> list[str]:
    """Runs that are past their deadlines, and not locked just now."""
    sql = "SELECT id FROM ripstop_runs WHERE deadline_at <= {now} LIMIT :limit {unless_locked}"
    return tx.column(str, sql, limit=limit)


@query
def backlogs(tx: Transaction, served: Served) -> list[Backlog]:
    """Those of this worker's workflows, and of steps that name their queue. The oldest comes first."""
    found = (Backlog(*row.values()) for row in tx.all(dict, _BACKLOGS, names=served.names))
    return sorted(found, key=lambda backlog: backlog.earliest)


@statement
def take(tx: Transaction, backlog: Backlog, limit: int) -> list[Hint]:
    """The backlog's oldest work that is due: no message has brought it in time, or none will."""
    sql = SOURCES[backlog.source].taking()
    values = {"workflow": backlog.workflow, "route": backlog.route, "limit": limit}
    if backlog.source == "runs":
        return [
            runs.hint(row)._replace(suspect=row.takes >= steps.SUSPECT_AFTER) for row in tx.all(RunRow, sql, **values)
        ]
    return [steps.hint(row)._replace(inquiry=backlog.source == "inquiries") for row in tx.all(StepRow, sql, **values)]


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
