"""JSON, read so that a number meant for a Decimal never passes through a float."""

import json
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn

from ripstop.base.typed.schemas import alternatives_of, has_own_reader, is_decimal, item_of, members_of
from ripstop.errors import InvalidValue

_DEEPEST = 100


@dataclass(frozen=True, slots=True)
class Number:
    """A fraction, as it was written."""

    digits: str


def loads(text: str | bytes, what: str) -> Any:
    """A JSON value whose fractions are still as written. Pass it, or its parts, through `typed`."""
    try:
        return json.loads(text, parse_float=Number, parse_constant=_refuse, object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise InvalidValue(f"{what} is not JSON: {error}.") from None
    except RecursionError:
        raise InvalidValue(f"{what} is nested past the limit of {_DEEPEST} levels.") from None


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
    if depth > _DEEPEST:
        raise InvalidValue(f"The value is nested past the limit of {_DEEPEST} levels.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if members.setdefault(name, value) != value:
            raise ValueError(f"it gives two values for {name!r:.80}")
    return members


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON number")
