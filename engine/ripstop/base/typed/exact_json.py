"""JSON, read so that a number meant for a Decimal never passes through a float."""

import json
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn

from ripstop.base.typed import limits
from ripstop.base.typed.schemas import alternatives_of, has_own_reader, is_decimal, item_of, members_of
from ripstop.errors import InvalidValue


@dataclass(frozen=True, slots=True)
class Number:
    """A fraction, as it was written."""

    digits: str


def loads(text: str | bytes, what: str) -> Any:
    """A JSON value whose fractions are still as written. Pass it, or its parts, through `typed`."""
    try:
        text = text if isinstance(text, str) else text.decode(json.detect_encoding(text), "surrogatepass")
        limits.check_json(text, limits.DEEPEST_SENT)
        return json.loads(
            text,
            parse_float=lambda digits: Number(limits.checked_digits(digits)),
            parse_int=limits.checked_int,
            parse_constant=_refuse,
            object_pairs_hook=_without_repeats,
        )
    except limits.PastLimit as error:
        raise limits.PastLimit(f"{what} is refused: {error}.") from None
    except ValueError as error:
        raise InvalidValue(f"{what} is not JSON: {error}.") from None


def typed(value: Any, schema: Any, root: dict[str, Any] | None = None, depth: int = 0) -> Any:
    """`value` with each fraction as exact text where `schema` wants a Decimal, and as a float elsewhere."""
    if not isinstance(value, Number | dict | list):
        return value
    check_depth(depth)
    root = root or schema or {}
    branches = alternatives_of(schema, root)
    if has_own_reader(branches):  # it may read text in another way than a number
        return untyped(value, depth)
    if isinstance(value, Number):
        return value.digits if any(map(is_decimal, branches)) else float(value.digits)
    if isinstance(value, dict):
        return {name: typed(item, part, root, depth + 1) for name, item, part in members_of(value, branches)}
    return [typed(item, item_of(branches, index), root, depth + 1) for index, item in enumerate(value)]


def untyped(value: Any, depth: int = 0) -> Any:
    """`value` where no schema is known: a fraction is a float, or exact text if a float would change it."""
    check_depth(depth)
    if isinstance(value, Number):
        number = float(value.digits)
        return number if math.isfinite(number) and Decimal(repr(number)) == Decimal(value.digits) else value.digits
    if isinstance(value, dict):
        return {name: untyped(item, depth + 1) for name, item in value.items()}
    return [untyped(item, depth + 1) for item in value] if isinstance(value, list) else value


def check_depth(depth: int) -> None:
    if depth > limits.DEEPEST_SENT:
        raise InvalidValue(f"The value is nested past the limit of {limits.DEEPEST_SENT} levels.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if members.setdefault(name, value) != value:
            raise ValueError(f"it gives two values for {name!r:.80}")
    return members


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON number")
