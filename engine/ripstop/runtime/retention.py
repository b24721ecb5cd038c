"""Prunes old runs in the background, if the settings give a retention."""

import math
from collections import Counter
from collections.abc import Iterator

from ripstop.journal import pruning
from ripstop.journal.db.transactions import Journal

_PRUNE_EVERY = 60.0


class Retention:
    """Prunes one batch a sweep, so that timers and leases never wait behind it."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._began_at = journal, -math.inf
        self._batches: Iterator[Counter[str]] = iter(())

    def prune(self, now: float) -> None:
        if (age := self._journal.settings.retention) is None:
            return
        if next(self._batches, None) is None and now - self._began_at >= min(_PRUNE_EVERY, age):
            self._began_at, self._batches = now, pruning.batches(self._journal, age, None)
            next(self._batches)
