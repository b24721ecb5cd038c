"""Keeps executions between advances, or a long run would replay itself at every step.

When it is full it evicts at random. Runs often wake in rotation, and then the least recently used is the one that is
needed next, so a few runs too many would make every wake a replay.
"""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from ripstop.journal.records import Position
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import Issued, Proposal, Review, Settlement
from ripstop.kernel.states import RunStatus
from ripstop.runtime import watchdog

_CANDIDATES = 8  # for each eviction
_WAITING_ODDS = 16  # of evicting a run that waits, against one with a step in flight
_ALWAYS_FIT = 4  # runs of any size, or a few large ones would evict each other at every wake
# What a replay costs, in steps: to begin, and for each character of payload.
_COST_TO_BEGIN, _COST_OF_CHARACTER = 3, 1e-4
_TIME_TO_CLOSE = 10.0
log = logging.getLogger("ripstop.run")


@dataclass(slots=True)
class Warm:
    """An execution, and where it stands against the journal."""

    execution: Execution
    position: Position
    timeout: float  # for its code, between two settlements
    is_closed: bool = False

    def feed(self, applied: int, issued: Sequence[Issued], settlements: Sequence[Settlement]) -> None:
        """Raises Mismatch or Overrun."""
        watchdog.run(self.execution, self.timeout, lambda: self.execution.feed(applied, issued, settlements))

    def review(self, proposals: list[Proposal]) -> list[tuple[Proposal, Review]]:
        """It leaves out a step that another worker has asked for since this one caught up. Raises Overrun."""
        reviewed = []

        def ask_the_code() -> None:
            for proposal in proposals:
                if future := self.execution.open.get(proposal.key):
                    reviewed.append((proposal, future.review(proposal)))

        watchdog.run(self.execution, self.timeout, ask_the_code)
        return reviewed

    def close(self) -> None:
        """This runs the workflow's handlers and `finally` blocks, which may loop too."""
        self.is_closed = True
        try:
            watchdog.run(self.execution, min(self.timeout, _TIME_TO_CLOSE), self.execution.close)
        except watchdog.Overrun as place:
            log.warning("Run %s would not leave memory, and was interrupted (%s).", self.position.id, place)


@dataclass(slots=True)
class _Entry:
    run: str
    warm: Warm
    charge: int  # bytes
    since: int  # the count of evictions when it was last used
    index: int


class Cache:
    """One thread at a time owns a run. Another that comes for it leaves word, and the owner goes round again.

    `capacity` bounds the estimated bytes of the executions that no thread owns.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self.size = capacity, 0
        self._largest_charge = max(capacity // _ALWAYS_FIT, 1)
        self._lock = threading.Lock()
        self._idle: dict[str, _Entry] = {}
        self._entries: list[_Entry] = []  # the same, to draw from
        self._called_for: dict[str, bool] = {}  # by owned run
        self._evictions = 0
        self._random = Random(0)  # seeded, so that a simulation repeats

    def own(self, run: str) -> tuple[bool, Warm | None]:
        """Whether the run is now this thread's, and if so its execution, if there is one."""
        with self._lock:
            taken = self._called_for[run] = run in self._called_for
            entry = self._idle.get(run)
            return not taken, self._remove(entry) if entry else None

    def release(self, run: str, warm: Warm | None) -> bool:
        """Give the run up. True if another thread came for it meanwhile."""
        charge, evicted = min(warm.execution.size(), self._largest_charge) if warm else 0, []
        with self._lock:
            called_for = self._called_for.pop(run)
            if warm:
                entry = self._idle[run] = _Entry(run, warm, charge, self._evictions, len(self._entries))
                self._entries.append(entry)
                self.size += charge
            while self.size > self._capacity:
                evicted.append(self._evict())
        for each in evicted:
            each.close()
        return called_for

    def clear(self) -> None:
        with self._lock:
            evicted = [self._remove(entry) for entry in list(self._entries)]
        for each in evicted:
            each.close()

    def _remove(self, entry: _Entry) -> Warm:
        del self._idle[entry.run]
        if (last := self._entries.pop()) is not entry:
            self._entries[entry.index], last.index = last, entry.index
        self.size -= entry.charge
        return entry.warm

    def _evict(self) -> Warm:
        candidates = self._random.sample(self._entries, min(_CANDIDATES, len(self._entries)))
        (chosen,) = self._random.choices(candidates, [self._odds(each) for each in candidates])
        self._evictions += 1
        return self._remove(chosen)

    def _odds(self, entry: _Entry) -> float:
        """The bytes that evicting it frees for each step of replay, so a run that grows longer is evicted less often.

        They double each time that the cache turns over with the run unused, since it may have ended on another worker.
        """
        footprint, is_busy = entry.warm.execution.footprint, entry.warm.position.status == RunStatus.RUNNING
        cost = _COST_TO_BEGIN + footprint.steps + _COST_OF_CHARACTER * footprint.taken_in
        turnovers = min((self._evictions - entry.since) // len(self._entries), 64)
        return entry.charge / cost * (1 if is_busy else _WAITING_ODDS) * (1 << turnovers)
