"""Checks a value against the JSON Schema that the journal holds, since a client has none of the code."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache, partial
from itertools import islice
from typing import Any
from uuid import UUID

from pydantic import AnyUrl

from ripstop.base.typed import schemas
from ripstop.base.typed.exact_json import check_depth
from ripstop.base.typed.limits import check_value
from ripstop.base.typed.schemas import Schema
from ripstop.base.typed.values import Sealed, read_sent, with_decimals
from ripstop.client import refusals
from ripstop.errors import InvalidValue
from ripstop.kernel.shapes import Packed, Shape, Types, explain_refusal
from ripstop.kernel.values.classes import short
from ripstop.kernel.values.trees import MAPPINGS, SEQUENCES, Tree, tag_of

_TIMES = {"date-time": datetime, "date": date, "duration": timedelta}
_FORMATS = _TIMES | {"time": time, "uuid": UUID, "uri": AnyUrl}
_SCALARS = {"integer": int, "number": float, "decimal": Decimal, "boolean": bool}
_MOST_ERRORS = 20
_shape = cache(Shape)

# Given a part of a value, its tree and its schema's branches, it returns that part's replacement.
Change = Callable[[Any, Tree, list[Schema]], Any]


def fit(value: Any, schema: Schema, what: str, types: Types | None = None) -> Any:
    """A decision's value as it is stored, if it fits. Text is read as the type that is wanted, with "1.200" exact.

    What a validator will read, and an instance of the wanted class, stay as they were sent. What a person typed goes
    through `typed.values.read` first.
    """

    def read(given: Any) -> Any:
        return _each_part(partial(_coerced, _TIMES), read_sent(given, schema, what), schema)

    value = _each_part(_seal_instance, value, schema, _tree(types))
    _validate(read(value), schema, what)
    return _opened(read(_each_part(_seal_for_validator, value, schema)))


def check_signal(packed: Packed, schema: Schema, what: str) -> None:
    """Refuse what the worker would set aside. A signal is stored as sent, so that it means the same early or late."""

    def as_taken(part: Any, tree: Tree, branches: list[Schema]) -> Any:
        if tag_of(tree) == "object" or schemas.has_own_reader(branches):
            return Sealed(part)
        return _coerced(_SCALARS | _FORMATS, part, tree, branches)

    with explain_refusal(what):
        check_value(packed.plain, lambda: schema)
    _validate(_each_part(as_taken, packed.plain, schema, _tree(packed.types)), schema, what, ignored=["uniqueItems"])


def _tree(types: Types | None) -> Tree:
    if types and "of" in types:
        return {name: _tree(each) for name, each in types["of"].items()}
    return (types or {}).get("v")


def _each_part(change: Change, whole: Any, root: Schema, whole_tree: Tree = None) -> Any:
    def visit(value: Any, tree: Tree, schema: Any, depth: int) -> Any:
        check_depth(depth)
        value = change(value, tree, branches := schemas.alternatives_of(schema, root))
        if isinstance(value, dict):
            pairs = tag_of(tree) in MAPPINGS and zip(value, (item for _, item in tree["v"]), strict=False)
            trees = dict(pairs) if pairs else tree if isinstance(tree, dict) and not tag_of(tree) else {}
            members = schemas.members_of(value, branches)
            return {name: visit(item, trees.get(name), part, depth + 1) for name, item, part in members}
        if isinstance(value, list):
            items = dict(enumerate(tree["v"] if tag_of(tree) in SEQUENCES else tree if type(tree) is list else ()))
            return [visit(item, items.get(n), schemas.item_of(branches, n), depth + 1) for n, item in enumerate(value)]
        return value

    return visit(whole, whole_tree, root, 0)


def _seal_instance(value: Any, tree: Tree, branches: list[Schema]) -> Any:
    wanted = [each.get(schemas.CLASS, each.get("title")) for each in branches]
    return Sealed(value) if tag_of(tree) == "object" and short(tree["class"]) in wanted else value


def _seal_for_validator(value: Any, tree: Tree, branches: list[Schema]) -> Any:
    return Sealed(value) if schemas.has_own_reader(branches) else value


def _opened(value: Any) -> Any:
    if isinstance(value, Sealed):
        return _opened(value.value)
    if isinstance(value, dict):
        return {name: _opened(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_opened(item) for item in value]
    return str(value) if isinstance(value, Decimal) else value


def _coerced(kinds: dict[str, Any], value: Any, tree: Tree, branches: list[Schema]) -> Any:
    """What pydantic makes of a scalar that has none of the wanted JSON types, such as "5" or a Unix time."""
    own = {str: {"string"}, bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}}.get(type(value))
    if own is None or any(each.get("type") in own and "format" not in each for each in branches):
        return value
    for branch in branches:
        kind = kinds.get(str(branch.get("format", branch.get("type"))))
        if kind and not (isinstance(value, str) and branch.get("type") == "string"):
            with suppress(InvalidValue):
                return _shape(kind).dump(_shape(kind).admit(value), amounts=True)
    return value


def _validate(value: Any, schema: Schema, what: str, ignored: Collection[str] = ()) -> None:
    from jsonschema import FormatChecker
    from referencing import Registry

    formats = FormatChecker(())
    for name, type in _FORMATS.items():
        formats.checks(name, raises=InvalidValue)(partial(_has_format, type))
    # An empty registry: a $ref must never make us fetch an address.
    validator = _validator(tuple(ignored))(_standard(schema), registry=Registry(), format_checker=formats)
    # A Decimal is stored as exact text, but bounded as a number.
    if errors := list(islice(validator.iter_errors(with_decimals(value, float)), _MOST_ERRORS)):
        raise InvalidValue(refusals.explain(errors, value, schema, what))


@cache
def _validator(ignored: tuple[str, ...]) -> Any:
    from jsonschema import Draft202012Validator, ValidationError, validators

    def multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Iterator[ValidationError]:
        """In decimal, where 19.99 is a multiple of 0.01. Like pydantic, it overlooks a float's last digits."""
        if validator.is_type(value, "number") and (isinstance(value, int) or math.isfinite(value)):
            count = Fraction(str(value)) / Fraction(str(step))
            if abs(count - round(count)) > (0 if isinstance(value, int) else 1e-9):
                yield ValidationError(f"{value!r} is not a multiple of {step}")

    def apply(name: str, validator: Any, wanted: Any, value: Any, schema: Schema) -> Iterator[ValidationError]:
        if name not in ignored and not isinstance(value, Sealed):
            with suppress(re.error):  # pydantic's patterns are Rust's, which has more syntax
                yield from keywords[name](validator, wanted, value, schema) or ()

    keywords = {**Draft202012Validator.VALIDATORS, "multipleOf": multiple_of}
    extend: Any = validators.extend
    return extend(Draft202012Validator, {name: partial(apply, name) for name in keywords})


def _has_format(type: Any, value: object) -> bool:
    """By pydantic's rules, since it is pydantic that will read the value."""
    if isinstance(value, str):
        _shape(type).admit(value)
    return True


def _standard(schema: Any) -> Any:
    """The schema with its aliases spelled out, and each Decimal as a number: its text branch lets any text through."""
    if isinstance(schema, list):
        return [_standard(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if schemas.is_decimal(schema):
        return schema["anyOf"][0]
    if aliases := schema.get(schemas.ALIASES):
        required = schema.get("required", ())
        names = [[path[0] for path in paths] for name, paths in aliases.items() if name in required]
        schema = (
            schema
            | {
                "properties": schemas.properties_of(schema),
                "required": [name for name in required if name not in aliases],
                "allOf": [  # unlike anyOf, this has the error name what is missing
                    {"if": {"propertyNames": {"not": {"enum": each}}}, "then": {"required": each[:1]}} for each in names
                ],
            }
        )
    return {keyword: _standard(part) for keyword, part in schema.items()}
