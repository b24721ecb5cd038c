"""Concurrency and rate limits that hold across workers. A step that must wait is only a row.

A lane is the set of steps that share a limit. A step takes a seat in its lane when it becomes ready, and keeps it
through a crash until it stops running. A rate is checked as the step is claimed, so a backlog cannot bunch starts.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.encryption import lookups
from ripstop.journal.lifecycle import steps
from ripstop.journal.tables import StepRow
from ripstop.kernel.records import Policy

_LOCK_LANE = f"""
    INSERT INTO ripstop_lanes (name, booked_until, used_at) VALUES (:lane, 0, {{now}})
    ON CONFLICT (name) DO UPDATE SET used_at = {{now}} RETURNING booked_until, {lookups.FORM}"""
_SEATED = "SELECT count(*) AS n FROM ripstop_steps WHERE seat_lane = :lane AND seated"
_COUNT_START = "INSERT INTO ripstop_starts (lane, at, counts_until) VALUES (:lane, :now, :until)"
# Materialized, or PostgreSQL may run the subquery once for each row and so pass its limit.
_SEAT_NEXT = """
    WITH next AS MATERIALIZED (
        SELECT run_id, key FROM ripstop_steps WHERE seat_lane = :lane AND waits_for = 'seat'
        ORDER BY created_at, position LIMIT :free {locked})
    UPDATE ripstop_steps SET status = 'ready', seated = TRUE, waits_for = NULL, due_at = {now} + :grace
    WHERE (run_id, key) IN (SELECT run_id, key FROM next)
    RETURNING run_id, key, kind, name, queue, handler, crashes, workflow"""


def lock(tx: Transaction, lanes: Iterable[str | None]) -> None:
    """Lanes are locked in the order of their names, and before any business key or any step that waits in them."""
    for lane in sorted({lane for lane in lanes if lane is not None}):
        _lock_lane(tx, lane)


class _Lane(NamedTuple):
    booked_until: float  # the latest turn that is booked in it
    form: str | None


def _lock_lane(tx: Transaction, lane: str) -> _Lane:
    row = tx.one(_Lane, _LOCK_LANE, lane=lane)
    lookups.check(tx, lane, row.form)
    return row


def fill_seats(tx: Transaction, lanes: Mapping[str, Policy]) -> None:
    """In each lane, make ready the steps that have waited longest, as far as there is room."""
    for lane in sorted(lanes):
        _lock_lane(tx, lane)
        if (free := (lanes[lane].concurrency or 0) - tx.value(int, _SEATED, lane=lane)) > 0:
            tx.news.hints += map(steps.hint, tx.all(StepRow, _SEAT_NEXT, lane=lane, free=free, grace=tx.grace))


def take_turn(tx: Transaction, step: StepRow) -> float | None:
    """Count a start now and give None or, if the rate forbids that, give the time to try again."""
    lane, policy = step.rate_lane or "", steps.policy_of(step.policy)
    booked_until, rate = _lock_lane(tx, lane).booked_until, policy.rate or 1
    now = tx.clock()  # read with the lock held, so starts are counted in order
    tx.run("DELETE FROM ripstop_starts WHERE lane = :lane AND at <= :since", lane=lane, since=now - policy.rate_window)
    recent = tx.one(dict, "SELECT count(*) AS n, min(at) AS oldest FROM ripstop_starts WHERE lane = :lane", lane=lane)
    if recent["n"] < rate:
        tx.run(_COUNT_START, lane=lane, now=now, until=now + policy.rate_window)
        return None
    # Each waiter gets a time of its own, or they would all come back together and all but one be sent away again.
    turn = max(recent["oldest"] + policy.rate_window, booked_until + policy.rate_window / rate)
    tx.run("UPDATE ripstop_lanes SET booked_until = :turn WHERE name = :lane", lane=lane, turn=turn)
    return float(turn)


def give_up_turns(tx: Transaction, lane: str | None, policy: Policy, turns: int) -> None:
    """Steps that waited for the rate were cancelled, so later ones need not queue behind them."""
    freed = turns * policy.rate_window / (policy.rate or 1)
    tx.run("UPDATE ripstop_lanes SET booked_until = booked_until - :freed WHERE name = :lane", lane=lane, freed=freed)
