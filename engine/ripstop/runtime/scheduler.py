"""Keeps the schedules of this worker's code in the journal, and fires the ticks that are due."""

import logging
import math
from collections.abc import Sequence

from ripstop.errors import DatabaseUnavailable
from ripstop.journal.db.transactions import Journal
from ripstop.journal.schedules import schedules, ticks
from ripstop.kernel.schedules import Schedule
from ripstop.redaction import redact

_TICKS_A_SWEEP = 100
log = logging.getLogger("ripstop.worker")


class Scheduler:
    def __init__(self, journal: Journal, declared: Sequence[Schedule]) -> None:
        self._journal, self._declared, self._undeclared = journal, declared, list(declared)
        self._renewed_at = -math.inf

    def declare(self) -> None:
        while self._undeclared:
            schedules.declare(self._journal, self._undeclared[-1])
            self._undeclared.pop()

    def renew(self, now: float) -> None:
        if abs(now - self._renewed_at) >= schedules.RENEW_EVERY:
            self._renewed_at = now
            for schedule in self._declared:
                schedules.renew(self._journal, schedule)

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
