"""Carries streamed text from steps to those who listen to their runs. It keeps nothing, and any piece may be lost."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_MOST_UNREAD = 20_000  # pieces for one listener; past this the oldest are dropped
_LONGEST_SUBSCRIBING = 1.0


class Relay:
    """Relays within one process. It takes no lock, since the garbage collector may be what ends a listener."""

    def __init__(self) -> None:
        self._reserved: dict[str, deque[str]] = {}
        self._inboxes: dict[int, tuple[str, deque[str]]] = {}

    @contextmanager
    def listen(self, run: str) -> Iterator[deque[str]]:
        """The pieces arrive at the right end of the deque, from another thread."""
        if (inbox := self._reserved.pop(run, None)) is None:
            inbox = self._add_inbox(run)
        try:
            yield inbox
        finally:
            del self._inboxes[id(inbox)]

    def reserve(self, run: str) -> Callable[[], None]:
        """Collect pieces from now on for the next `listen`. Gives a function that cancels this if none has come."""
        self._cancel(run, self._reserved.get(run))
        inbox = self._reserved[run] = self._add_inbox(run)
        deadline = time.monotonic() + _LONGEST_SUBSCRIBING
        while not self.is_heard(run) and time.monotonic() < deadline:
            time.sleep(0.002)
        return lambda: self._cancel(run, inbox)

    def _cancel(self, run: str, inbox: deque[str] | None) -> None:
        if inbox is not None and self._reserved.get(run) is inbox and self._reserved.pop(run, None) is inbox:
            del self._inboxes[id(inbox)]

    def _add_inbox(self, run: str) -> deque[str]:
        inbox: deque[str] = deque(maxlen=_MOST_UNREAD)
        self._inboxes[id(inbox)] = run, inbox
        self._on_listener()
        return inbox

    def is_heard(self, run: str) -> bool:
        return run in self._runs()

    def send(self, run: str, piece: str) -> None:
        """Never blocks or raises."""
        self._deliver(run, piece)

    def flush(self) -> None:
        """Give what was sent a moment to leave, so that it arrives before the news that its step has ended."""

    def _on_listener(self) -> None:
        """Called when a listener is added, so `_runs` may have a new run."""

    def _runs(self) -> set[str]:
        return {run for run, _ in self._inboxes.copy().values()}

    def _deliver(self, run: str, piece: str) -> None:
        for heard, inbox in self._inboxes.copy().values():
            if heard == run:
                inbox.append(piece)
