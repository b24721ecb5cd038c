"""The sweeper's work beyond steps and runs: schedules, retention, and watching for a key that this worker lacks."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from ripstop.errors import DatabaseUnavailable, MissingKey
from ripstop.journal import pruning
from ripstop.journal.db.transactions import Journal, query
from ripstop.journal.encryption import required_keys
from ripstop.journal.schedules import schedules, ticks
from ripstop.kernel.schedules import Schedule
from ripstop.redaction import redact

_TICKS_A_SWEEP = 100
_PRUNE_EVERY = 60.0
log = logging.getLogger("ripstop.worker")

check_keys = query(required_keys.require_every_key)


class Timekeeper:
    """Keeps the schedules of this worker's code in the journal, and fires the ticks that are due."""

    def __init__(self, journal: Journal, declared: Sequence[Schedule]) -> None:
        self._journal, self._declared, self._undeclared = journal, declared, list(declared)
        self._vouched_at = -math.inf

    def declare(self) -> None:
        while self._undeclared:
            schedules.declare(self._journal, self._undeclared[-1])
            self._undeclared.pop()

    def vouch(self, now: float) -> None:
        if abs(now - self._vouched_at) >= schedules.VOUCH_EVERY:
            self._vouched_at = now
            for schedule in self._declared:
                schedules.vouch(self._journal, schedule)

    def fire(self) -> int:
        fired = 0
        for row in ticks.due(self._journal, [schedule.name for schedule in self._declared], _TICKS_A_SWEEP):
            try:
                ticks.fire(self._journal, row.tenant, row.name)
            except DatabaseUnavailable:
                raise
            except Exception as error:  # one bad schedule must not hold up the others
                log.error("Could not fire schedule %r: %s", row.name, redact(repr(error)))
            else:
                fired += 1
        return fired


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


class Lockout:
    """A worker stands still from when the journal needs a key that it lacks, and says so once."""

    def __init__(self, journal: Journal) -> None:
        self.active = False
        self._journal = journal
        self._key_added: float | None = None

    def look(self, key_added: float | None) -> bool:
        if self.active or key_added != self._key_added:
            try:
                check_keys(self._journal)
            except MissingKey as error:
                if not self.active:
                    log.error("%s Until it is restarted with that key, this worker takes no work.", error)
                self.active = True
            else:
                self.active, self._key_added = False, key_added
        return self.active
