"""Keeps suspects apart within one process, so that its next crash is blamed on the right step or run.

A suspect's advance runs alone for a few seconds: other advances and new steps wait for it, and it first waits a while
for the steps that are running. Beside one that goes on, only a crash that comes at once is laid to the advance.
A suspect step may take hours, so it has only a head start. Workflow code that then runs beside it first gives it an
alibi in the journal.

These waits are rare, so they poll, and the usual case takes no lock.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import Protocol

from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import parking
from ripstop.journal.records import Claim
from ripstop.kernel.states import Alibi

_POLL = 0.01
_MOST_POLLS = 150  # for the advances and steps that are under way to end
_LONGEST_ALONE = 5.0  # seconds
_HEAD_START = 0.25  # seconds in which code that kills its worker at once has done so


class Turn(Protocol):
    @property
    def is_claimed(self) -> bool: ...


class Isolation:
    def __init__(self, journal: Journal, clock: Callable[[], float], has_steps: Callable[[], bool]) -> None:
        self._journal, self._clock, self._has_steps = journal, clock, has_steps
        self._time_alone: dict[Turn | None, float] = {}  # has one item at most
        self._advancing: set[Turn] = set()
        self._alone, self._one_step, self._writing = threading.Lock(), threading.Lock(), threading.Lock()
        self._closed_until = self._step_began = -math.inf
        self._suspect: Claim | None = None
        self._alibi: Alibi | None = None  # the suspect's, as the journal has it

    @property
    def is_closed(self) -> bool:
        return self._alone.locked() or self._clock() < self._closed_until

    def before_step(self, *, is_claimed: bool) -> None:
        """One that is handed over cannot wait, since nothing renews its lease yet."""
        while self.is_closed and not is_claimed:
            time.sleep(_POLL)
        self._step_began = self._clock()

    def enter(self, turn: Turn) -> None:
        self._advancing.add(turn)  # first, so that whoever closes meanwhile sees it
        while self.is_closed:
            self._advancing.discard(turn)
            time.sleep(_POLL)
            self._advancing.add(turn)

    def leave(self, turn: Turn) -> None:
        self._advancing.discard(turn)
        self.end_alone(turn)

    def begin_alone(self, turn: Turn | None = None) -> bool:
        """Clear the way for a suspect's turn. If that succeeds, `end_alone` or `leave` must follow."""
        if any(other.is_claimed for other in self._others(turn)) or not self._alone.acquire(blocking=False):
            return False
        for _ in range(_MOST_POLLS):
            if not (self._others(turn) or (turn and self._is_beside_steps())):
                break
            time.sleep(_POLL)
        if self._others(turn):
            self._alone.release()
            return False
        self._time_alone[turn] = _HEAD_START if self._is_beside_steps() else _LONGEST_ALONE
        return True

    def time_alone(self, turn: Turn) -> float:
        """The seconds after which its code must share the worker again."""
        return self._time_alone.get(turn, math.inf)

    def end_alone(self, turn: Turn | None = None) -> None:
        """Any thread may call it, and more than once."""
        if self._time_alone.pop(turn, None) is not None:
            self._alone.release()

    def begin_suspect_step(self) -> bool:
        """Clear the way for one. If that succeeds, `end_suspect_step` must follow."""
        if not self._one_step.acquire(blocking=False):
            return False
        if not self.begin_alone():
            self._one_step.release()
            return False
        self._closed_until = math.inf
        self.end_alone()
        return True

    def claimed_suspect_step(self, step: Claim) -> None:
        self._suspect = step
        self.update_alibi(force=True)  # an earlier attempt may have left one
        self._closed_until = self._clock() + _HEAD_START

    def end_suspect_step(self) -> None:
        self._suspect, self._closed_until = None, -math.inf
        self._one_step.release()

    def update_alibi(self, *, force: bool = False) -> None:
        """Called before workflow code runs, and now and then to take the alibi back."""
        if self._suspect is None:
            return
        while not self._writing.acquire(blocking=False):
            time.sleep(_POLL)
        try:
            claimed = [turn.is_claimed for turn in self._others(None)]
            alibi = Alibi.CLAIMED if any(claimed) else Alibi.ORDINARY if claimed else None
            if (step := self._suspect) and (force or alibi != self._alibi):
                parking.set_alibi(self._journal, step, alibi)
                self._alibi = alibi
        finally:
            self._writing.release()

    def _is_beside_steps(self) -> bool:
        """One that has only just begun may have no lease yet."""
        return self._has_steps() or self._clock() < self._step_began + _HEAD_START

    def _others(self, turn: Turn | None) -> list[Turn]:
        return [other for other in self._advancing.copy() if other is not turn]
