"""Puts streamed text in its place among a run's events: after its attempt's start, and before its end."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from ripstop.client.info import Event
from ripstop.errors import MissingKey
from ripstop.journal.encryption.keyring import Keyring
from ripstop.journal.tables import StepRow
from ripstop.kernel.records import Kind
from ripstop.runtime.streaming import Piece

_Attempt = tuple[str, int]  # a step's key, and the attempt's number
_NUMBER_OF_ENDED_ATTEMPT = {"attempt": "attempt", "step_settled": "attempts"}


class StreamedText:
    """Makes `token` events. Each has the cursor of the event before it."""

    def __init__(self, inbox: deque[str], keyring: Keyring, cursor: str | None) -> None:
        self.cursor = cursor
        self._inbox, self._keyring = inbox, keyring
        self._pending: dict[_Attempt, list[Piece]] = {}
        self._due: set[_Attempt] = set()
        self._running: dict[_Attempt, StepRow] = {}
        self._streamers: set[_Attempt] = set()

    @property
    def are_likely(self) -> bool:
        return bool(self._streamers) or any(step.kind == Kind.MODEL for step in self._running.values())

    def before_reading(self) -> None:
        """Note the text that has arrived so far. The next reading will find its attempts, running or ended."""
        self._collect()
        self._due = set(self._pending)

    def among(self, events: Iterable[Event], running: Iterable[StepRow]) -> Iterator[Event]:
        """A reading's events, with the tokens. `running` are the steps that it found under way."""
        for event in events:
            if event.step and (number := _NUMBER_OF_ENDED_ATTEMPT.get(event.type)):
                self._collect()
                yield from self._release((event.step, event.data[number]), event.data["kind"], event.data["name"])
            self.cursor = event.cursor
            yield event
        self._running = {(step.key, step.attempt): step for step in running}
        self._streamers &= self._running.keys()
        for late in self._due - self._running.keys():
            self._pending.pop(late, None)

    def of_running_steps(self) -> list[Event]:
        self._collect()
        ready = {attempt: step for attempt in self._pending if (step := self._running.get(attempt))}
        self._streamers.update(ready)
        return [token for attempt, step in ready.items() for token in self._release(attempt, step.kind, step.name)]

    def _release(self, attempt: _Attempt, kind: str, name: str) -> Iterator[Event]:
        for piece in self._pending.pop(attempt, ()):
            data = {"kind": kind, "name": name, "attempt": piece.attempt, "offset": piece.offset, "text": piece.text}
            yield Event("token", datetime.now(UTC), piece.step, data, self.cursor or "")

    def _collect(self) -> None:
        """Take pieces from the inbox, but never keep more than the inbox's own size, however slow the reader is."""
        room = (self._inbox.maxlen or 0) - sum(map(len, self._pending.values()))
        for _ in range(min(len(self._inbox), room)):
            with suppress(MissingKey, ValueError, TypeError):
                piece = Piece.unseal(self._keyring, self._inbox.popleft())
                self._pending.setdefault((piece.step, piece.attempt), []).append(piece)
