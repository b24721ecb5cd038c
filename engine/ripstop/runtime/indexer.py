"""Keeps the search index in the background, with a small share of a busy worker's time."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from ripstop.errors import DatabaseUnavailable
from ripstop.journal.db.transactions import Journal
from ripstop.journal.search import indexing

_LOOK_EVERY = 2.0
_YOUNG = 10.0  # seconds for which an open run is left alone
_REST, _REST_IF_BUSY = 1, 50  # times as long as a batch took
_LONGEST_REST = 10.0


class Indexer:
    """It waits until a whole batch is due, since a search reads that many runs in a moment."""

    def __init__(self, journal: Journal, is_open: Callable[[], bool], is_busy: Callable[[], bool]) -> None:
        self._journal, self._is_open, self._is_busy = journal, is_open, is_busy
        self._batches: Iterator[int] | None = None

    def index(self) -> float:
        """Index one batch. Gives the seconds until the next."""
        if not self._is_open():
            return _LOOK_EVERY
        if self._batches is None:
            if indexing.is_behind_by(self._journal, indexing.BATCH):
                self._batches = indexing.batches(self._journal, _YOUNG)
            return _LOOK_EVERY
        began = time.monotonic()
        with suppress(DatabaseUnavailable):  # it ends the pass. The worker's other threads tell of an outage.
            if next(self._batches, None) is None:
                self._batches = None
        return min((time.monotonic() - began) * (_REST_IF_BUSY if self._is_busy() else _REST), _LONGEST_REST)
