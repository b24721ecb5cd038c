"""Carries values of a declared type to JSON values and back, through pydantic."""

import json
import math
from typing import Any

from pydantic import ConfigDict, PydanticUserError, Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema, to_jsonable_python

from ripstop.errors import InvalidValue
from ripstop.kernel import codec

# Without "constants", pydantic would quietly turn NaN into null.
_CONFIG = ConfigDict(ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64")
_encode = json.JSONEncoder(ensure_ascii=False).encode


class StorableSchema(GenerateJsonSchema):
    """Leaves out a default or a bound that is infinite, which JSON cannot hold."""

    def sort(self, value: dict[str, Any], parent_key: str | None = None) -> dict[str, Any]:
        return dict(_finite(super().sort(value, parent_key)))


class SchemaForPerson(StorableSchema):
    """Marks Decimals, so that a client without the code can tell "12.50" from other text and check its bounds."""

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> dict[str, Any]:
        return super().decimal_schema(schema) | {"format": "decimal"}


class Shape:
    """One declared type. Every method raises InvalidValue, with a phrase to follow the value's name."""

    def __init__(self, annotation: Any) -> None:
        self.adapter: TypeAdapter[Any]
        try:
            self.adapter = TypeAdapter(annotation, config=_CONFIG)
        except PydanticUserError as error:
            if error.code != "type-adapter-config-unused":  # models and dataclasses bring their own config
                raise InvalidValue(f"pydantic cannot carry the type {annotation!r}") from None
            self.adapter = TypeAdapter(annotation)

    def check(self, value: Any) -> Any:
        """A Python value, validated and coerced to the type."""
        try:
            return self.adapter.validate_python(value)
        except ValidationError as error:
            raise InvalidValue(_explain(error)) from None

    def dump(self, value: Any) -> Any:
        """The JSON value of a checked Python value."""
        try:
            python = self.adapter.dump_python(value, by_alias=True, round_trip=True, warnings=False)
            try:
                plain = self.adapter.dump_python(value, mode="json", by_alias=True, round_trip=True, warnings=False)
            except UnicodeEncodeError:
                plain = _leaf_by_leaf(python)
            return _faithful(python, plain)
        except InvalidValue:
            raise
        except Exception as error:  # serializers are the user's code
            raise InvalidValue(f"it cannot be stored as JSON ({error})") from None

    def load(self, plain: Any) -> Any:
        """The Python value of a JSON value."""
        try:
            try:
                text = _encode(plain).encode()
            except UnicodeEncodeError:  # pydantic's JSON parser refuses lone surrogates
                return self.adapter.validate_python(plain, strict=False)
            return self.adapter.validate_json(text)
        except ValidationError as error:
            raise InvalidValue(_explain(error)) from None

    def schema(self, *, for_person: bool = False) -> dict[str, Any]:
        """The type's JSON Schema; one that allows anything if it has none."""
        try:
            return self.adapter.json_schema(schema_generator=SchemaForPerson if for_person else StorableSchema)
        except PydanticUserError:
            return {}


ANYTHING = Shape(Any)


def storable(value: Any, what: str, limit: int) -> Any:
    """Any value that pydantic can carry, as a JSON value of at most `limit` bytes. `what` names it in the error."""
    try:
        plain = ANYTHING.dump(value)
        codec.dumps_within(plain, limit)
    except InvalidValue as error:
        raise InvalidValue(f"{what} is refused: {error}.") from None
    return plain


def _finite(value: Any) -> Any:
    def is_finite(item: Any) -> bool:
        return not isinstance(item, float) or math.isfinite(item)

    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items() if is_finite(item)}
    return [_finite(item) for item in value if is_finite(item)] if isinstance(value, list) else value


def _explain(error: ValidationError) -> str:
    problems = [
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors(include_url=False, include_input=False)[:5]
    ]
    return "; ".join(problems)


def _leaf_by_leaf(python: Any) -> Any:
    if isinstance(python, dict):
        return {str(key): _leaf_by_leaf(item) for key, item in python.items()}
    if isinstance(python, list | tuple | set | frozenset):
        return [_leaf_by_leaf(item) for item in python]
    return to_jsonable_python(python, bytes_mode="base64")


def _faithful(python: Any, plain: Any) -> Any:
    """Mend what pydantic's JSON form loses: it masks secrets, garbles some keys and orders sets by hash seed."""
    if isinstance(python, SecretStr | SecretBytes | Secret):
        raise InvalidValue("secrets are never stored. Read it from the environment inside the step")
    if isinstance(python, set | frozenset) and isinstance(plain, list):
        return sorted(plain, key=json.dumps)
    if isinstance(python, dict) and isinstance(plain, dict) and len(python) == len(plain):
        return {
            (key if type(key) is str and "\ufffd" in plain_key else plain_key): _faithful(item, plain_item)
            for (key, item), (plain_key, plain_item) in zip(python.items(), plain.items(), strict=True)
        }
    if isinstance(python, list | tuple) and isinstance(plain, list) and len(python) == len(plain):
        return [_faithful(item, plain_item) for item, plain_item in zip(python, plain, strict=True)]
    return plain
