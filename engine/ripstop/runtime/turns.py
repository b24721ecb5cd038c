"""Shares a worker's slots among the lines of a backlog, by weighted fair queueing."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ripstop.journal.lifecycle.backlogs import Line
from ripstop.kernel.states import Priority

# How long a line waits between its turns. No wait is endless, so every line makes progress.
_PRIORITY_WAIT: dict[str, int] = {Priority.HIGH: 1, Priority.NORMAL: 20, Priority.LOW: 400}
_STAGES = {"approved": 0, "going": 0, "child": 1, "delayed": 1, "new": 2}
_BEHIND_ITS_OWN = 100  # times as long, if its tenant has work that is further along and no less urgent
_LONGEST_BEHIND = 5.0  # seconds. Or runs that never end would all but keep new ones from starting


class _Turn(NamedTuple):
    tick: int  # of a virtual clock, which goes to each turn as that is given
    at: float


class Turns:
    def __init__(self) -> None:
        self._tick = 0
        self._last: dict[Line, _Turn] = {}  # each line's last turn, or when it joined

    def share(self, lengths: Mapping[Line, int], room: int, now: float) -> Counter[Line]:
        """How much to take from each line, in the order of their first turns."""
        lines, behind = list(lengths), _behind_their_own(lengths)
        last = self._last = {line: self._last.get(line, _Turn(self._tick, now)) for line in lines}

        def next_turn(n: int) -> tuple[int, int]:
            tick, at = last[line := lines[n]]
            times = _BEHIND_ITS_OWN if line in behind and now - at < _LONGEST_BEHIND else 1
            return tick + times * _PRIORITY_WAIT[line.backlog.priority], n

        coming = sorted(map(next_turn, range(len(lines))))
        shares: Counter[Line] = Counter()
        while coming and room > 0:
            tick, n = heapq.heappop(coming)
            line, room = lines[n], room - 1
            self._tick = max(self._tick, tick)  # a line whose wait has shrunk gets no turns for the past
            last[line] = _Turn(self._tick, now)
            shares[line] += 1
            if shares[line] < lengths[line]:
                heapq.heappush(coming, next_turn(n))
        return shares


def _behind_their_own(lines: Iterable[Line]) -> set[Line]:
    ranks = {line: (_PRIORITY_WAIT[line.backlog.priority], _STAGES[line.backlog.stage]) for line in lines}
    of_tenant = defaultdict(set)
    for line, rank in ranks.items():
        of_tenant[line.tenant].add(rank)
    return {
        line
        for line, (wait, stage) in ranks.items()
        if any(other_wait <= wait and other_stage < stage for other_wait, other_stage in of_tenant[line.tenant])
    }
