"""Reads of the whole journal, a page at a time, for the export and the deploy check."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ripstop.journal.db.transactions import Journal, Row, Transaction, query
from ripstop.journal.lifecycle.runs import HEAD_COLUMNS

_PAGE = 200
_RUNS = f"""
    SELECT {HEAD_COLUMNS}, created_at {{payloads}}
    FROM ripstop_runs WHERE (created_at, id) > (:created_at, :id) {{conditions}} ORDER BY created_at, id LIMIT :limit"""
_CONDITIONS = {
    "ids": """id IN (WITH RECURSIVE family (id) AS (
                  SELECT id FROM ripstop_runs WHERE id IN :ids
                  UNION SELECT child.id FROM ripstop_runs child JOIN family ON child.parent_id = family.id)
              SELECT id FROM family)""",
    "tenant": "tenant = :tenant",
    "statuses": "status IN :statuses",
    "workflows": "workflow IN :workflows",
    "since": """(ended_at IS NULL OR ended_at >= :since OR EXISTS (
                    SELECT 1 FROM ripstop_entries WHERE run_id = ripstop_runs.id AND at >= :since))""",
}
# A step that is cancelled between attempts has an entry for each. One that is cancelled during its last has not.
_STEPS = """
    SELECT key, position, seq, kind, name, status, input, policy, idempotency_key, business_key, approval_id, role,
           decision, result, error, usage, attempt, holder, child_id, created_at, started_at, settled_at, unsure,
           CASE WHEN status = 'cancelled' AND attempt > 0 THEN attempt > (
               SELECT count(*) FROM ripstop_entries AS entries
               WHERE entries.run_id = :run AND step = ripstop_steps.key AND entries.kind = 'attempt') END AS cut_short
    FROM ripstop_steps WHERE run_id = :run AND """
_SETTLED = _STEPS + "seq > :seq AND seq <= :last ORDER BY seq LIMIT :limit"
_UNSETTLED = _STEPS + "position > :position AND (seq IS NULL OR seq > :last) ORDER BY position LIMIT :limit"
_ENTRIES = """
    SELECT id, step, entries.kind, data, at, steps.kind AS step_kind, name
    FROM ripstop_entries AS entries LEFT JOIN ripstop_steps AS steps ON steps.run_id = :run AND key = step
    WHERE entries.run_id = :run AND id > :id ORDER BY id LIMIT :limit"""
_HISTORIES = """
    SELECT run_id, key, position, seq, kind, digest, handler, status, settled_at, result, error, decision, withdrawn,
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
) -> Iterator[Row]:
    """Oldest first. `ids` brings descendants too. `since` keeps those open then or later, or with an entry since."""
    filters = {"ids": ids, "tenant": tenant, "statuses": statuses, "workflows": workflows, "since": since}
    given = {name: value for name, value in filters.items() if value is not None}
    conditions = "".join(f" AND {_CONDITIONS[name]}" for name in given)
    sql = _RUNS.format(payloads=", inputs, result, error, parent_id", conditions=conditions)
    return paged(journal, sql, {"created_at": -1.0, "id": ""}, **given)


def open_runs(journal: Journal, workflows: Sequence[str]) -> Iterator[Row]:
    """The heads of the runs that have not ended, oldest first. Not by status, which may change between pages."""
    conditions = "AND ended_at IS NULL" + (f" AND {_CONDITIONS['workflows']}" if workflows else "")
    sql = _RUNS.format(payloads="", conditions=conditions)
    return paged(journal, sql, {"created_at": -1.0, "id": ""}, workflows=list(workflows))


def settled_steps(journal: Journal, run: Row) -> Iterator[Row]:
    """In the order of settling, as far as `run` had got when it was read."""
    return paged(journal, _SETTLED, {"seq": 0}, run=run.id, last=run.settled)


def unsettled_steps(journal: Journal, run: Row) -> Iterator[Row]:
    """All the steps that `settled_steps` leaves out."""
    return paged(journal, _UNSETTLED, {"position": 0}, run=run.id, last=run.settled)


def entries(journal: Journal, run: Row) -> Iterator[Row]:
    return paged(journal, _ENTRIES, {"id": 0}, run=run.id)


@query
def histories(tx: Transaction, runs: list[str]) -> dict[str, list[Row]]:
    """What a replay needs of each run's steps, and the arguments of those that are open."""
    found: dict[str, list[Row]] = {run: [] for run in runs}
    for step in tx.all(_HISTORIES, runs=runs):
        found[step.run_id].append(step)
    return found


@query
def every_status(tx: Transaction) -> dict[tuple[str, str], str]:
    """By run and step key; a run's own is under "run". For the small journals of tests."""
    steps = tx.all("SELECT run_id, key, status FROM ripstop_steps ORDER BY run_id, position")
    runs = tx.all("SELECT id AS run_id, 'run' AS key, status FROM ripstop_runs ORDER BY id")
    return {(row.run_id, row.key): row.status for row in steps + runs}


def paged(journal: Journal, sql: str, after: dict[str, Any], /, **values: Any) -> Iterator[Row]:
    """`after` has the columns that `sql` orders by, with values below any row's. It holds no connection meanwhile."""
    read: Callable[..., list[Row]] = query(Transaction.all)
    while True:
        yield from (rows := read(journal, sql, **after, **values, limit=_PAGE))
        if len(rows) < _PAGE:
            return
        after = {column: getattr(rows[-1], column) for column in after}
