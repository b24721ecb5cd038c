"""Reads for the console's lists. Each takes a whole page of rows, so that no list costs a query for each."""

from ripstop.journal.db.transactions import Row, Transaction, query

_LOOK_BACK = 1000  # how many of a run's steps are searched for the conversation before a decision
# Trimming every character but the slash leaves a key's scope, which is one conversation.
_LEADING = """
    SELECT leads_to, nearness, steps.key, kind, name, status, input, result, error, decision
    FROM (SELECT asked.approval_id AS leads_to, earlier.run_id, earlier.key, earlier.kind = 'agent' AS opens,
                 row_number() OVER (PARTITION BY asked.approval_id ORDER BY earlier.position DESC) AS nearness
          FROM ripstop_steps asked JOIN ripstop_steps earlier ON earlier.run_id = asked.run_id
          WHERE asked.approval_id IN :approvals AND asked.approval_id IS NOT NULL AND asked.kind = 'tool'
            AND earlier.position < asked.position AND earlier.position >= asked.position - :look_back
            AND earlier.kind IN ('agent', 'model', 'tool')
            AND rtrim(earlier.key, replace(earlier.key, '/', '')) = rtrim(asked.key, replace(asked.key, '/', ''))
         ) near JOIN ripstop_steps steps ON steps.run_id = near.run_id AND steps.key = near.key
    WHERE nearness <= :most OR opens ORDER BY nearness DESC"""


@query
def leading_to(tx: Transaction, approvals: list[str], most: int) -> dict[str, list[Row]]:
    """For each tool call, the step that opened its conversation and the `most` steps of it before the call."""
    found: dict[str, list[Row]] = {id: [] for id in approvals}
    for step in tx.all(_LEADING, approvals=approvals, most=most, look_back=_LOOK_BACK):
        found[step.leads_to].append(step)
    return found


@query
def contexts(tx: Transaction, approvals: list[str]) -> dict[str, Row]:
    """The kind of each approval's step, and what its run is about."""
    rows = tx.all(
        """SELECT approval_id, kind, steps.status, runs.workflow, tenant, inputs
           FROM ripstop_steps steps JOIN ripstop_runs runs ON runs.id = run_id
           WHERE approval_id IN :approvals AND approval_id IS NOT NULL""",
        approvals=approvals,
    )
    return {row.approval_id: row for row in rows}


@query
def doubts(tx: Transaction, tenant: str | None, roles: list[str] | None, run: str | None, limit: int) -> list[Row]:
    """Steps in doubt, oldest first. With `roles`, only those that such a person may resolve.

    Those of one `run` include the steps that wait for reconcile, which need nobody and so are not in the inbox.
    """
    # The second test of the status is the condition of its index.
    in_doubt = "steps.status = 'in_doubt' AND steps.status IN ('held', 'in_doubt')"
    unknown = in_doubt if run is None else "(steps.status = 'in_doubt' OR waits_for = 'reconcile')"
    conditions = {"tenant = :tenant": tenant, "(role IS NULL OR role IN :roles)": roles, "run_id = :run": run}
    return tx.all(
        f"""SELECT run_id, key, name, input, decision, steps.error, attempt, role, idempotency_key, started_at,
                   steps.status, waits_for, steps.due_at, ask_at, in_flight_until, called_until, holder, policy,
                   {{now}} AS now
            FROM ripstop_steps steps JOIN ripstop_runs runs ON runs.id = run_id
            WHERE {unknown}
            {"".join(f" AND {condition}" for condition, value in conditions.items() if value is not None)}
            ORDER BY steps.created_at, run_id, position LIMIT :limit""",
        tenant=tenant,
        roles=roles,
        run=run,
        limit=limit,
    )


@query
def run_counts(tx: Transaction, tenant: str | None, statuses: list[str]) -> dict[str, int]:
    of_tenant = "" if tenant is None else "AND tenant = :tenant"
    sql = f"SELECT status, count(*) AS runs FROM ripstop_runs WHERE status IN :statuses {of_tenant} GROUP BY status"
    return {row.status: row.runs for row in tx.all(sql, statuses=statuses, tenant=tenant)}


@query
def gated_calls(tx: Transaction, tenant: str | None, within: float, limit: int) -> list[Row]:
    """The newest calls that needed approval in the last `within` seconds."""
    of_tenant = "" if tenant is None else "AND run_id IN (SELECT id FROM ripstop_runs WHERE tenant = :tenant)"
    return tx.all(
        f"""SELECT name, status, decision, created_at FROM ripstop_steps
            WHERE approval_id IS NOT NULL AND kind IN ('step', 'tool') AND created_at >= {{now}} - :within {of_tenant}
            ORDER BY created_at DESC LIMIT :limit""",
        tenant=tenant,
        within=within,
        limit=limit,
    )
