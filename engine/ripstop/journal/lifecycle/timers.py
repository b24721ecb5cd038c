"""Firing: does what the due time of a waiting or held step stands for."""

from collections.abc import Iterable

from ripstop.journal.db.transactions import Journal, Transaction, transaction
from ripstop.journal.lifecycle import admission, children, moves, steps, stops
from ripstop.journal.tables import StepRow
from ripstop.kernel.states import StepStatus, Wait

_FRESH_FOR = 5.0  # seconds
# It locks steps and their runs in no order, which is safe because it skips what is locked and waits for nothing.
_SLEEPS = """
    SELECT run_id, key FROM ripstop_steps AS steps JOIN ripstop_runs AS runs ON id = run_id
    WHERE steps.status = 'waiting' AND waits_for = 'time' AND steps.due_at <= {now}"""
_OLDEST = f"{_SLEEPS} ORDER BY steps.due_at LIMIT :limit {{unless_locked}}"
# One run's sleeps must fire in order.
_NEWEST = f"""{_SLEEPS} AND steps.due_at > {{now}} - {_FRESH_FOR} AND (
        SELECT 1 FROM ripstop_steps AS other WHERE other.run_id = steps.run_id AND other.key <> steps.key
           AND other.waits_for = 'time' AND other.due_at <= steps.due_at LIMIT 1) IS NULL
    ORDER BY steps.due_at DESC LIMIT :limit {{unless_locked}}"""


@transaction
def fire_sleeps(tx: Transaction, limit: int) -> int:
    """Fire the sleeps that have been due longest, since they can come due by the thousand. Gives how many of those.

    If there are more, a few that have only just come due fire too, so that a crowd does not delay them.
    """
    oldest = tx.all(StepRow, _OLDEST, limit=limit)
    newest = tx.all(StepRow, _NEWEST, limit=limit // 4) if len(oldest) == limit else []
    return min(_fire(tx, [(step.run_id, step.key) for step in oldest + newest]), limit)


def check_on_child(journal: Journal, id: str, key: str) -> None:
    stops.pass_on_to_child(journal, id, key)
    fire(journal, [(id, key)])


def _fire(tx: Transaction, names: Iterable[tuple[str, str]]) -> int:
    """Fire those of the steps, by run and key, that are still due. Any number of sweepers may try at once."""
    locked = steps.lock_all(tx, names, steps.PAYLOADS_IF_KEYED).values()
    due = [step for step in locked if step.due_at is not None and step.due_at <= tx.now]
    due.sort(key=lambda step: (step.due_at, step.position))
    admitted = admission.admit_all(tx, [step for step in due if step.waits_for == Wait.KEY])
    moves.apply(tx, [*(move for step in due if (move := _fired(tx, step))), *admitted])
    return len(due)


fire = transaction(_fire)


def _fired(tx: Transaction, step: StepRow) -> moves.Move | None:
    match step.waits_for or step.status:
        case Wait.TIME:
            return moves.to(step, StepStatus.SUCCEEDED)
        case StepStatus.HELD | Wait.SIGNAL:
            return moves.to(step, StepStatus.EXPIRED)
        case Wait.RETRY | Wait.RATE | Wait.CODE:
            return moves.go_on(tx, step)
        case Wait.DRAW:
            return children.take_grant(tx, step)
        case Wait.CHILD:
            return children.look_at(tx, step)
    return None
