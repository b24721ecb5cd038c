"""Checks what a person gives against the JSON Schema that the journal holds, since a client has none of the code."""

import json
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any
from uuid import UUID

from pydantic import AnyUrl

from ripstop.errors import InvalidValue
from ripstop.kernel.shapes import Shape

_FORMATS = {"date-time": datetime, "date": date, "time": time, "duration": timedelta, "uuid": UUID, "uri": AnyUrl}
_MOST_DIGITS = 100  # on each side of the point: 1e999999 is short to type, and a megabyte to print
_WORDS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}


def fit(value: Any, schema: dict[str, Any], what: str) -> Any:
    """`value` if it fits. Text, as typed in a terminal or a form, is first read as the type that is wanted."""
    from jsonschema import Draft202012Validator, FormatChecker, exceptions
    from referencing import Registry

    value, to_check = _read(value, schema, schema)
    formats = FormatChecker(())
    for name, type in _FORMATS.items():
        formats.checks(name, raises=InvalidValue)(partial(_has_format, type))
    # An empty registry: a $ref must never make us fetch an address.
    validator = Draft202012Validator(_numeric(schema), registry=Registry(), format_checker=formats)
    if error := exceptions.best_match(validator.iter_errors(to_check)):
        where = ".".join(map(str, error.absolute_path))
        raise InvalidValue(f"{what} is refused: {where + ': ' if where else ''}{error.message:.300}.")
    return value


def _has_format(type: Any, value: object) -> bool:
    """By pydantic's rules, since it is pydantic that will read the value."""
    if isinstance(value, str):
        Shape(type).load(value)
    return True


def _read(value: Any, schema: Any, root: dict[str, Any]) -> tuple[Any, Any]:
    """The value to store and the value to check. They differ for a Decimal: exact text, but bounded as a number."""
    branches = alternatives_of(schema, root)
    if type(value) in (str, int, float) and any(_takes_as_it_is(branch, value) for branch in branches):
        return value, value
    types = {branch.get("type") for branch in branches if isinstance(branch.get("type"), str)}
    if type(value) in (str, int, float) and any(map(is_decimal, branches)):
        with suppress(InvalidOperation):
            if (number := Decimal(str(value))).is_finite():
                return str(_bounded(number)), float(number)
    elif isinstance(value, str):
        choices = [choice for branch in branches for choice in branch.get("enum", ()) if isinstance(choice, str)]
        if value not in choices and len(same := [c for c in choices if c.casefold() == value.strip().casefold()]) == 1:
            value = same[0]
        elif "boolean" in types and "string" not in types and value.strip().lower() in _WORDS:
            value = _WORDS[value.strip().lower()]
        elif types and "string" not in types:
            with suppress(ValueError, RecursionError):
                value = json.loads(value, parse_constant=str)
    if isinstance(value, dict):
        read = {name: _read(item, part, root) for name, item, part in members_of(value, branches)}
        return {name: pair[0] for name, pair in read.items()}, {name: pair[1] for name, pair in read.items()}
    if isinstance(value, list):
        pairs = [_read(item, item_of(branches, index), root) for index, item in enumerate(value)]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    return value, value


def _bounded(number: Decimal) -> Decimal:
    if number.adjusted() >= _MOST_DIGITS or int(number.as_tuple().exponent) < -_MOST_DIGITS:
        raise InvalidValue(
            f"The number {number!s:.40} is past the limit of {_MOST_DIGITS} digits before or after the point."
        )
    return number


def _takes_as_it_is(branch: dict[str, Any], value: str | float) -> bool:
    """So that in `str | Decimal` the postcode "00710" stays text, and keeps its zeros."""
    wanted = {str: "string", int: "integer", float: "number"}[type(value)]
    return branch.get("type") == wanted and "format" not in branch and _allows(branch, value)


def _allows(schema: Any, value: Any) -> bool:
    """By its listed choices alone."""
    return not isinstance(schema, dict) or value in schema.get("enum", [schema.get("const", value)])


def members_of(value: dict[str, Any], branches: list[dict[str, Any]]) -> list[tuple[str, Any, Any]]:
    """Each member's name, value and schema. Of a union of objects, the one that `value` is most like counts."""

    def likeness(branch: dict[str, Any]) -> tuple[bool, bool, int]:
        known = [(part, value[name]) for name, part in branch.get("properties", {}).items() if name in value]
        return value.keys() >= set(branch.get("required", ())), all(_allows(*pair) for pair in known), len(known)

    objects = [branch for branch in branches if "properties" in branch or "additionalProperties" in branch]
    chosen = max(objects, key=likeness, default={})
    properties, others = chosen.get("properties", {}), chosen.get("additionalProperties")
    return [(name, item, properties.get(name, others)) for name, item in value.items()]


def item_of(branches: list[dict[str, Any]], index: int) -> dict[str, Any]:
    """The schema of a list's or a tuple's item."""
    return {"anyOf": [(each.get("prefixItems", [])[index:] or [each.get("items")])[0] for each in branches]}


def alternatives_of(schema: Any, root: dict[str, Any]) -> list[dict[str, Any]]:
    """The plain schemas that `schema` offers, with unions and references resolved."""
    if not isinstance(schema, dict):
        return []
    if (reference := schema.get("$ref", "")).startswith("#/$defs/"):
        schema = root.get("$defs", {}).get(reference.removeprefix("#/$defs/"), {})
    if is_decimal(schema) or not (alternatives := schema.get("anyOf") or schema.get("oneOf")):
        return [schema]
    return [branch for each in alternatives for branch in alternatives_of(each, root)]


def is_decimal(schema: dict[str, Any]) -> bool:
    return schema.get("format") == "decimal"


def _numeric(schema: Any) -> Any:
    """The schema with each Decimal as a number alone; its text branch would let any text through."""
    if isinstance(schema, list):
        return [_numeric(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if is_decimal(schema):
        return schema["anyOf"][0]
    return {keyword: _numeric(part) for keyword, part in schema.items()}
