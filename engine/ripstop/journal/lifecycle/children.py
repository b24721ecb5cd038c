"""Child runs. No transaction locks both runs: each reads the other's rows, and makes one of its steps due.

A child that shares its parent's budgets stores a `draw` step before a model call, and a `spend` note after it. The
parent's `share` step settles with those that are new, and the parent answers each draw with a `grant` note.
"""

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import moves, runs, steps
from ripstop.journal.lifecycle.moves import Move
from ripstop.journal.records import Hint
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import DRAW, GRANT, SHARE, SPEND, Kind, error_line, error_text
from ripstop.kernel.states import RunStatus, StepStatus

_LOOK_AGAIN_AFTER = 1.0
_CHILD = "SELECT id, status, result, error, cancel_seq, ended_at, budgets FROM ripstop_runs WHERE id = :id"
_WAKE = "UPDATE ripstop_steps SET due_at = {now} WHERE run_id = :run AND key = :key AND seq IS NULL"
_STEP = "SELECT input, child_id FROM ripstop_steps WHERE run_id = :run AND key = :key"
_LISTENING = """
    SELECT key FROM ripstop_steps WHERE run_id = :run AND key > :prefix AND key < :beyond AND waits_for = 'share'"""
_NEW = f"""
    SELECT key, name, position, input FROM ripstop_steps
    WHERE run_id = :run AND position > :after AND kind IN ('budget', 'note') AND name IN ('{DRAW}', '{SPEND}')
    ORDER BY position"""


def start(tx: Transaction, parent: RunRow, step: StepRow, budgets: str | None) -> None:
    child = runs.NewRun(step.child_id or "", step.name, step.input, tenant=parent.tenant, queue=step.queue)
    origin = {"parent_id": parent.id, "parent_step": step.key, "depth": parent.depth + 1, "trace": parent.trace}
    runs.insert(tx, child, f"{parent.seed}/{step.key}", budgets=budgets, restored_at=parent.restored_at, **origin)


def look_at(tx: Transaction, step: StepRow) -> Move | None:
    """Settle a child's step if the child has ended. A parent whose budgets it shares hears what it spent first."""
    parent = tx.runs[step.run_id]
    if step.seq is not None:  # the child never started, or this is a fork that kept its outcome
        _tell_parent(tx, parent, step, ended=True)
        return None
    child = tx.one(RunRow, _CHILD, id=step.child_id)
    shares = child.budgets is not None and codec.loads(child.budgets)["shared"]
    unheard = shares and not _tell_parent(tx, parent, step, ended=child.ended_at is not None)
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


def pass_on_budgets(tx: Transaction, run: RunRow, new: list[StepRow]) -> None:
    """Have the runs that these new steps are addressed to look at them."""
    messages = [step for step in new if step.kind in (Kind.BUDGET, Kind.NOTE)]
    for grant in [codec.loads(step.input) for step in messages if step.name == GRANT]:
        wake_step(tx, run, tx.one(StepRow, _STEP, run=run.id, key=grant["child"]).child_id, grant["draw"])
    if any(step.name in (DRAW, SPEND) for step in messages):
        wake_step(tx, run, run.parent_id, run.parent_step)


def wake_step(tx: Transaction, sender: RunRow, run: str | None, key: str | None) -> None:
    """Make a step of the sender's parent or child due. It locks that step, but not its run."""
    if run is not None and tx.run(_WAKE, run=run, key=key):
        tx.news.hints.append(Hint(run, key, Kind.CHILD.value, sender.workflow, sender.queue))


def take_grant(tx: Transaction, draw: StepRow) -> Move:
    child = tx.runs[draw.run_id]
    grant = tx.one(StepRow, _STEP, run=child.parent_id, key=f"{child.parent_step}/{draw.key}/{GRANT}#1")
    return moves.to(draw, StepStatus.SUCCEEDED, result=grant.input)


def _tell_parent(tx: Transaction, parent: RunRow, child_step: StepRow, ended: bool) -> bool:
    """Settle the parent's `share` step with what the child has to say. False if the parent is not listening."""
    prefix = f"{child_step.key}/{SHARE}#"
    if (listening := tx.first(StepRow, _LISTENING, run=parent.id, prefix=prefix, beyond=prefix + "\U0010ffff")) is None:
        return False
    share = steps.lock(tx, parent, listening.key)
    rows = tx.all(StepRow, _NEW, run=child_step.child_id, after=codec.loads(share.input)["after"])
    if rows or ended:
        news = {
            "draws": {row.key: codec.loads(row.input) for row in rows if row.name == DRAW},
            "spends": [codec.loads(row.input) for row in rows if row.name == SPEND],
            "position": rows[-1].position if rows else None,
            "ended": ended,
        }
        moves.apply(tx, [moves.to(share, StepStatus.SUCCEEDED, result=codec.dumps(news))])
    return True
