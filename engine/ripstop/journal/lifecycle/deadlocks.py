"""Finds a line for seats that can never move, since those who have the seats wait for children that are in line."""

from typing import NamedTuple

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle.run_seats import Rule
from ripstop.journal.tables import RunRow
from ripstop.journal.tables.runs import IN_LINE, SEATED

# Locked by each run that could close a circle. Two that joined different lines at once would not see each other.
LANE = "runs below a seat"
_SEATED_ANCESTOR = """
    WITH RECURSIVE above (parent_id, seat_lane) AS (
        SELECT parent_id, seat_lane FROM ripstop_runs WHERE id = :id
        UNION ALL SELECT runs.parent_id, runs.seat_lane
        FROM above JOIN ripstop_runs AS runs ON id = ANY(ARRAY[above.parent_id]))
    SELECT 1 FROM above WHERE seat_lane IS NOT NULL LIMIT 1"""
_HOLDERS = f"SELECT id FROM ripstop_runs WHERE seat_lane = :lane AND {SEATED} ORDER BY depth DESC"
_WAITS_BELOW = f"""
    WITH RECURSIVE below (id, seat_lane, seat_rule, in_line_at) AS (
        SELECT id, seat_lane, seat_rule, in_line_at FROM ripstop_runs WHERE id = :id
        UNION ALL SELECT runs.id, runs.seat_lane, runs.seat_rule, runs.in_line_at
        FROM below JOIN ripstop_runs AS runs ON parent_id = ANY(ARRAY[below.id]) WHERE ended_at IS NULL)
    SELECT DISTINCT seat_lane, seat_rule FROM below WHERE {IN_LINE}"""


class _Jam(NamedTuple):
    """A lane in which enough holders have a descendant in some line to keep all its seats."""

    concurrency: int
    waits: list[dict[str, int]]  # for each such holder, the lanes of those lines with their limits

    def lasts(self, jams: "dict[str, _Jam]") -> bool:
        return sum(not jams.keys().isdisjoint(lanes) for lanes in self.waits) >= self.concurrency


def has_seated_ancestor(tx: Transaction, run: RunRow) -> bool:
    return run.parent_id is not None and tx.exists(_SEATED_ANCESTOR, id=run.parent_id)


def find(tx: Transaction, lane: str, concurrency: int) -> int:
    """How many holders keep the lane's line from ever moving. Zero if it can move."""
    jams, seen, to_see = dict[str, _Jam](), set[str](), {lane: concurrency}
    while to_see:
        name, limit = to_see.popitem()
        seen.add(name)
        if jam := _jam_in(tx, name, limit):
            jams[name] = jam
            to_see |= {other: limit for lanes in jam.waits for other, limit in lanes.items() if other not in seen}
    while len(lasting := {name: jam for name, jam in jams.items() if jam.lasts(jams)}) < len(jams):
        jams = lasting
    return len(jams[lane].waits) if lane in jams else 0


def _jam_in(tx: Transaction, lane: str, concurrency: int) -> _Jam | None:
    """It looks at the deepest holders first. They have the fewest descendants, and one that is free is often enough."""
    holders, waits = tx.column(str, _HOLDERS, lane=lane), []
    for seen, id in enumerate(holders, start=1):
        if below := tx.mapping(str, str, _WAITS_BELOW, id=id):
            waits.append({name: Rule.of(rule).concurrency for name, rule in below.items()})
        if len(waits) + len(holders) - seen < concurrency:
            return None
    return _Jam(concurrency, waits)
