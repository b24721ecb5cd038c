"""Firing: does what the due time of a waiting or held step stands for."""

from collections.abc import Iterable

from ripstop.journal.db.transactions import Journal, Transaction, transaction
from ripstop.journal.lifecycle import admission, children, moves, reminders, steps, stops
from ripstop.journal.tables import StepRow
from ripstop.kernel.states import StepStatus, Wait

_FRESH_FOR = 5.0  # seconds
_SLEEPS = """
    SELECT run_id, key, due_at FROM ripstop_steps AS steps
    WHERE status = 'waiting' AND waits_for = 'time' AND due_at <= {now}"""
# It locks runs in no order, which is safe because it skips what is locked and waits for nothing.
_RUN_IS_FREE = "EXISTS (SELECT 1 FROM ripstop_runs WHERE id = steps.run_id {unless_locked})"
_OLDEST = f"{_SLEEPS} AND {_RUN_IS_FREE} ORDER BY due_at LIMIT :limit"
# One run's sleeps must fire in order, and a run can come free just after its earliest was passed over.
# The concatenation keeps the planner to the index by time, since a run may have many steps.
_EARLIER = f"{_SLEEPS} AND due_at < :until AND run_id || '' IN :ids"
_NEWEST = f"""{_SLEEPS} AND due_at > {{now}} - {_FRESH_FOR} AND (
        SELECT 1 FROM ripstop_steps AS other WHERE other.run_id = steps.run_id AND other.key <> steps.key
           AND other.waits_for = 'time' AND other.due_at <= steps.due_at LIMIT 1) IS NULL AND {_RUN_IS_FREE}
    ORDER BY due_at DESC LIMIT :limit"""


@transaction
def fire_sleeps(tx: Transaction, limit: int) -> int:
    """Fire the sleeps that have been due longest, since they can come due by the thousand. Gives how many of those.

    If there are more, a few that have only just come due fire too, so that a crowd does not delay them.
    """
    if not (oldest := tx.all(StepRow, _OLDEST, limit=limit)):
        return 0
    runs, until = sorted({step.run_id for step in oldest}), oldest[-1].due_at
    passed_over = tx.all(StepRow, _EARLIER, ids=runs, until=until)
    newest = tx.all(StepRow, _NEWEST, limit=limit // 4) if len(oldest) == limit else []
    return min(_fire(tx, [(step.run_id, step.key) for step in oldest + passed_over + newest]), limit)


def check_on_child(journal: Journal, id: str, key: str) -> None:
    stops.pass_on_to_child(journal, id, key)
    fire(journal, [(id, key)])


def _fire(tx: Transaction, names: Iterable[tuple[str, str]]) -> int:
    """Fire those of the steps, by run and key, that are still due. Any number of sweepers may try at once."""
    locked = steps.lock_all(tx, names, steps.PAYLOADS_IF_KEYED).values()
    due = [step for step in locked if step.due_at is not None and step.due_at <= tx.now]
    due.sort(key=lambda step: (step.due_at, step.position))
    admitted = admission.admit_all(tx, [step for step in due if step.waits_for == Wait.KEY])
    held = iter(reminders.fire_all(tx, [step for step in due if step.status == StepStatus.HELD]))
    fired = [next(held) if step.status == StepStatus.HELD else _fired(tx, step) for step in due]
    moves.apply(tx, [*filter(None, fired), *admitted])
    return len(due)


fire = transaction(_fire)


def _fired(tx: Transaction, step: StepRow) -> moves.Move | None:
    match step.waits_for:
        case Wait.TIME:
            return moves.to(step, StepStatus.SUCCEEDED)
        case Wait.SIGNAL:
            return moves.to(step, StepStatus.EXPIRED)
        case Wait.RETRY | Wait.RATE | Wait.CODE:
            return moves.go_on(tx, step)
        case Wait.DRAW:
            return children.take_grant(tx, step)
        case Wait.CHILD:
            return children.look_at(tx, step)
    return None
