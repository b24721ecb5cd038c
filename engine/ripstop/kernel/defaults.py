"""Keeps the defaults that a run has drawn, such as an id or the time, so that no replay draws them again."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from ripstop.errors import InvalidValue
from ripstop.kernel import codec
from ripstop.kernel.records import DEFAULTS, Command, Kind
from ripstop.kernel.replay import Unmatched
from ripstop.kernel.shapes import Packed
from ripstop.kernel.values import drawn


class Carrier(Protocol):
    """A Shape or a Signature."""

    def with_draws(self, packed: Packed, value: Any, /) -> Packed: ...
    def unpack(self, packed: Packed, /, *, from_outside: bool = ...) -> Any: ...
    def drew(self, packed: Packed, value: Any, from_outside: bool, /) -> bool: ...
    def as_of_format_1(self, packed: Packed, /) -> Packed: ...


class Defaults:
    """A value that drew one, or passed validators, on its way in is kept whole, in a note under its source's key."""

    def __init__(self, unmatched: Unmatched, note: Callable[[Command], None], limit: int) -> None:
        self._unmatched, self._note, self._limit = unmatched, note, limit

    def unpack(self, key: str, carrier: Carrier, packed: Packed, *, from_outside: bool) -> Any:
        """There is a further note each time that a deploy gives the type another such field."""
        number = 1
        while text := self._unmatched.input(f"{key}/{DEFAULTS}#{number}"):
            self._keep(key, number, text)
            packed, from_outside, number = Packed.of(text), False, number + 1
        value = carrier.unpack(packed, from_outside=from_outside)
        if carrier.drew(packed, value, from_outside):
            self._keep(key, number, carrier.with_draws(packed, value).text(self._limit))
        return value

    def adopt(self, key: str, given: dict[str, Any], unpack: Callable[[Packed], Any]) -> None:
        """Objects that the workflow makes itself are kept by the first step that they are given to."""
        if text := self._unmatched.input(key):
            with suppress(InvalidValue):  # the code has changed, which replay will say
                drawn.adopt(given, unpack(Packed.of(text)))

    def _keep(self, key: str, number: int, text: str) -> None:
        # The digest parts two workers that drew at once, and its "=" has replay read the input.
        digest = f"{DEFAULTS}={codec.digest(text)}"
        self._note(Command(Kind.NOTE, DEFAULTS, text, digest, key=f"{key}/{DEFAULTS}#{number}"))
