"""Rate limits that hold across workers. A rate is checked as a step is claimed, so a backlog cannot bunch starts.

A lane's starts are numbered. Under a rate of N, start K may go once start K - N is a whole window old.
"""

from collections import defaultdict

from ripstop.journal.db.dialect import Clause, number_in, record_set
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import lanes, steps
from ripstop.journal.tables import StepRow

# What the claim reads of a step, before it locks anything. One that is claimed already has had its turn.
OF_STEP = f"""CASE WHEN status = 'ready' THEN rate_lane END AS lane,
            CAST({number_in("policy", "rate")} AS bigint) AS rate, {number_in("policy", "rate_window")} AS lasts"""
_STARTED_AT = "(SELECT max(at) FROM ripstop_starts WHERE lane = new.lane AND number = nth - rate)"
LOCK_LANE = Clause(stage=lanes.locking("started"))
# A start that was made after the statement began cannot be seen, and is too young. A pruned lane counts from 1 again.
_SEEN = f"CASE WHEN lane_started IS NULL THEN 0 ELSE {lanes.before_waiting('started')} END"
_MAY_START = f"nth - rate <= {_SEEN} AND coalesce({_STARTED_AT} <= {{now}} - lasts, TRUE)"
# The steps behind one that may not start are left out too, or the numbers would have a gap.
TAKE_TURN = Clause(
    stage=f"""
        SELECT * FROM (
            SELECT new.*, min(CASE WHEN {_MAY_START} THEN 1 ELSE 0 END) {lanes.WINDOW} AS has_turn
            FROM (SELECT new.*, coalesce(lane_started, 0) + row_number() {lanes.WINDOW} AS nth
                  FROM (<rows>) AS new) AS new
        ) AS new WHERE lane IS NULL OR has_turn = 1""",
    writes=(
        "DELETE FROM ripstop_starts USING found WHERE ripstop_starts.lane = ANY(ARRAY[found.lane])"
        " AND number = found.nth - found.rate",
        """INSERT INTO ripstop_starts (lane, number, at, counts_until)
           SELECT lane, nth, {clock}, {clock} + lasts FROM found WHERE lane IS NOT NULL""",
        *lanes.setting(started="max(nth)"),
    ),
)
_IN_THE_WAY = """
    SELECT booked_until, (SELECT max(at) FROM ripstop_starts WHERE lane = name AND number = started + 1 - :most) AS at
    FROM ripstop_lanes WHERE name = :lane"""
_GIVE_UP = f"""
    UPDATE ripstop_lanes SET booked_until = booked_until - freed
    FROM {record_set("rows", "new", {"lane": "text", "freed": "float8"})} WHERE name = ANY(ARRAY[lane])"""


def book_turn(tx: Transaction, step: StepRow) -> float | None:
    """When a step that was not claimed should try again, or None if its rate was not why. Its lane is locked."""
    policy = steps.policy_of(step.policy)
    rate, window = policy.rate or 1, policy.rate_window
    lane = tx.one(dict, _IN_THE_WAY, lane=step.rate_lane, most=rate)
    if lane["at"] is None or lane["at"] <= tx.now - window:
        return None
    # Each waiter gets a time of its own, or they would all come back together and all but one be sent away again.
    turn = max(lane["at"] + window, lane["booked_until"] + window / rate)
    tx.run("UPDATE ripstop_lanes SET booked_until = :turn WHERE name = :lane", lane=step.rate_lane, turn=turn)
    return float(turn)


def give_up_turns(tx: Transaction, cancelled: list[StepRow]) -> None:
    """Steps that waited for their rates were cancelled, so later ones need not queue behind them."""
    freed: defaultdict[str | None, float] = defaultdict(float)
    for step in cancelled:
        policy = steps.policy_of(step.policy)
        freed[step.rate_lane] += policy.rate_window / (policy.rate or 1)
    tx.write_set(_GIVE_UP, [{"lane": lane, "freed": seconds} for lane, seconds in freed.items()])
