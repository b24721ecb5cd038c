"""Child runs. No transaction locks both runs: the child marks its step in the parent as due, and that step looks."""

from contextlib import suppress

from ripstop.errors import Conflict
from ripstop.journal.db.transactions import Journal, Row, Transaction, query
from ripstop.journal.lifecycle import child_budgets, runs, steps, stops
from ripstop.journal.lifecycle.new_steps import NewStep
from ripstop.kernel import codec
from ripstop.kernel.records import error_line, error_text
from ripstop.kernel.states import RunStatus, StepStatus

_LOOK_AGAIN_AFTER = 1.0
_CHILD = "SELECT id, status, result, error, cancel_seq, ended_at, budgets FROM ripstop_runs WHERE id = :id"


def start(tx: Transaction, parent: Row, step: NewStep) -> None:
    child = runs.NewRun(step["child_id"], step["name"], step["input"], tenant=parent.tenant, queue=step["queue"])
    origin = {"parent_id": parent.id, "parent_step": step["key"], "depth": parent.depth + 1, "trace": parent.trace}
    source = f"{parent.seed}/{step['key']}"
    runs.insert(tx, child, source, budgets=step["budgets"], restored_at=parent.restored_at, **origin)


def look_at(tx: Transaction, parent: Row, step: Row) -> None:
    """Settle a child's step if the child has ended. A parent whose budgets it shares hears what it spent first."""
    if step.seq is not None:  # the child never started, or this is a fork that kept its outcome
        child_budgets.tell_parent(tx, parent, step, ended=True)
        return
    child = tx.one(_CHILD, id=step.child_id)
    shares = child.budgets is not None and codec.loads(child.budgets)["shared"]
    unheard = shares and not child_budgets.tell_parent(tx, parent, step, ended=child.ended_at is not None)
    if unheard and child.ended_at is not None and parent.settled > parent.applied and parent.ended_at is None:
        steps.change(tx, parent, step, due_at=parent.now + _LOOK_AGAIN_AFTER)  # it is about to listen again
    elif child.ended_at is None:
        stop_is_owed = step.withdrawn and (child.cancel_seq is None or parent.ended_at is not None)
        steps.change(tx, parent, step, due_at=parent.now + _LOOK_AGAIN_AFTER if stop_is_owed else None)
    elif child.status == RunStatus.SUCCEEDED:
        steps.settle_and_wake(tx, parent, step, StepStatus.SUCCEEDED, result=child.result)
    elif child.status == RunStatus.CANCELLED and step.withdrawn:
        steps.settle_and_wake(tx, parent, step, StepStatus.CANCELLED)
    else:
        cause = error_line(child.error)
        error = error_text("ChildFailed", cause or child.status, run=child.id, status=child.status, error=cause)
        steps.settle_and_wake(tx, parent, step, StepStatus.FAILED, error=error)


def pass_on_stop(journal: Journal, parent: str, key: str) -> None:
    """Cancel the child of a withdrawn step, or terminate it if its parent was terminated."""
    if step := _withdrawn(journal, parent, key):
        with suppress(Conflict):  # it has just ended by itself
            (stops.cancel if step.ended_at is None else stops.terminate)(journal, step.child_id, f"run {parent}", None)


@query
def _withdrawn(tx: Transaction, parent: str, key: str) -> Row | None:
    return tx.first(
        """SELECT child_id, ended_at FROM ripstop_steps JOIN ripstop_runs ON id = run_id
           WHERE run_id = :run AND key = :key AND withdrawn AND seq IS NULL""",
        run=parent,
        key=key,
    )
