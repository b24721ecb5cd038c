"""Reads of the whole journal: a page at a time for the export and the deploy check, and at once for tests."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from ripstop.journal.db.transactions import Journal, Transaction, query
from ripstop.journal.lifecycle.runs import HEAD_COLUMNS
from ripstop.journal.reads.replay import KIND
from ripstop.journal.reads.views import FAMILY
from ripstop.journal.tables import RunRow, StepRow

T = TypeVar("T")
_PAGE = 200
_RUNS = f"""
    SELECT {HEAD_COLUMNS} {{payloads}}
    FROM ripstop_runs WHERE (created_at, id) > (:created_at, :id) {{conditions}} ORDER BY created_at, id LIMIT :limit"""
_CONDITIONS = {
    "ids": f"id IN ({FAMILY % 'id IN :ids'} SELECT id FROM family)",
    "tenant": "tenant = :tenant",
    "statuses": "status IN :statuses",
    "workflows": "workflow IN :workflows",
    "since": """(ended_at IS NULL OR ended_at >= :since OR EXISTS (
                    SELECT 1 FROM ripstop_entries WHERE run_id = ripstop_runs.id AND at >= :since))""",
}
_STEPS = """
    SELECT key, position, seq, kind, name, status, input, policy, idempotency_key, business_key, approval_id, request,
           decision, result, error, usage, attempt, holder, child_id, created_at, started_at, settled_at, unsure
    FROM ripstop_steps WHERE run_id = :run AND """
_SETTLED = _STEPS + "seq > :seq AND seq <= :last ORDER BY seq LIMIT :limit"
_UNSETTLED = _STEPS + "position > :position AND (seq IS NULL OR seq > :last) ORDER BY position LIMIT :limit"
_HISTORIES = f"""
    SELECT run_id, key, position, seq, {KIND}, digest, handler, status, settled_at, result, error, decision, withdrawn,
           CASE WHEN seq IS NULL THEN input END AS input
    FROM ripstop_steps WHERE run_id IN :runs ORDER BY run_id, position"""


def runs(
    journal: Journal,
    *,
    ids: list[str] | None,
    tenant: str | None,
    statuses: list[str] | None,
    workflows: list[str] | None,
    since: float | None,
) -> Iterator[RunRow]:
    """Oldest first. `ids` brings descendants too. `since` keeps those open then or later, or with an entry since."""
    filters = {"ids": ids, "tenant": tenant, "statuses": statuses, "workflows": workflows, "since": since}
    given = {name: value for name, value in filters.items() if value is not None}
    conditions = "".join(f" AND {_CONDITIONS[name]}" for name in given)
    sql = _RUNS.format(payloads=", inputs, result, error, parent_id, user_id, started_by", conditions=conditions)
    return paged(journal, RunRow, sql, {"created_at": -1.0, "id": ""}, **given)


def open_runs(journal: Journal, workflows: Sequence[str]) -> Iterator[RunRow]:
    """The heads of the runs that have not ended, oldest first. Not by status, which may change between pages."""
    conditions = "AND ended_at IS NULL" + (f" AND {_CONDITIONS['workflows']}" if workflows else "")
    sql = _RUNS.format(payloads="", conditions=conditions)
    return paged(journal, RunRow, sql, {"created_at": -1.0, "id": ""}, workflows=list(workflows))


def settled_steps(journal: Journal, run: RunRow) -> Iterator[StepRow]:
    """In the order of settling, as far as `run` had got when it was read."""
    return paged(journal, StepRow, _SETTLED, {"seq": 0}, run=run.id, last=run.settled)


def unsettled_steps(journal: Journal, run: RunRow) -> Iterator[StepRow]:
    """All the steps that `settled_steps` leaves out."""
    return paged(journal, StepRow, _UNSETTLED, {"position": 0}, run=run.id, last=run.settled)


@query
def attempts_recorded(tx: Transaction, run: str, step: str) -> int:
    sql = "SELECT count(*) FROM ripstop_entries WHERE run_id = :run AND step = :step AND kind = 'attempt'"
    return tx.value(int, sql, run=run, step=step)


@query
def histories(tx: Transaction, runs: list[str]) -> dict[str, list[StepRow]]:
    """What a replay needs of each run's steps, and the arguments of those that are open."""
    found: dict[str, list[StepRow]] = {run: [] for run in runs}
    for step in tx.all(StepRow, _HISTORIES, runs=runs):
        found[step.run_id].append(step)
    return found


@query
def every_status(tx: Transaction) -> dict[tuple[str, str], str]:
    """By run and step key; a run's own is under "run"."""
    steps = tx.all(StepRow, "SELECT run_id, key, status FROM ripstop_steps ORDER BY run_id, position")
    runs = tx.all(StepRow, "SELECT id AS run_id, 'run' AS key, status FROM ripstop_runs ORDER BY id")
    return {(row.run_id, row.key): row.status for row in steps + runs}


@query
def awaiting_signals(tx: Transaction) -> list[StepRow]:
    sql = """SELECT run_id, key, name, created_at FROM ripstop_steps
             WHERE status = 'waiting' AND waits_for = 'signal' ORDER BY created_at, run_id, position"""
    return tx.all(StepRow, sql)


@query
def awaiting_reconcile(tx: Transaction) -> list[StepRow]:
    """The steps whose reconcile functions will be asked again. A step is in doubt if the last ask got no answer."""
    return tx.all(StepRow, "SELECT run_id, key, attempt, asks, status FROM ripstop_steps WHERE ask_at IS NOT NULL")


def paged(journal: Journal, kind: type[T], sql: str, after: dict[str, Any], /, **values: Any) -> Iterator[T]:
    """`after` has the columns that `sql` orders by, with values below any row's. Between pages it has no connection."""
    read = query(lambda tx: tx.all(kind, sql, **after, **values, limit=_PAGE))
    while True:
        yield from (rows := read(journal))
        if len(rows) < _PAGE:
            return
        after = {column: getattr(rows[-1], column) for column in after}
