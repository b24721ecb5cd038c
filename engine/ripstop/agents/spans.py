"""Names the steps of a conversation's rounds, so that a step can read just those, and in one query.

Steps are numbered for each name, so a run of rounds takes two numbers for each name, however long it is.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from ripstop.agents.records import Spans


class Rounds:
    """Follows a conversation's own steps, in workflow code. A round is a reply and the calls that it asked for."""

    def __init__(self, setup: str) -> None:
        self._scope = _scope_of(setup)
        self._last: dict[str, int] = {}  # the highest number of each name
        self._starts: deque[dict[str, int]] = deque()  # `_last` before each round that may be sent again

    def begin(self, reply: str, kept: int) -> None:
        """A round begins with the step `reply`. At most `kept` older rounds are sent with it."""
        self._starts.append(self._last.copy())
        while len(self._starts) > kept + 1:
            self._starts.popleft()
        self.add([reply])

    def add(self, keys: Iterable[str]) -> None:
        for key in keys:
            if _scope_of(key) == self._scope:
                name, _, number = key.removeprefix(self._scope).rpartition("#")
                self._last[name] = max(int(number), self._last.get(name, 0))

    def in_window(self) -> Spans:
        return self._since(self._starts[0] if self._starts else {})

    def whole(self) -> Spans:
        return self._since({})

    def _since(self, start: dict[str, int]) -> Spans:
        return {name: [first, last] for name, last in self._last.items() if (first := start.get(name, 0) + 1) <= last}


def keys_in(spans: Spans, setup: str) -> Iterator[str]:
    scope = _scope_of(setup)
    return (f"{scope}{name}#{number}" for name, (first, last) in spans.items() for number in range(first, last + 1))


def _scope_of(key: str) -> str:
    return key[: key.rfind("/") + 1]
