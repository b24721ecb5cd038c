"""How deep a value may nest, and how long a number may be. They are checked as it comes in, never as it is read back.

A number such as 1e999999999 is short to write. As an int, or in full, it takes hours and gigabytes.
"""

import dataclasses
import re
from collections import deque
from collections.abc import Callable, Iterable
from decimal import Decimal, InvalidOperation
from itertools import accumulate
from typing import Any

from pydantic import BaseModel

from ripstop.base.typed.schemas import Schema, alternatives_of, is_decimal, item_of, members_of
from ripstop.errors import InvalidValue

DEEPEST = 200  # of any value. Pydantic reads no deeper
DEEPEST_SENT = 100  # of the JSON that a person types, or sends over HTTP
MOST_DIGITS = 4300  # on each side of the point. Python prints no longer an int

_TOO_LARGE = 10**MOST_DIGITS
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_BRACKET = re.compile(r"[\[\]{}]")
_OPENS = re.compile(r"\s*+[\[{]")
_LONG_NUMBER = re.compile(r"[\s\d_.+-]++[eE][\s\d_+-]++|[\s\d_.+-]{4300,}+")
_HUGE_EXPONENT = re.compile(r"[eE][+-]?[\d_]{18}")
_SEQUENCES = (list, tuple, set, frozenset, deque)
_SMALL = {bool, float, type(None)}


class PastLimit(InvalidValue):
    """A value that is well formed, but too deep or too long. The messages here are phrases, to follow its name."""


def check_json(text: str, deepest: int) -> None:
    """Check the depth of JSON text before a parser recurses into it."""
    if text.count("[") + text.count("{") > deepest and _OPENS.match(text):
        brackets = _BRACKET.findall(_STRING.sub("", text))
        if any(depth > deepest for depth in accumulate(1 if each in "[{" else -1 for each in brackets)):
            raise too_deep(deepest)


def too_deep(deepest: int = DEEPEST, more: str = "") -> PastLimit:
    return PastLimit(f"it is nested past the limit of {deepest} levels{more}")


def checked_digits(text: str) -> str:
    """The text of a number, if it is within the limit."""
    if _is_too_long(text):
        raise _too_long(text)
    return text


def checked_int(text: str) -> int:
    """For a JSON parser."""
    return int(checked_digits(text))


def check_number(number: int | Decimal) -> None:
    if isinstance(number, int):
        if abs(number) >= _TOO_LARGE:
            raise _too_long("a whole number")
    elif not _fits(number):
        raise _too_long(str(number))


def check_value(value: Any, schema: Callable[[], Schema] = dict) -> None:
    """Check any Python value. Text counts as a number only where `schema` would make it one."""
    if _has_long_text(value, DEEPEST):
        _check_text(value, root := schema(), root)


def _has_long_text(value: Any, room: int) -> bool:
    """Whether it holds text that would be too long as a number. Raises for all else that is past a limit."""
    if isinstance(value, str):
        return _is_too_long(value)
    if isinstance(value, int | Decimal):
        check_number(value)
        return False
    if (parts := _parts(value)) is None:
        return False
    if not room:
        raise too_deep(more=", or holds itself")
    found = False
    for part in parts:
        if (cls := type(part)) is str:  # the usual kinds take no call
            found = found or (_LONG_NUMBER.fullmatch(part) is not None and _is_too_long(part))
        elif cls not in _SMALL and not (cls is int and part.bit_length() < 64):
            found |= _has_long_text(part, room - 1)
    return found


def _parts(value: Any) -> Iterable[Any] | None:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, _SEQUENCES):
        return value
    if isinstance(value, BaseModel):
        return [*map(vars(value).get, type(value).__pydantic_fields__), *(value.__pydantic_extra__ or {}).values()]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return None


def _check_text(value: Any, schema: Any, root: Schema) -> None:
    if not (branches := alternatives_of(schema, root)):
        return
    if isinstance(value, str):
        wants_number = any(is_decimal(each) or each.get("type") in ("integer", "number") for each in branches)
        if wants_number and not any(each.get("type") == "string" and not is_decimal(each) for each in branches):
            checked_digits(value)
    elif isinstance(value, dict):
        for _, item, part in members_of(value, branches):
            _check_text(item, part, root)
    elif isinstance(value, _SEQUENCES):
        for index, item in enumerate(value):
            _check_text(item, item_of(branches, index), root)


def _is_too_long(text: str) -> bool:
    try:
        return _LONG_NUMBER.fullmatch(text) is not None and not _fits(Decimal(text))
    except InvalidOperation:  # no number at all, or an exponent that not even a Decimal holds
        return _HUGE_EXPONENT.search(text) is not None


def _fits(number: Decimal) -> bool:
    if not number.is_finite():
        return True
    return number.adjusted() < MOST_DIGITS and int(number.as_tuple().exponent) >= -MOST_DIGITS


def _too_long(number: str) -> PastLimit:
    shown = number if len(number) <= 40 else f"{number[:37]}..."
    return PastLimit(f"{shown} is past the limit of {MOST_DIGITS:,} digits before or after the point")
