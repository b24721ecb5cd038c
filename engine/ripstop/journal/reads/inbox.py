"""Reads for the console's inbox.

Payloads may be encrypted, so SQL cannot search them or see who has approved. It gives a short row for all that waits.
"""

from typing import NamedTuple

from ripstop.journal.db.transactions import Transaction, query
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
    tally: str | None
    input: str
    request: str | None


def _waiting(tenant: str | None, roles: list[str] | None) -> str:
    of_roles = "(role IS NULL OR role IN :roles OR escalated_to IN :roles AND steps.status = 'held')"
    conditions = [_NEEDING, *["tenant = :tenant"] * (tenant is not None), *[of_roles] * (roles is not None)]
    return f"FROM ripstop_steps steps JOIN ripstop_runs runs ON runs.id = run_id WHERE {' AND '.join(conditions)}"


@query
def waiting(tx: Transaction, tenant: str | None, roles: list[str] | None, search: bool, limit: int) -> list[Waiting]:
    """The oldest of the steps that such a person has a say in."""
    sql = f"""SELECT steps.created_at, run_id, position, kind, name, role, escalated_to, runs.workflow, tenant,
                     CASE WHEN steps.status = 'held' THEN approval_id END AS approval_id, parent_id, started_by,
                     user_id, tally, {"input, request" if search else "'' AS input, '' AS request"}
              {_waiting(tenant, roles)} ORDER BY steps.created_at LIMIT :limit"""
    if tx.keyring.first:
        return tx.all(Waiting, sql, tenant=tenant, roles=roles, limit=limit)
    tx.run(sql, tenant=tenant, roles=roles, limit=limit)
    return list(map(Waiting._make, tx.cursor.fetchall()))  # `all` makes a dict of each, which doubles the time


@query
def count(tx: Transaction, tenant: str | None, roles: list[str] | None) -> int:
    return tx.value(int, f"SELECT count(*) AS steps {_waiting(tenant, roles)}", tenant=tenant, roles=roles)


@query
def approvals(tx: Transaction, ids: list[str], tenant: str | None) -> list[tuple[StepRow, RunRow]]:
    """The steps of these approvals, open or not, each with what a list shows of its run."""
    sql = "SELECT * FROM ripstop_steps WHERE approval_id IN :approvals AND approval_id IS NOT NULL"
    steps = tx.all(StepRow, sql, approvals=ids)
    sql = "SELECT id, workflow, tenant, parent_id, started_by, user_id FROM ripstop_runs WHERE id IN :runs"
    runs = {run.id: run for run in tx.all(RunRow, sql, runs=[step.run_id for step in steps])}
    return [(step, run) for step in steps if (run := runs.get(step.run_id)) and tenant in (None, run.tenant)]


@query
def doubts(tx: Transaction, places: list[tuple[str, int]]) -> list[StepRow]:
    """The steps in doubt that have these runs and positions."""
    sql = f"""SELECT run_id, key, position, name, input, decision, created_at FROM ripstop_steps steps
              WHERE run_id IN :runs AND position IN :positions AND status = 'in_doubt' AND {_NEEDING}"""
    runs, positions = map(list, zip(*places, strict=True))
    found = {(it.run_id, it.position): it for it in tx.all(StepRow, sql, runs=runs, positions=positions)}
    return [found[place] for place in places if place in found]
