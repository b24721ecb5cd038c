"""The append-only record of what a step's own row does not keep."""

from typing import Any, Literal

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import Kind

EntryKind = Literal[
    "attempt",
    "decision",
    "resolution",
    "reconciled",
    "reused",
    "late_result",
    "duplicate",
    "bad_edit",
    "signal_returned",
    "signal_set_aside",
    "operation",
    "delivery",
]

AUTO_APPROVE = "auto_approve"  # the operation by which a person approves a run's calls in advance

_OPERATIONS = "SELECT data FROM ripstop_entries WHERE run_id = :run AND kind = 'operation'"
_APPEND = "INSERT INTO ripstop_entries (run_id, step, kind, data, at) VALUES (:run, :step, :kind, :data, {now})"


def append(tx: Transaction, run: str, step: str | None, kind: EntryKind, /, **data: Any) -> None:
    tx.run(_APPEND, run=run, step=step, kind=kind, data=codec.dumps(data))


def append_attempt(tx: Transaction, step: StepRow, outcome: str, error: str | None) -> None:
    """An attempt that did not settle its step. The one that does is told by the step's row."""
    append(
        tx,
        step.run_id,
        step.key,
        "attempt",
        attempt=step.attempt,
        worker=worker_of(step.holder),
        started_at=step.started_at,
        outcome=outcome,
        error=codec.loads(error),
    )


def advance_approver(tx: Transaction, step: StepRow) -> str | None:
    """Who has approved in advance the tool calls that need this step's role, if anybody has."""
    if step.kind != Kind.TOOL:
        return None
    for data in tx.column(str, _OPERATIONS, run=step.run_id):
        done, role = codec.loads(data), step.role
        if done["operation"] == AUTO_APPROVE and (role is None or done["roles"] is None or role in done["roles"]):
            return str(done["by"])
    return None


def worker_of(holder: str | None) -> str | None:
    return holder and holder.rpartition("/")[0]
