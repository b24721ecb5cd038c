"""Checks a value against the JSON Schema that the journal holds, since a client has none of the code."""

from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Any
from uuid import UUID

from pydantic import AnyUrl

from ripstop.errors import InvalidValue
from ripstop.kernel.shapes import Shape
from ripstop.typed.schemas import is_decimal
from ripstop.typed.values import read_sent, with_decimals

_FORMATS = {"date-time": datetime, "date": date, "time": time, "duration": timedelta, "uuid": UUID, "uri": AnyUrl}


def fit(value: Any, schema: dict[str, Any], what: str) -> Any:
    """`value` if it fits. Text is read as the type that is wanted, with "1.200" exact, as a Decimal gives it.

    What a person typed goes through `typed.values.read` first.
    """
    from jsonschema import Draft202012Validator, FormatChecker, exceptions
    from referencing import Registry

    value = read_sent(value, schema, what)
    formats = FormatChecker(())
    for name, type in _FORMATS.items():
        formats.checks(name, raises=InvalidValue)(partial(_has_format, type))
    # An empty registry: a $ref must never make us fetch an address.
    validator = Draft202012Validator(_numeric(schema), registry=Registry(), format_checker=formats)
    # A Decimal is stored as exact text, but bounded as a number.
    if error := exceptions.best_match(validator.iter_errors(with_decimals(value, float))):
        where = ".".join(map(str, error.absolute_path))
        raise InvalidValue(f"{what} is refused: {where + ': ' if where else ''}{error.message:.300}.")
    return with_decimals(value, str)


def _has_format(type: Any, value: object) -> bool:
    """By pydantic's rules, since it is pydantic that will read the value."""
    if isinstance(value, str):
        Shape(type).admit(value)
    return True


def _numeric(schema: Any) -> Any:
    """The schema with each Decimal as a number alone; its text branch would let any text through."""
    if isinstance(schema, list):
        return [_numeric(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if is_decimal(schema):
        return schema["anyOf"][0]
    return {keyword: _numeric(part) for keyword, part in schema.items()}
