"""Cancelling steps that a workflow has given up on, or whose run is being stopped."""

from collections import Counter
from collections.abc import Iterable

from ripstop.journal.db.transactions import Row, Transaction
from ripstop.journal.lifecycle import limits, runs, steps
from ripstop.kernel.states import StepStatus

_OPEN = "FROM ripstop_steps WHERE run_id = :run AND key IN :keys AND seq IS NULL"
_LANES = f"SELECT DISTINCT seat_lane, rate_lane {_OPEN}"
_LOCK = f"""
    SELECT key, status, waits_for, policy, rate_lane,
           status IN ('waiting', 'held', 'ready') AND NOT unsure AND NOT seated AND child_id IS NULL
               AND business_key IS NULL AS idle
    {_OPEN} ORDER BY position {{locked}}"""
_CANCEL = """
    UPDATE ripstop_steps
    SET status = 'cancelled', seq = :seq, settled_at = :now, due_at = NULL, waits_for = NULL, error = NULL
    WHERE run_id = :run AND key = :key"""


def withdraw(tx: Transaction, run: Row, keys: list[str], other_lanes: Iterable[str | None] = ()) -> None:
    """`other_lanes` are those that the transaction will need next: all must be locked together."""
    lanes = tx.all(_LANES, run=run.id, keys=keys) if keys else []
    limits.lock(tx, [*other_lanes, *(row.seat_lane for row in lanes), *(row.rate_lane for row in lanes)])
    rows = tx.all(_LOCK, run=run.id, keys=keys) if lanes else []
    turns = Counter((row.rate_lane, row.policy) for row in rows if row.waits_for == "rate")
    for (lane, policy), count in turns.items():
        limits.give_up_turns(tx, lane, steps.policy_of(policy), count)
    if idle := [row for row in rows if row.idle]:
        _cancel_together(tx, run, idle)  # first, or each would be passed a seat only to give it up
    for row in rows:
        if not row.idle:
            _withdraw_one(tx, run, steps.lock(tx, run, row.key))


def _cancel_together(tx: Transaction, run: Row, idle: list[Row]) -> None:
    """The run's row is updated once: in one PostgreSQL transaction, each update of a row is slower than the last."""
    numbered = enumerate(idle, start=steps.take_seqs(tx, run, len(idle)))
    tx.run_many(_CANCEL, [{"run": run.id, "key": row.key, "seq": seq, "now": run.now} for seq, row in numbered])
    if any(row.status == StepStatus.HELD for row in idle):
        runs.refresh_status(tx, run)


def _withdraw_one(tx: Transaction, run: Row, step: Row) -> None:
    """A child, or a step that may be having an effect, is awaited. So is a read whose call still needs its seat."""
    has_effect = step.policy is not None and steps.policy_of(step.policy).effect != "read"
    under_way = step.status in (StepStatus.RUNNING, StepStatus.IN_DOUBT)
    unsure = step.unsure and step.attempt > 0  # before any attempt the doubt is its key's, which keeps it
    if step.child_id is not None:
        steps.change(tx, run, step, withdrawn=True, due_at=run.now)
        tx.news.hints.append(steps.hint(step))
    elif (has_effect and (unsure or under_way)) or (step.seated and under_way):
        steps.change(tx, run, step, withdrawn=True)
    else:
        steps.settle(tx, run, step, StepStatus.CANCELLED)
