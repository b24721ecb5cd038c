"""Keeps this worker's row in the roster, from which the overview lists workers."""

import threading
from collections.abc import Callable
from contextlib import suppress

from ripstop.errors import DatabaseUnavailable
from ripstop.journal import roster
from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle.backlogs import Served
from ripstop.runtime.dispatch import Pool

_LONGEST_FAREWELL = 1.0  # seconds. A stop must not wait for a database that is away.


class RollCall:
    def __init__(self, journal: Journal, name: str, served: Served, pool: Pool, is_open: Callable[[], bool]) -> None:
        # An idle worker's report must not count as a use of its encryption key, or no rotation could retire that.
        self._journal = journal.apart(own_connections=False)
        self._name, self._served, self._pool, self._is_open = name, served, pool, is_open
        self._lock, self._has_left = threading.Lock(), False

    def report(self) -> float:
        slots = self._pool.slots
        busy = slots - max(self._pool.free_slots(), 0)
        with self._lock, suppress(DatabaseUnavailable):  # the worker's other threads tell of an outage
            if not self._has_left:
                roster.report(self._journal, self._name, self._served, slots, busy, not self._is_open())
        return roster.REPORT_EVERY

    def leave(self) -> None:
        self._has_left = True
        thread = threading.Thread(target=self._leave, name="ripstop-farewell", daemon=True)
        thread.start()
        thread.join(_LONGEST_FAREWELL)

    def _leave(self) -> None:
        with self._lock, suppress(Exception):  # the row then goes silent
            roster.leave(self._journal, self._name)
