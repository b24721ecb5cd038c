"""Compares what a workflow asks for now with what its journal recorded, and restores the defaults that it drew."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Protocol

from ripstop.errors import InvalidValue
from ripstop.kernel import codec
from ripstop.kernel.names import LONGEST_KEY, key_too_long
from ripstop.kernel.records import DEFAULTS, MARKERS, Command, Ending, Issued, Kind, error_line
from ripstop.kernel.shapes import Packed
from ripstop.kernel.values import drawn, fingerprints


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

    def __init__(self, action: str) -> None:
        super().__init__("", f"the workflow tries to {action}, which every replay would do again")


def not_asked_for(key: str, ending: Ending | None) -> Mismatch:
    """Says what the code does in place of asking for a stored step."""
    if ending is None:
        instead = "does not ask for it"
    else:
        instead = f"raises {error_line(ending.error):.300} before it" if ending.error else "returns before it"
    return Mismatch(key, f"the journal has {key}, the code now {instead}")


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
        self._steps.update((step.key, step) for step in steps if step.kind != Kind.SUPERSEDED)

    def admit(self, key: str, format: int) -> str:
        """Refuse a step's or a scope's key that is too long, unless the run has stored it or began with no limit."""
        is_long = len(key.encode()) > LONGEST_KEY
        if is_long and format > 1 and not any(it == key or it.startswith(f"{key}/") for it in self._steps):
            raise key_too_long(key)
        return key

    def match(self, command: Command) -> None:
        stored = self._steps.pop(command.key, None)
        if stored is None:
            instead = f"has {first}" if (first := self._first()) else "has no such step"
            raise Mismatch(command.key, f"the code now asks for {command.key}, the journal {instead}")
        if stored.kind != command.kind:
            raise Mismatch(command.key, f"the code now asks for a {command.kind}, the journal has a {stored.kind}")
        if not fingerprints.same(stored.digest, command.digest):
            raise Mismatch(command.key, "the code now passes other arguments", command.input)

    def expect_none(self, ending: Ending | None) -> None:
        if key := self._first():
            raise not_asked_for(key, ending)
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


class Carrier(Protocol):
    """What restores a value: a Shape or a Signature."""

    def with_draws(self, packed: Packed, value: Any, /) -> Packed: ...
    def unpack(self, packed: Packed, /, *, from_outside: bool = ...) -> Any: ...
    def drew(self, packed: Packed, value: Any, from_outside: bool, /) -> bool: ...
    def as_of_format_1(self, packed: Packed, /) -> Packed: ...


class Defaults:
    """Keeps the defaults that a run has drawn, such as an id or the time, so that no replay draws them again.

    An incoming value that drew a default or passed a validator is stored whole, in a note under its source's key.
    """

    def __init__(self, unmatched: Unmatched, note: Callable[[Command], None], limit: int) -> None:
        self._unmatched, self._note, self._limit = unmatched, note, limit

    def unpack(self, key: str, carrier: Carrier, packed: Packed, *, from_outside: bool) -> Any:
        """Restore a value. Each deploy that gives its type another drawn field adds a further note."""
        number = 1
        while text := self._unmatched.input(f"{key}/{DEFAULTS}#{number}"):
            self._keep(key, number, text)
            packed, from_outside, number = Packed.of(text), False, number + 1
        value = carrier.unpack(packed, from_outside=from_outside)
        if carrier.drew(packed, value, from_outside):
            self._keep(key, number, carrier.with_draws(packed, value).text(self._limit))
        return value

    def adopt(self, key: str, given: dict[str, Any], unpack: Callable[[Packed], Any]) -> None:
        """Give objects that the workflow made the defaults that they first drew, from the input of the step `key`."""
        if text := self._unmatched.input(key):
            with suppress(InvalidValue):  # the code has changed, which replay will say
                drawn.adopt(given, unpack(Packed.of(text)))

    def _keep(self, key: str, number: int, text: str) -> None:
        # The digest tells apart two workers that drew at once, and its "=" makes replay read the input.
        digest = f"{DEFAULTS}={codec.digest(text)}"
        self._note(Command(Kind.NOTE, DEFAULTS, text, digest, key=f"{key}/{DEFAULTS}#{number}"))
