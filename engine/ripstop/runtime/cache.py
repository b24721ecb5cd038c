"""Keeps executions between advances, or a long run would replay itself at every step."""

import threading
from collections import OrderedDict
from dataclasses import dataclass

from ripstop.journal.records import Position
from ripstop.kernel.execution import Execution

_CAPACITY = 1000


@dataclass(slots=True)
class Warm:
    """An execution, and where it stands against the journal."""

    execution: Execution
    position: Position


class Cache:
    """One thread at a time owns a run. Another that comes for it leaves word, and the owner goes round again."""

    def __init__(self, capacity: int = _CAPACITY) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._idle: OrderedDict[str, Warm] = OrderedDict()
        self._called_for: dict[str, bool] = {}  # by owned run

    def own(self, run: str) -> tuple[bool, Warm | None]:
        """Whether the run is now this thread's, and if so its execution, if there is one."""
        with self._lock:
            taken = self._called_for[run] = run in self._called_for
            return not taken, self._idle.pop(run, None)

    def release(self, run: str, warm: Warm | None) -> bool:
        """Give the run up. True if another thread came for it meanwhile."""
        evicted = None
        with self._lock:
            called_for = self._called_for.pop(run)
            if warm:
                self._idle[run] = warm
            if len(self._idle) > self._capacity:
                _, evicted = self._idle.popitem(last=False)
        if evicted:
            evicted.execution.close()
        return called_for

    def clear(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, OrderedDict()
        for warm in idle.values():
            warm.execution.close()
