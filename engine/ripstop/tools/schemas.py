"""JSON Schemas that come from outside: checking values against them, and cutting them down."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from ripstop.errors import InvalidValue

Schema = dict[str, Any]


def check_schema(schema: Schema) -> None:
    """Raise InvalidValue unless `schema` is a JSON Schema."""
    from jsonschema import SchemaError

    try:
        _validator_class(schema).check_schema(schema)
    except SchemaError as error:
        raise InvalidValue(f"it is not a valid JSON Schema ({error.message:.200})") from None


def validate(value: Any, schema: Schema) -> None:
    """Raise InvalidValue, naming the first few faults, unless `value` fits `schema`."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    validator = _lenient(_validator_class(schema))(schema, registry=Registry())  # an empty registry fetches no $ref
    try:
        faults = list(islice(validator.iter_errors(value), 5))
    except Unresolvable as error:
        raise InvalidValue(f"its schema refers to {error.ref!r:.200}, which is not part of it") from None
    if faults:
        places = (".".join(map(str, fault.absolute_path)) for fault in faults)
        described = (f"{place}: {fault.message:.300}" for place, fault in zip(places, faults, strict=True))
        raise InvalidValue("; ".join(each.removeprefix(": ") for each in described))


def without(schema: Schema, name: str) -> Schema:
    """An object's schema, less one property."""
    return schema | {
        "properties": {key: each for key, each in schema.get("properties", {}).items() if key != name},
        "required": [key for key in schema.get("required", []) if key != name],
    }


def only(schema: Schema, names: Collection[str]) -> Schema:
    """The schema of an object that has only some of the properties."""
    return {
        "type": "object",
        "properties": {key: each for key, each in schema.get("properties", {}).items() if key in names},
        "required": [key for key in schema.get("required", []) if key in names],
        "additionalProperties": False,
        **{key: schema[key] for key in ("$schema", "$defs", "definitions") if key in schema},
    }


def _validator_class(schema: Schema) -> Any:
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, default=Draft202012Validator)


@cache
def _lenient(strict: Any) -> Any:
    r"""A pattern that Python cannot read, such as one with \p{L}, is left for the schema's owner to check."""
    from jsonschema import validators

    def pattern(*given: Any) -> Iterator[Any]:
        with suppress(re.error):
            yield from strict.VALIDATORS["pattern"](*given)

    return validators.extend(strict, {"pattern": pattern})  # type: ignore[no-untyped-call]
