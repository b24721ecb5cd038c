"""Shares a worker's slots in a backlog: among ranks by weighted fair queueing, and among a rank's lines in turn."""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sized
from typing import NamedTuple

from ripstop.journal.lifecycle.backlogs import Line
from ripstop.kernel.states import Priority

# A rank waits the product of two of these between its turns. No wait is endless, so all work makes progress.
_PRIORITY_WAIT: dict[str, int] = {Priority.HIGH: 1, Priority.NORMAL: 20, Priority.LOW: 400}
_UNDER_WAY, _UNSTARTED = 1, 4
_BEHIND = 100  # unstarted, and its tenant has work that is further along and no less urgent
_LONGEST_BEHIND = 5.0  # seconds for each line. Or runs that never end would all but keep new ones from starting
_STAGES = {"approved": 0, "going": 0, "child": 1, "delayed": 1, "new": 2}


class _Rank(NamedTuple):
    priority: int
    stage: int


class Turns:
    def __init__(self) -> None:
        self._waited: Counter[_Rank] = Counter()  # since its last turn, counted only while it has work
        self._since: dict[_Rank, float] = {}  # when it was first passed over after that turn
        self._places: dict[Line, int] = {}
        self._back = itertools.count()

    def share(self, lengths: Mapping[Line, int], room: int, now: float) -> Counter[Line]:
        """How much to take from each line, in the order of their first turns."""
        self._places = {line: self._places[line] if line in self._places else next(self._back) for line in lengths}
        ranked = _ranked(sorted(lengths, key=self._places.__getitem__))
        shares: Counter[Line] = Counter()
        for _ in range(min(room, sum(lengths.values()))):
            lines = ranked[rank := self._next_among(ranked, now)]
            shares[line := lines.popleft()] += 1
            self._places[line] = next(self._back)
            if shares[line] < lengths[line]:
                lines.append(line)
            elif not lines:
                del ranked[rank]
        return shares

    def _next_among(self, ranks: Mapping[_Rank, Sized], now: float) -> _Rank:
        left = {}
        for rank in sorted(ranks):
            is_late = now - self._since.setdefault(rank, now) >= _LONGEST_BEHIND / len(ranks[rank])
            left[rank] = rank.priority * (min(rank.stage, _UNSTARTED) if is_late else rank.stage) - self._waited[rank]
        first = min(left, key=left.__getitem__)
        self._waited.update(dict.fromkeys(left, max(left[first], 0)))
        del self._waited[first], self._since[first]
        return first


def _ranked(lines: list[Line]) -> dict[_Rank, deque[Line]]:
    standings = {line: (_PRIORITY_WAIT[line.backlog.priority], _STAGES[line.backlog.stage]) for line in lines}
    of_tenant = defaultdict(set)
    for line, standing in standings.items():
        of_tenant[line.tenant].add(standing)
    ranked: dict[_Rank, deque[Line]] = {}
    for line, (wait, stage) in standings.items():
        behind = any(other_wait <= wait and other_stage < stage for other_wait, other_stage in of_tenant[line.tenant])
        rank = _Rank(wait, _BEHIND if behind else _UNSTARTED if stage else _UNDER_WAY)
        ranked.setdefault(rank, deque()).append(line)
    return ranked
