"""Reads for the console's inbox.

Payloads may be encrypted, so SQL cannot search them or see who has approved. It gives a short row for all that waits.
"""

from typing import NamedTuple

from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.reads.readers import Reader, for_roles
from ripstop.journal.tables.runs import RunRow, StepRow

_NEEDING = "steps.status IN ('held', 'in_doubt')"  # the condition of its index


class Waiting(NamedTuple):
    """A step that waits for a person. One in doubt has no `approval_id`. Only a search has `input` and `request`."""

    created_at: float
    run_id: str
    position: int
    kind: str
    name: str
    role: str | None
    escalated_to: str | None
    workflow: str
    tenant: str
    approval_id: str | None
    parent_id: str | None
    started_by: str | None
    user_id: str | None
    for_user: str | None
    tally: str | None
    input: str
    request: str | None


def _waiting(reader: Reader) -> str:
    # The role of an escalation decides, and does not resolve.
    of_roles = for_roles("reader_roles", "CASE WHEN steps.status = 'held' THEN escalated_to END")
    conditions = [_NEEDING, reader.of_tenant, *[of_roles] * (reader.roles is not None)]
    return f"FROM ripstop_steps steps JOIN ripstop_runs ON id = run_id WHERE {' AND '.join(conditions)}"


@query
def waiting(tx: Transaction, reader: Reader, search: bool, limit: int) -> list[Waiting]:
    """The oldest of the steps that are for the reader's roles."""
    sql = f"""SELECT steps.created_at, run_id, position, kind, name, role, escalated_to, ripstop_runs.workflow, tenant,
                     CASE WHEN steps.status = 'held' THEN approval_id END AS approval_id, parent_id, started_by,
                     user_id, for_user, tally, {"input, request" if search else "'' AS input, '' AS request"}
              {_waiting(reader)} ORDER BY steps.created_at LIMIT :limit"""
    if tx.keyring.first:
        return tx.all(Waiting, sql, **reader.values, limit=limit)
    tx.run(sql, **reader.values, limit=limit)
    return list(map(Waiting._make, tx.cursor.fetchall()))  # `all` makes a dict of each, which doubles the time


@query
def count(tx: Transaction, reader: Reader) -> int:
    return tx.value(int, f"SELECT count(*) AS steps {_waiting(reader)}", **reader.values)


@query
def approvals(tx: Transaction, reader: Reader, ids: list[str]) -> list[tuple[StepRow, RunRow]]:
    """The steps of these approvals, open or not, each with what a list shows of its run."""
    sql = "SELECT * FROM ripstop_steps WHERE approval_id IN :approvals AND approval_id IS NOT NULL"
    steps = tx.all(StepRow, sql, approvals=ids)
    sql = f"""SELECT id, workflow, tenant, parent_id, started_by, user_id FROM ripstop_runs
              WHERE id IN :runs AND {reader.sees}"""
    runs = {run.id: run for run in tx.all(RunRow, sql, runs=[step.run_id for step in steps], **reader.values)}
    return [(step, runs[step.run_id]) for step in steps if step.run_id in runs]


@query
def doubts(tx: Transaction, places: list[tuple[str, int]]) -> list[StepRow]:
    """The steps in doubt that have these runs and positions."""
    sql = f"""SELECT run_id, attempt, key, position, name, input, decision, created_at FROM ripstop_steps steps
              WHERE run_id IN :runs AND position IN :positions AND status = 'in_doubt' AND {_NEEDING}"""
    runs, positions = map(list, zip(*places, strict=True))
    found = {(it.run_id, it.position): it for it in tx.all(StepRow, sql, runs=runs, positions=positions)}
    return [found[place] for place in places if place in found]
