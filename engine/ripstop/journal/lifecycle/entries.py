"""The append-only record of what a step's own row does not keep."""

from typing import Any, Literal

from ripstop.journal.db.dialect import record_set
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec

EntryKind = Literal[
    "attempt",
    "decision",
    "resolution",
    "reconciled",
    "reused",
    "late_result",
    "duplicate",
    "bad_edit",
    "recount",
    "reminder",
    "escalation",
    "signal_returned",
    "signal_set_aside",
    "operation",
    "delivery",
]

AUTO_APPROVE = "auto_approve"  # the operation by which a person approves a run's calls in advance

_OPERATIONS = "SELECT data FROM ripstop_entries WHERE run_id = :run AND kind = 'operation'"
_APPEND = f"""
    INSERT INTO ripstop_entries (run_id, step, kind, data, at) SELECT run, step, kind, data, {{now}}
    FROM {record_set("rows", "new", dict.fromkeys(("run", "step", "kind", "data"), "text"))}"""


def entry(run: str, step: str | None, kind: EntryKind, /, **data: Any) -> dict[str, Any]:
    return {"run": run, "step": step, "kind": kind, "data": codec.dumps(data)}


def append_all(tx: Transaction, entries: list[dict[str, Any]]) -> None:
    tx.write_set(_APPEND, entries)


def append(tx: Transaction, run: str, step: str | None, kind: EntryKind, /, **data: Any) -> None:
    append_all(tx, [entry(run, step, kind, **data)])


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


def advance_approvals(tx: Transaction, run: str) -> list[tuple[str, list[str] | None]]:
    """Who has approved the run's tool calls in advance, each with the roles that this covers, or None for all."""
    done = [codec.loads(data) for data in tx.column(str, _OPERATIONS, run=run)]
    return [(each["by"], each["roles"]) for each in done if each["operation"] == AUTO_APPROVE]


def worker_of(holder: str | None) -> str | None:
    return holder and holder.rpartition("/")[0]
