"""An effect that is reported after its step has settled, and telling people if it happened twice."""

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import business_keys, entries, outbox
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec

_LATE = "SELECT data FROM ripstop_entries WHERE run_id = :run AND step = :step AND kind = 'late_result'"


def note_settled_by(tx: Transaction, step: StepRow, attempt: int, result: str | None) -> None:
    """An earlier attempt than the step's last is the one that settles it."""
    _append(tx, step, attempt, result, settled=True)


def note_late_effect(tx: Transaction, run: RunRow, step: StepRow, attempt: int, result: str | None) -> None:
    """An effect that the step's row does not show must still reach the audit, and bind its key."""
    late = [codec.loads(data) for data in tx.column(str, _LATE, run=run.id, step=step.key)]
    known = {each["attempt"] for each in late}
    if attempt in known:  # the reply to its first report was lost
        return
    if business_keys.happened(step) and not any(each.get("settled") for each in late):
        if attempt == step.attempt and result == step.result:
            return
        known.add(step.attempt)
    _append(tx, step, attempt, result)
    if attempt in known:  # the very call that reconcile found, or that a person vouched for
        return
    if other := (run.id, step.key) if known else business_keys.note_late_effect(tx, run, step, result):
        entries.append(tx, run.id, step.key, "duplicate", attempt=attempt, run=other[0], step=other[1])
        outbox.notify(tx, run, "duplicate", step.key, attempt)


def _append(tx: Transaction, step: StepRow, attempt: int, result: str | None, **more: bool) -> None:
    entries.append(tx, step.run_id, step.key, "late_result", attempt=attempt, result=codec.loads(result), **more)
