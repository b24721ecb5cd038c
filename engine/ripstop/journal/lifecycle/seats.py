"""Concurrency limits that hold across workers. A step that must wait is only a row.

A step takes a seat in its lane when it becomes ready, and keeps it through a crash until it stops running.
"""

from collections.abc import Mapping
from typing import Any

from ripstop.journal.db.dialect import Clause, SetStatement, for_each, record_set
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.encryption import lookups
from ripstop.journal.lifecycle import lanes, steps
from ripstop.journal.records import Hint
from ripstop.journal.tables import StepRow
from ripstop.journal.tables.columns import row_of
from ripstop.journal.tables.runs import SEAT_ORDER
from ripstop.kernel.records import Policy

_IN_LINE = "seat_lane = new.lane AND waits_for = 'seat'"
_SEAT = "status = 'ready', seated = TRUE, waits_for = NULL, due_at = {now} + :grace"
_SEAT_NEXT = steps.first_in_line({"lane": "text"}, _IN_LINE, _SEAT, SEAT_ORDER)
_COUNT = SetStatement(f"""
    UPDATE ripstop_lanes
    SET queued = queued + 1, seated = (SELECT count(*) FROM ripstop_steps WHERE seat_lane = lane AND seated)
    FROM {record_set("rows", "new", {"lane": "text"})} WHERE name = ANY(ARRAY[lane]) RETURNING name, seated""")
_GIVEN = "CASE WHEN room > wanted THEN wanted WHEN room > 0 THEN room ELSE 0 END"
_FIRST = f"FROM ripstop_steps WHERE {_IN_LINE} ORDER BY {SEAT_ORDER}, position LIMIT 1"
# A locked step may have been seated since the statement began, and its record may be waiting for this very lane.
_NEXT = f"SELECT {', '.join(f'{it} AS next_{it}' for it in steps.HINTED)} {_FIRST} OFFSET new.ahead {{unless_locked}}"

# An advance wants seats in one lane. Of its steps, those that are past its `room` are stored waiting.
# It is left out if others wait though there is room, as after the limit was raised.
TAKE = Clause(
    {"lane": "text", "concurrency": "int", "wanted": "int"},
    f"""SELECT new.*, concurrency - coalesce(lane_seated, 0) - sum(wanted) {lanes.WINDOW} + wanted AS room
        FROM ({lanes.locking("seated", "queued")}) AS new
        WHERE {lookups.IN_FORM} AND (lane_seated >= concurrency OR (SELECT 1 {_FIRST}) IS NULL)""",
    lanes.setting(
        seated=f"coalesce(max(lane_seated), 0) + sum({_GIVEN})",
        queued="coalesce(max(lane_queued), 0) + count(CASE WHEN room < wanted THEN 1 END)",
    ),
)
LOCK_LANE = Clause({"lane": "text", "concurrency": "int"}, lanes.locking("seated", "queued"))
# After LOCK_LANE, a step that settles passes its seat to the next in line, if the lane is exactly full. If nobody is
# next, it gives the seat up, unless a step in line is locked or has joined since the statement began.
# In any other case it is left out.
PASS_ON = Clause(
    stage=f"""
        SELECT * FROM (SELECT new.*, row_number() {lanes.WINDOW} - 1 AS ahead FROM (<rows>) AS new) AS new
        LEFT JOIN {for_each(_NEXT)} ON TRUE
        WHERE lane IS NULL OR CASE WHEN next_key IS NOT NULL THEN lane_seated = concurrency
                                   ELSE lane_queued = {lanes.before_waiting("queued")}
                                        AND (SELECT 1 {_FIRST} OFFSET new.ahead) IS NULL END""",
    writes=(
        f"UPDATE ripstop_steps SET {_SEAT} FROM found WHERE run_id = ANY(ARRAY[next_run_id]) AND key = next_key",
        lanes.setting(seated="max(lane_seated) - count(*) + count(DISTINCT next_run_id || ' ' || next_key)")[0],
    ),
)
PASSED_TO = tuple(f"next_{column}" for column in steps.HINTED)  # the columns that PASS_ON finds


def lane_of(step: StepRow) -> dict[str, Any]:
    """The fields of LOCK_LANE."""
    return {"lane": step.seat_lane, "concurrency": steps.policy_of(step.policy).concurrency}


def next_in(found: Mapping[str, Any]) -> Hint:
    return steps.hint(row_of(StepRow, {column: found[f"next_{column}"] for column in steps.HINTED}))


def fill(tx: Transaction, limits: Mapping[str, Policy]) -> None:
    """In each lane, make ready the steps that are first in line, as far as there is room."""
    lanes.lock(tx, limits)
    rows = [{"lane": lane} for lane in limits]
    free = {it["name"]: (limits[it["name"]].concurrency or 0) - it["seated"] for it in tx.run_set(dict, _COUNT, rows)}
    with_room = [{"lane": lane, "most": free[lane]} for lane in limits if free[lane] > 0]
    if seated := tx.run_set(StepRow, _SEAT_NEXT, with_room, grace=tx.grace):
        tx.news.hints += map(steps.hint, seated)
        tx.run_set(dict, _COUNT, rows)
