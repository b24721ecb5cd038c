"""Reads a value as the type that a JSON Schema wants. The result is plain JSON, which a validator has yet to check."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any

from ripstop.base.typed import exact_json, scalars, times
from ripstop.base.typed.exact_json import Number
from ripstop.base.typed.limits import PastLimit
from ripstop.base.typed.schemas import (
    Schema,
    alternatives_of,
    choices_of,
    has_own_reader,
    has_type,
    is_decimal,
    item_of,
    members_of,
)
from ripstop.errors import InvalidValue, suggestion

_TIMES = {"date-time": times.moment, "date": times.moment, "time": times.time_of_day, "duration": times.length}
_NUMBERS = {"decimal", "integer", "number"}
_JSON_KINDS: dict[type, set[str]] = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    Number: {"number"},
    list: {"array"},
    dict: {"object"},
}
WHOLE = "the value"
_NOT_SHOWN: Any = object()
_OR_QUOTE = " If it is text, put it in double quotes."


@dataclass(frozen=True)
class Typed:
    """What a person typed for a worker to read, and the JSON value that stands for it where no type is declared."""

    text: str
    plain: Any


@dataclass(frozen=True)
class Sealed:
    """A part of a value that is neither read nor checked on its way."""

    value: Any


def read(text: str, schema: Schema | None, what: str, root: Schema | None = None) -> Any:
    """One value from a person: text as it is, a list or an object as JSON, and the rest as people write it."""
    branches = alternatives_of(schema, root := root or schema or {})
    if any(map(_is_text, branches)):
        return text
    if not any(map(has_type, branches)):
        return read_untyped(text, what)
    is_json = text.lstrip().startswith('"') or (has_own_reader(branches) and _is_json_of(text, branches))
    return with_decimals(_Reader(root).value(exact_json.loads(text, what) if is_json else text, schema, what), str)


def read_either(text: str, schema: Schema | None, what: str) -> Any:
    """As `read`, for a person who may not know the type. A JSON string, list, object or null is tried as JSON."""
    branches = alternatives_of(schema, schema or {})
    if (_looks_like_json(text) or text == "null") and _is_json_of(text, branches):
        return read_json(text, schema, what)
    return read(text, schema, what)


def read_typed(typed: Typed, schema: Schema) -> Any:
    """Reads what a person typed, on the worker, which knows the type."""
    is_typed = any(map(has_type, alternatives_of(schema, schema)))
    return read_either(typed.text, schema, WHOLE) if is_typed else typed.plain


def read_json(text: str, schema: Schema | None, what: str, root: Schema | None = None, shown: Any = _NOT_SHOWN) -> Any:
    """JSON that a person typed. `shown` is what their form held: the parts that they left stay as they are."""
    return with_decimals(_Reader(root or schema or {}).value(exact_json.loads(text, what), schema, what, shown), str)


def read_result(text: str, schema: Schema | None) -> Any:
    """A step's result. It is JSON, in which a single value may go without quotes."""
    return (read_json if _looks_like_json(text) else read)(text, schema, "The result")


def read_untyped(text: str, what: str) -> Any:
    """JSON, or else the text as typed. What begins like an object must be one, and 2030.10 keeps its zero."""
    try:
        value = exact_json.loads(text, what)
    except InvalidValue as error:
        if text.lstrip().startswith(("{", "[") if isinstance(error, PastLimit) else "{"):
            raise
        return text
    scalars.refuse_two_amounts(text, what, _OR_QUOTE)
    if isinstance(value, Number) and repr(float(value.digits)) != value.digits:
        return text
    return _Reader({}).value(value, None, what)


def read_for_worker(text: str, what: str) -> Any:
    """A value whose type only the worker knows. It stays text, for the worker to read, unless it is clearly JSON."""
    if _looks_like_json(text) or text == "null":
        return read_untyped(text, what)
    if "," not in text:  # refused now, and not by a run that fails; with a comma it may well be a list of ids
        scalars.refuse_two_amounts(text, what, _OR_QUOTE)
    return text


def read_sent(value: Any, schema: Schema, what: str) -> Any:
    """What a program sent. Its numbers are exact, in text too. Amounts come back as Decimals: see `with_decimals`."""
    try:
        return _Reader(schema, exact=True).value(value, schema, WHOLE)
    except InvalidValue as error:
        raise InvalidValue(f"{what} is refused: {error}") from None


def with_decimals(value: Any, convert: Callable[[Decimal], Any]) -> Any:
    if isinstance(value, dict):
        return {name: with_decimals(item, convert) for name, item in value.items()}
    if isinstance(value, list):
        return [with_decimals(item, convert) for item in value]
    return convert(value) if isinstance(value, Decimal) else value


@dataclass(frozen=True)
class _Reader:
    root: Schema
    exact: bool = False
    as_typed: bool = False  # for a validator, which would convert again what was converted here

    def value(self, value: Any, schema: Any, what: str, shown: Any = _NOT_SHOWN, depth: int = 0) -> Any:
        exact_json.check_depth(depth)
        branches = alternatives_of(schema, self.root)
        if has_own_reader(branches) and not (self.exact or self.as_typed):
            whole = exact_json.loads(value, what) if depth == 0 and _opens_container(value, branches) else value
            return replace(self, as_typed=True).value(whole, schema, what, shown, depth)
        if _opens_container(value, branches) and not self.as_typed:
            value = exact_json.loads(value, what)
        if isinstance(value, dict):
            before = shown if isinstance(shown, dict) else {}
            return {
                name: self.value(item, part, _within(what, name), before.get(name, _NOT_SHOWN), depth + 1)
                for name, item, part in members_of(value, branches)
            }
        if isinstance(value, list):
            items = dict(enumerate(shown)) if isinstance(shown, list) else {}
            return [
                self.value(item, item_of(branches, n), _within(what, n), items.get(n, _NOT_SHOWN), depth + 1)
                for n, item in enumerate(value)
            ]
        if value is None or isinstance(value, bool | Sealed):
            return value
        if value == (Number(repr(shown)) if isinstance(shown, float) else shown):
            return shown
        if self.as_typed:
            return self._unchanged(value, branches, what)
        return self._text(value, branches, what) if isinstance(value, str) else self._number(value, branches, what)

    def _unchanged(self, value: str | Number | float, branches: list[Schema], what: str) -> Any:
        """Leaves the value to the user's validator, but refuses what pydantic would guess at if that passes it on."""
        kinds = {_kind(branch) for branch in branches}
        if not isinstance(value, str):
            self._number(value, branches, what)
        elif kinds & _NUMBERS and not any(map(_is_text, branches)):
            scalars.refuse_two_amounts(value, what)
        elif "duration" in kinds and re.fullmatch(r"[0-9:. +-]+", value):
            times.length(value, what)
        return exact_json.untyped(value)

    def _number(self, value: Number | float, branches: list[Schema], what: str) -> Any:
        kinds = {_kind(branch) for branch in branches}
        if not isinstance(value, Number) and ("number" in kinds or (type(value) is int and "integer" in kinds)):
            return value
        digits = value.digits if isinstance(value, Number) else repr(value)
        if kinds & {"decimal", "integer"}:
            return _as_wanted(digits, kinds, what, exact=self.exact)
        # Pasted JSON is full of floats such as 3.141. No program writes one as 3.140.
        if digits.endswith("0") and not self.exact:
            scalars.refuse_two_amounts(digits, what, "" if kinds else _OR_QUOTE)
        if "number" in kinds:
            return float(digits)
        if kinds & _TIMES.keys() and not self.exact:
            return self._text(digits, [each for each in branches if _kind(each) in _TIMES], what)
        return exact_json.untyped(value)

    def _text(self, text: str, branches: list[Schema], what: str) -> Any:
        if any(_is_text(branch) or not has_type(branch) or text in choices_of(branch) for branch in branches):
            return text
        kinds, word = {_kind(branch) for branch in branches}, text.strip().casefold()
        choices = [choice for branch in branches for choice in choices_of(branch) if isinstance(choice, str)]
        if len(alike := {choice for choice in choices if choice.casefold() == word}) == 1:
            return alike.pop()
        if "null" in kinds and word in ("null", "none"):  # not "", which an unset shell variable gives
            return None
        if kinds & _NUMBERS and not self.exact:  # no other branch may carry it on to the validator
            scalars.refuse_two_amounts(text, what)
        refusals = []
        for reader in self._readers(branches, kinds):
            try:
                return reader(text, what)
            except InvalidValue as refusal:
                refusals.append(refusal)
        if "string" in kinds:  # of a format that only the validator knows
            return text
        if choices:
            hint = suggestion(text[:80], choices)
            raise InvalidValue(f"{what} is {text!r:.80}, which is not one of its choices. {hint}")
        if refusals:
            raise refusals[0]
        return text

    def _readers(self, branches: list[Schema], kinds: set[str]) -> Iterator[Callable[[str, str], Any]]:
        if kinds & _NUMBERS:
            yield lambda text, what: _as_wanted(text, kinds, what, exact=self.exact)
        if "boolean" in kinds:
            yield scalars.boolean
        yield from (reader for kind, reader in _TIMES.items() if kind in kinds)
        if "uuid" in kinds:
            yield lambda text, _: text.strip()
        for branch in branches:
            if others := [choice for choice in choices_of(branch) if not isinstance(choice, str)]:
                yield partial(_one_of, others)


def _as_wanted(text: str, kinds: set[str], what: str, *, exact: bool) -> Decimal | float:
    number = scalars.number(text, what, exact=exact)
    has_fraction = int(number.as_tuple().exponent) < 0
    if "decimal" in kinds and (has_fraction or "integer" not in kinds):
        return number
    if "number" in kinds and has_fraction:
        return float(number)
    if number != int(number):
        raise InvalidValue(f"{what} is {text!r:.80}, which is not a whole number.")
    return int(number)


def _one_of(choices: list[Any], text: str, what: str) -> Any:
    """Reads one of a list of choices that names no type."""
    with suppress(InvalidValue):
        scalars.refuse_two_amounts(text, what)
        if (value := exact_json.untyped(exact_json.loads(text.lower(), what))) in choices:
            return value
    raise InvalidValue(f"{what} is {text!r:.80}, which is not one of {choices!s:.300}.")


def _kind(branch: Schema) -> str:
    """The branch's type, or its format where that says how to read it."""
    if is_decimal(branch) or branch.get("format") in (*_TIMES, "uuid"):
        return str(branch["format"])
    return "choice" if branch.get("type") == "string" and choices_of(branch) else str(branch.get("type"))


def _is_text(branch: Schema) -> bool:
    """Whether it takes plain text. In `str | Decimal`, the postcode "00710" then stays text and keeps its zeros."""
    return _kind(branch) == "string" and "format" not in branch


def _is_json_of(text: str, branches: list[Schema]) -> bool:
    """Whether it is a JSON string, or other JSON of a kind that is wanted."""
    try:
        value = exact_json.loads(text, WHOLE)
    except InvalidValue:
        return False
    return isinstance(value, str) or not _JSON_KINDS[type(value)].isdisjoint(map(_kind, branches))


def _opens_container(text: Any, branches: list[Schema]) -> bool:
    wanted = isinstance(text, str) and any(branch.get("type") in ("object", "array") for branch in branches)
    return wanted and text.lstrip().startswith(("{", "[")) and not any(map(_is_text, branches))


def _looks_like_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "[", '"'))


def _within(what: str, part: str | int) -> str:
    """The name of a part in a message, such as "order.total" or "The answer's total"."""
    if what == WHOLE:
        return f"{part!s:.80}"
    return f"{what}'s {part!s:.80}" if " " in what and "'s " not in what else f"{what}.{part!s:.80}"
