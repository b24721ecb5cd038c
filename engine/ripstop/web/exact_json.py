"""JSON from a person, read so that a number meant for a Decimal never passes through a float."""

import json
from dataclasses import dataclass
from typing import Any, NoReturn

from ripstop.client.fitting import _branches, _is_decimal
from ripstop.errors import InvalidValue

_DEEPEST = 100


@dataclass(frozen=True, slots=True)
class _Number:
    digits: str


def loads(text: str | bytes, what: str) -> Any:
    """A JSON value whose fractions are still as written. Pass it, or its parts, through `typed`."""
    try:
        return json.loads(text, parse_float=_Number, parse_constant=_refuse)
    except ValueError as error:
        raise InvalidValue(f"{what} is not JSON: {error}.") from None
    except RecursionError:
        raise InvalidValue(f"{what} is nested past the limit of {_DEEPEST} levels.") from None


def typed(value: Any, schema: Any, root: dict[str, Any] | None = None, depth: int = 0) -> Any:
    """`value` with each fraction as exact text where `schema` wants a Decimal, and as a float elsewhere."""
    if not isinstance(value, _Number | dict | list):
        return value
    if depth > _DEEPEST:
        raise InvalidValue(f"The value is nested past the limit of {_DEEPEST} levels.")
    root = root or schema or {}
    branches = alternatives(schema, root)
    if isinstance(value, _Number):
        return value.digits if any(map(_is_decimal, branches)) else float(value.digits)
    if isinstance(value, dict):
        return {name: typed(item, _member(branches, name), root, depth + 1) for name, item in value.items()}
    return [typed(item, _item(branches, index), root, depth + 1) for index, item in enumerate(value)]


def alternatives(schema: Any, root: dict[str, Any]) -> list[dict[str, Any]]:
    """The plain schemas that `schema` offers, with unions and references resolved."""
    return _branches(schema, root)


def _member(branches: list[dict[str, Any]], name: str) -> dict[str, Any]:
    return {"anyOf": [each.get("properties", {}).get(name, each.get("additionalProperties")) for each in branches]}


def _item(branches: list[dict[str, Any]], index: int) -> dict[str, Any]:
    return {"anyOf": [(each.get("prefixItems", [])[index:] or [each.get("items")])[0] for each in branches]}


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON number")
