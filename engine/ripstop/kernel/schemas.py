"""A declared type as a JSON Schema, for clients and models, which do not have the code."""

import math
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from ripstop.base.typed.schemas import ALIASES, CLASS, OWN_READER
from ripstop.kernel.values.classes import name_of, short
from ripstop.kernel.values.declared import has_own_reader


class StorableSchema(GenerateJsonSchema):
    """Leaves out a default or a bound that is infinite, which JSON cannot hold."""

    def sort(self, value: dict[str, Any], parent_key: str | None = None) -> dict[str, Any]:
        return dict(_finite(super().sort(value, parent_key)))


class SchemaForPerson(StorableSchema):
    """Marks what a client must know to read and check a value, and pydantic's own schema leaves out."""

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> dict[str, Any]:
        """Mark a Decimal, so that "12.50" can be told from other text."""
        return super().decimal_schema(schema) | {"format": "decimal"}

    def function_plain_schema(self, schema: core_schema.PlainValidatorFunctionSchema) -> dict[str, Any]:
        is_open = has_own_reader(schema) and "json_schema_input_schema" not in schema
        return {} if is_open else super().function_plain_schema(schema)

    def str_schema(self, schema: core_schema.StringSchema) -> dict[str, Any]:
        made = super().str_schema(schema)
        strips = schema.get("strip_whitespace", self._config.str_strip_whitespace)
        takes_numbers = schema.get("coerce_numbers_to_str", self._config.coerce_numbers_to_str)
        is_wider = takes_numbers or (strips and made.keys() & {"pattern", "maxLength"})
        return made | {OWN_READER: True} if is_wider else made

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        made = super().generate_inner(schema)
        target = self.definitions.get(self.json_to_defs_refs.get(made.get("$ref", "")), made)  # type: ignore[arg-type]
        if has_own_reader(schema):
            (target if "ref" in schema else made)[OWN_READER] = True
        if schema.get("type") in ("model", "dataclass") and target.get("title") != short(name_of(schema["cls"])):
            target[CLASS] = short(name_of(schema["cls"]))
        return made

    def _named_required_fields_schema(self, named_required_fields: Any) -> dict[str, Any]:
        made, aliases = super()._named_required_fields_schema(named_required_fields), {}
        by_name = self._config.validate_by_name or self._config.populate_by_name
        for name, _, field in named_required_fields:
            alias = field.get("validation_alias") or name
            paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
            paths = [*paths, [name]] if by_name and [name] not in paths else paths
            if (shown := self._get_alias_name(field, name)) in made["properties"] and paths != [[shown]]:
                aliases[shown] = paths
        return made | {ALIASES: aliases} if aliases else made


def _finite(value: Any) -> Any:
    def is_finite(item: Any) -> bool:
        return not isinstance(item, float) or math.isfinite(item)

    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items() if is_finite(item)}
    return [_finite(item) for item in value if is_finite(item)] if isinstance(value, list) else value
