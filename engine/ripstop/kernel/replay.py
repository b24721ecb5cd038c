"""Compares what a workflow asks for now with what its journal says it asked for then."""

from collections.abc import Iterable
from typing import Any

from ripstop.kernel import codec
from ripstop.kernel.records import MARKERS, Command, Issued
from ripstop.kernel.values import fingerprints


class Mismatch(Exception):
    """The code no longer matches the journal at step `key`. `input` is set if only the arguments differ."""

    def __init__(self, key: str, difference: str, input: str | None = None) -> None:
        super().__init__(f"{key}: {difference}")
        self.key, self.difference, self.input = key, difference, input

    def describe(self, recorded_input: str | None) -> str:
        if self.input is None or recorded_input is None:
            return self.difference
        return _argument_difference(codec.loads(self.input), codec.loads(recorded_input))


class DoesIO(Mismatch):
    """The code does I/O in the workflow itself, so the run cannot go on until that is moved into a step."""

    def __init__(self, deed: str) -> None:
        super().__init__("", f"the workflow tries to {deed}, which every replay would do again")


class Unmatched:
    """The stored steps that the workflow has not asked for yet."""

    def __init__(self) -> None:
        self._steps: dict[str, Issued] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._steps

    def __bool__(self) -> bool:
        return self._first() is not None

    def digest(self, key: str) -> str | None:
        return step.digest if (step := self._steps.get(key)) else None

    def input(self, key: str) -> str | None:
        return step.input if (step := self._steps.get(key)) else None

    def add(self, steps: Iterable[Issued]) -> None:
        self._steps.update((step.key, step) for step in steps)

    def match(self, command: Command) -> None:
        stored = self._steps.pop(command.key, None)
        if stored is None:
            instead = f"has {first}" if (first := self._first()) else "has no such step"
            raise Mismatch(command.key, f"the code now asks for {command.key}, the journal {instead}")
        if stored.kind != command.kind:
            raise Mismatch(command.key, f"the code now asks for a {command.kind}, the journal has a {stored.kind}")
        if not fingerprints.same(stored.digest, command.digest):
            raise Mismatch(command.key, "the code now passes other arguments", command.input)

    def expect_none(self, instead: str) -> None:
        """`instead` says what the code does in place of asking for a stored step."""
        if key := self._first():
            raise Mismatch(key, f"the journal has {key}, the code now {instead}")
        self._steps.clear()

    def _first(self) -> str | None:
        # A marker outlives the call that made it, such as ctx.patched().
        return next((step.key for step in self._steps.values() if step.kind not in MARKERS), None)


def _argument_difference(now: dict[str, Any], then: dict[str, Any]) -> str:
    changed = [name for name in now | then if name not in now or name not in then or now[name] != then[name]]
    if not changed:
        return "the code now spells out an argument that it left to the default, or the reverse"

    def show(arguments: dict[str, Any]) -> str:
        shown = [f"{name}={codec.preview(arguments[name])}" if name in arguments else f"no {name}" for name in changed]
        return ", ".join(shown[:5])

    return f"the code now passes {show(now)}, the journal has {show(then)}"
