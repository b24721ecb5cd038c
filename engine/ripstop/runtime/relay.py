"""Carries streamed text from steps to those who listen to their runs. It keeps nothing, and any piece may be lost."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

_MOST_UNREAD = 20_000  # pieces for one listener; past this the oldest are dropped


class Relay:
    """Within one process. It takes no lock, since the garbage collector may be what ends a listener.

    For the first `head_start` seconds of a run, whoever started it may still be about to listen.
    """

    def __init__(self, head_start: float = 0.0) -> None:
        self.head_start = head_start
        self._inboxes: dict[int, tuple[str, deque[str]]] = {}

    @contextmanager
    def listen(self, run: str) -> Iterator[deque[str]]:
        """The pieces arrive at the right end of the deque, from another thread."""
        inbox: deque[str] = deque(maxlen=_MOST_UNREAD)
        self._inboxes[id(inbox)] = run, inbox
        try:
            self._on_listener()
            yield inbox
        finally:
            del self._inboxes[id(inbox)]

    def is_heard(self, run: str) -> bool:
        return run in self._runs()

    def send(self, run: str, piece: str) -> None:
        """Never blocks or raises."""
        self._deliver(run, piece)

    def settle(self) -> None:
        """Give what was sent a moment to leave, so that it arrives before the news that its step has ended."""

    def _on_listener(self) -> None:
        """There may be a new run among `_runs`."""

    def _runs(self) -> set[str]:
        return {run for run, _ in self._inboxes.copy().values()}

    def _deliver(self, run: str, piece: str) -> None:
        for heard, inbox in self._inboxes.copy().values():
            if heard == run:
                inbox.append(piece)
