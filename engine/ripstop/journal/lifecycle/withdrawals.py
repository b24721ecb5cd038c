"""The withdrawal: cancels steps that a workflow has given up on, or whose run is being stopped."""

from collections.abc import Iterable

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import lanes, moves, rates, steps
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel.states import StepStatus, Wait

_OPEN = "FROM ripstop_steps WHERE run_id = :run AND key IN :keys AND seq IS NULL"
_LANES = f"SELECT DISTINCT seat_lane, rate_lane {_OPEN}"
_LOCK = f"SELECT {steps.PAYLOADS_IF_KEYED} {_OPEN} ORDER BY position {{locked}}"


def withdraw(tx: Transaction, run: RunRow, keys: list[str], other_lanes: Iterable[str | None] = ()) -> None:
    """Lanes are locked before the steps that wait in them, and all at once: so name the `other_lanes` needed next."""
    limited = tx.all(StepRow, _LANES, run=run.id, keys=keys) if keys else []
    lanes.lock(tx, [*other_lanes, *(row.seat_lane for row in limited), *(row.rate_lane for row in limited)])
    rows = tx.all(StepRow, _LOCK, run=run.id, keys=keys) if limited else []
    rates.give_up_turns(tx, [row for row in rows if row.waits_for == Wait.RATE])
    moves.apply(tx, [_withdrawn(tx, step) for step in rows], wake=False)


def _withdrawn(tx: Transaction, step: StepRow) -> moves.Move:
    """A child, or a step that may be having an effect, is awaited. So is a read whose call still needs its seat."""
    has_effect = steps.policy_of(step.policy).effect != "read"
    under_way = step.status in (StepStatus.RUNNING, StepStatus.IN_DOUBT)
    unsure = step.unsure and step.attempt > 0  # before any attempt the doubt is its key's, which keeps it
    if step.child_id is not None:
        tx.news.hints.append(steps.hint(step))
        return moves.stay(step, tx.now, withdrawn=True)
    if step.waits_for == Wait.REVIEW and unsure and (run := tx.runs[step.run_id]).ended_at is not None:
        step = steps.lock(tx, run, step.key)
        if step.result is not None:  # a person says that it happened, and the run has no more code to ask
            return moves.to(step, StepStatus.SUCCEEDED, result=step.result)
        return moves.to(step, StepStatus.CANCELLED)
    if (has_effect and (unsure or under_way)) or (step.seated and under_way):
        return moves.stay(step, step.due_at, withdrawn=True)
    return moves.to(step, StepStatus.CANCELLED)
