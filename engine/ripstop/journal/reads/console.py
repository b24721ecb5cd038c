"""Reads for the console. Each serves a whole page with one query, and gives a bounded number of rows."""

from typing import NamedTuple

from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.reads.readers import HAS_SAY, Reader
from ripstop.journal.tables.runs import OUTCOME_UNKNOWN, StepRow

_LOOK_BACK = 1000  # how many of a run's steps are searched for the conversation before a decision
# Trimming every character but the slash leaves a key's scope, which is one conversation.
_LEADING = """
    SELECT nearness, steps.key, position, kind, name, status, waits_for, attempt, unsure, business_key, input, result,
           error, decision
    FROM (SELECT earlier.run_id, earlier.key, earlier.kind = 'agent' AS opens,
                 row_number() OVER (ORDER BY earlier.position DESC) AS nearness
          FROM ripstop_steps asked JOIN ripstop_steps earlier ON earlier.run_id = asked.run_id
          WHERE asked.approval_id = :id AND asked.kind = 'tool'
            AND earlier.position < asked.position AND earlier.position >= asked.position - :look_back
            AND earlier.kind IN ('agent', 'model', 'tool')
            AND rtrim(earlier.key, replace(earlier.key, '/', '')) = rtrim(asked.key, replace(asked.key, '/', ''))
         ) near JOIN ripstop_steps steps ON steps.run_id = near.run_id AND steps.key = near.key
    WHERE nearness <= :most OR opens ORDER BY nearness DESC"""


class Earlier(NamedTuple):
    step: StepRow
    nearness: int  # 1 for the last step before the approval's call


@query
def leading_to(tx: Transaction, approval: str, most: int) -> list[Earlier]:
    """For a tool call, the step that opened its conversation and the `most` steps of it before the call."""
    return tx.all(Earlier, _LEADING, id=approval, most=most, look_back=_LOOK_BACK)


@query
def doubts(tx: Transaction, run: str, limit: int) -> list[StepRow]:
    """A run's steps whose outcome is unknown, oldest first. Those that wait for reconcile are among them."""
    sql = f"""SELECT run_id, key, name, input, decision, error, attempt, role, idempotency_key, started_at, status,
                     waits_for, due_at, ask_at, in_flight_until, called_until, holder, policy
              FROM ripstop_steps WHERE {OUTCOME_UNKNOWN} AND run_id = :run ORDER BY created_at, position LIMIT :limit"""
    return tx.all(StepRow, sql, run=run, limit=limit)


@query
def run_counts(tx: Transaction, reader: Reader, statuses: list[str]) -> dict[str, int]:
    sql = f"SELECT status, count(*) FROM ripstop_runs WHERE status IN :statuses AND {reader.sees} GROUP BY status"
    return tx.mapping(str, int, sql, statuses=statuses, **reader.values)


@query
def gated_calls(tx: Transaction, reader: Reader, within: float, limit: int) -> list[StepRow]:
    """The newest calls that needed approval in the last `within` seconds."""
    of_tenant = f"EXISTS (SELECT 1 FROM ripstop_runs WHERE id = run_id AND {reader.of_tenant})"
    sql = f"""SELECT approval_id, name, status, waits_for, attempt, decision, coalesce(asked_at, created_at) AS asked_at
              FROM ripstop_steps
              WHERE approval_id IS NOT NULL AND kind IN ('step', 'tool') AND created_at >= {{now}} - :within
              {"" if reader.tenant is None else f"AND {of_tenant}"} {"" if reader.roles is None else f"AND {HAS_SAY}"}
              ORDER BY created_at DESC LIMIT :limit"""
    return tx.all(StepRow, sql, **reader.values, within=within, limit=limit)


@query
def requests(tx: Transaction, approvals: list[str]) -> dict[str | None, StepRow]:
    """What each of these approvals asked about."""
    sql = """SELECT approval_id, input, request FROM ripstop_steps
             WHERE approval_id IN :approvals AND approval_id IS NOT NULL"""
    return {step.approval_id: step for step in tx.all(StepRow, sql, approvals=approvals)}


@query
def step(tx: Transaction, run: str, key: str) -> StepRow | None:
    return tx.first(StepRow, "SELECT * FROM ripstop_steps WHERE run_id = :run AND key = :key", run=run, key=key)
