"""Decides whether an advance must leave evidence, and keeps its claim while it lasts."""

import time
from collections.abc import Callable

from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import parking
from ripstop.journal.lifecycle.steps import SUSPECT_AFTER
from ripstop.journal.records import Position
from ripstop.journal.tables import RunRow
from ripstop.runtime.watchdog import Watch

PARKED_AFTER = 8  # crashes that other code may have caused. One in which it ran alone counts for them all
_SLOW = 0.05  # seconds in workflow code, after which an advance is claimed so that no other worker repeats it
_LOOK_EVERY = 1.0  # seconds, at most: a renewal is also how it hears that the run was terminated
_TIME_IF_UNWANTED = 1.0  # seconds. Not none, since a healthy advance should not be interrupted


def is_needed(head: RunRow) -> bool:
    """A crash in the replay of a run that is not due would leave no other trace."""
    return head.takes >= SUSPECT_AFTER or head.advance_crashes > 0 or head.due_at is None


class AdvanceClaim:
    """The advancing thread may `take` it and must `end` it. Meanwhile another thread calls `keep`."""

    def __init__(self, journal: Journal, new_holder: Callable[[], str]) -> None:
        self._journal, self._new_holder = journal, new_holder
        self._at: RunRow | Position | None = None
        self._holder, self._counted, self._asked_at, self._is_over = "", 1, 0.0, False
        self._crashes = 0  # before this claim
        self.is_held = self.is_refused = self._is_alone = False

    def take(self, head: RunRow, *, is_alone: bool = False) -> bool:
        """Two takes that came to nothing stand for one crash that left no evidence."""
        self._counted = max(head.advance_crashes, head.takes >= SUSPECT_AFTER) + 1
        self._crashes, self._is_alone = head.advance_crashes, is_alone
        self._ask(head)
        return self.is_held

    def admit_company(self) -> None:
        """From now on a crash may be another's doing."""
        self._is_alone = False
        self._renew(self._at)

    def keep(self, at: Position, watch: Watch | None) -> None:
        now, settings = time.monotonic(), self._journal.settings
        is_wanted = self.is_held or (watch is not None and now - watch.began >= _SLOW)
        if is_wanted and now - self._asked_at >= min(settings.lease / 4, _LOOK_EVERY):
            self._renew(self._at or at)
        if watch and watch.place is None:
            watch.timeout = min(settings.advance_timeout, _TIME_IF_UNWANTED if self.is_refused else float("inf"))

    def end(self) -> None:
        """Even if a renewal was refused: a run that was parked meanwhile still has the claim."""
        self._is_over = True
        if at := self._at:
            parking.release(self._journal, at.id, self._holder)
            self._at, self.is_held = None, False

    def give_back(self) -> None:
        """Its worker is stopping in good order."""
        self._is_over = True
        if at := self._at:
            parking.give_back(self._journal, at.id, self._holder, self._crashes)
            self._at, self.is_held = None, False

    def _renew(self, at: RunRow | Position | None) -> None:
        if at and not self._is_over:
            self._ask(at)
            if self._is_over:  # meanwhile
                self.give_back()

    def _ask(self, at: RunRow | Position) -> None:
        self._holder, self._asked_at = self._holder or self._new_holder(), time.monotonic()
        held = parking.claim(self._journal, at, self._holder, PARKED_AFTER if self._is_alone else self._counted)
        self._at, self.is_held, self.is_refused = at, held, not held
