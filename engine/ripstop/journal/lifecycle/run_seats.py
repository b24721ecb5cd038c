"""Passes on the seats of runs. A run under a concurrency limit holds one from before its first advance to its end.

A run that waits is only a row with no due time. It is locked after its lane, so whoever has locked such a run must
not ask for a lane. That is never needed, since leaving the line frees no seat.
"""

from collections import deque
from typing import NamedTuple

from ripstop.journal.db.transactions import HOLD, Transaction
from ripstop.journal.lifecycle import lanes, runs
from ripstop.journal.tables import RunRow
from ripstop.journal.tables.runs import IN_LINE, SEATED
from ripstop.kernel.states import Priority

MOST_PASSES = 9  # seats in a row that priority may give to others than the run that has waited longest
_PAGE = 100
LEAVE = "seat_lane = NULL, seat_rule = NULL, in_line_at = NULL"
_LANE = f"""
    SELECT passes, (SELECT count(*) FROM ripstop_runs WHERE seat_lane = name AND {SEATED}) AS seated,
           (SELECT seat_rule FROM ripstop_runs WHERE seat_lane = name AND {IN_LINE}
            ORDER BY priority, in_line_at, ticket LIMIT 1) AS rule
    FROM ripstop_lanes WHERE name = :lane"""
_FIRST = " UNION ALL ".join(
    f"""SELECT * FROM (SELECT id, priority, in_line_at, ticket FROM ripstop_runs
                       WHERE seat_lane = :lane AND {IN_LINE} AND priority = '{priority}'
                       ORDER BY in_line_at, ticket LIMIT :limit) AS {priority}"""
    for priority in Priority
)
_SEAT = f"""
    UPDATE ripstop_runs SET in_line_at = NULL, takes = CASE WHEN id = :id THEN takes ELSE 0 END,
                            due_at = {{now}} + CASE WHEN id = :id THEN {HOLD} ELSE :grace END
    WHERE id = :run AND seat_lane = :lane AND {IN_LINE} RETURNING id, workflow, queue"""
_COUNT = "UPDATE ripstop_lanes SET queued = queued + 1, seated = :seated, passes = :passes WHERE name = :lane"


class Rule(NamedTuple):
    """The limit under which a run asked for its seat, and what a worker needs to tell whether its code has another."""

    workflow: str
    version: int
    queue: str
    concurrency: int
    key: str  # the template, or nothing

    @classmethod
    def of(cls, text: str) -> "Rule":
        workflow, version, queue, concurrency, key = text.split(" ", 4)
        return cls(workflow, int(version), queue, int(concurrency), key)

    @property
    def text(self) -> str:
        return " ".join(map(str, self))


class _Lane(NamedTuple):
    passes: int
    seated: int
    rule: str | None  # of a run that waits


def give_up(tx: Transaction, run: RunRow) -> None:
    """Take a locked run out of its lane. Call it before locking any step."""
    if (lane := run.seat_lane) is not None:
        tx.run(f"UPDATE ripstop_runs SET {LEAVE} WHERE id = :id", id=run.id)
        if run.in_line_at is None:
            fill(tx, lane)
        run.seat_lane = run.in_line_at = None


def fill(tx: Transaction, lane: str, concurrency: int | None = None, asker: str = "") -> list[str]:
    """Seat the runs that are next, as far as there is room. By default the limit is the one that they asked under.

    Gives their ids. The `asker` gets no hint, since its worker goes on with it.
    """
    lanes.lock(tx, [lane])
    passes, seated, rule = tx.one(_Lane, _LANE, lane=lane)
    limit, ids = 0 if rule is None else concurrency or Rule.of(rule).concurrency, list[str]()
    while (room := min(limit - seated - len(ids), _PAGE)) > 0 and (
        first := tx.all(RunRow, _FIRST, lane=lane, limit=room)
    ):
        lines = [deque(sorted((run for run in first if run.priority == it), key=_age)) for it in Priority]
        for _ in range(min(room, len(first))):
            line, passes = _next_line([line for line in lines if line], passes)
            # It finds none if the run has just been cancelled.
            for run in tx.all(RunRow, _SEAT, run=line.popleft().id, lane=lane, id=asker, grace=tx.grace):
                ids.append(run.id)
                tx.news.hints += [] if run.id == asker else [runs.hint(run)]
    tx.run(_COUNT, lane=lane, seated=seated + len(ids), passes=passes)
    return ids


def _age(run: RunRow) -> tuple[float, int]:
    return run.in_line_at or 0, run.ticket or 0


def _next_line(lines: list[deque[RunRow]], passes: int) -> tuple[deque[RunRow], int]:
    """The most urgent, unless the oldest run has been passed too often. With the count of passes after that."""
    oldest = min(lines, key=lambda line: _age(line[0]))
    return (oldest, 0) if oldest is lines[0] or passes >= MOST_PASSES else (lines[0], passes + 1)
