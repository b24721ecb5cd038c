"""Child runs. No transaction locks both runs: the child marks its step in the parent as due, and that step looks."""

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import child_budgets, moves, runs
from ripstop.journal.lifecycle.moves import Move
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import error_line, error_text
from ripstop.kernel.states import RunStatus, StepStatus

_LOOK_AGAIN_AFTER = 1.0
_CHILD = "SELECT id, status, result, error, cancel_seq, ended_at, budgets FROM ripstop_runs WHERE id = :id"


def start(tx: Transaction, parent: RunRow, step: StepRow, budgets: str | None) -> None:
    child = runs.NewRun(step.child_id or "", step.name, step.input, tenant=parent.tenant, queue=step.queue)
    origin = {"parent_id": parent.id, "parent_step": step.key, "depth": parent.depth + 1, "trace": parent.trace}
    runs.insert(tx, child, f"{parent.seed}/{step.key}", budgets=budgets, restored_at=parent.restored_at, **origin)


def look_at(tx: Transaction, step: StepRow) -> Move | None:
    """Settle a child's step if the child has ended. A parent whose budgets it shares hears what it spent first."""
    parent = tx.runs[step.run_id]
    if step.seq is not None:  # the child never started, or this is a fork that kept its outcome
        child_budgets.tell_parent(tx, parent, step, ended=True)
        return None
    child = tx.one(RunRow, _CHILD, id=step.child_id)
    shares = child.budgets is not None and codec.loads(child.budgets)["shared"]
    unheard = shares and not child_budgets.tell_parent(tx, parent, step, ended=child.ended_at is not None)
    if unheard and child.ended_at is not None and parent.settled > parent.applied and parent.ended_at is None:
        return moves.stay(step, tx.now + _LOOK_AGAIN_AFTER)  # it is about to listen again
    if child.ended_at is None:
        stop_is_owed = step.withdrawn and (child.cancel_seq is None or parent.ended_at is not None)
        return moves.stay(step, tx.now + _LOOK_AGAIN_AFTER if stop_is_owed else None)
    if child.status == RunStatus.SUCCEEDED:
        return moves.to(step, StepStatus.SUCCEEDED, result=child.result)
    if child.status == RunStatus.CANCELLED and step.withdrawn:
        return moves.to(step, StepStatus.CANCELLED)
    cause = error_line(child.error)
    error = error_text("ChildFailed", cause or child.status, run=child.id, status=child.status, error=cause)
    return moves.to(step, StepStatus.FAILED, error=error)
