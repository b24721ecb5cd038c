"""A script's schema as JSON Schema, and an answer as that schema takes it."""

import json
from dataclasses import dataclass
from typing import Any

from ripstop.agents.output import Output
from ripstop.loom.numbers import fraction
from ripstop.loom.syntax.values import Schema


def json_schema(node: Schema) -> dict[str, Any]:
    match node.kind:
        case "enum":
            return {"type": "string", "enum": list(dict.fromkeys(choice.value for choice in node.choices))}
        case "list":
            return {"type": "array", "items": json_schema(node.item) if node.item else {}}
        case "object":
            fields = {field.name.text: json_schema(field.schema) for field in node.fields}
            return {"type": "object", "properties": fields, "required": list(fields)}
        case _:
            return {"type": node.kind}


@dataclass(frozen=True)
class _Fraction:
    digits: str


def as_written(text: str, schema: dict[str, Any]) -> Any:
    """An answer's JSON, with every digit that the model wrote."""
    return as_declared(json.loads(text, parse_float=_Fraction), schema)


def as_declared(value: Any, schema: dict[str, Any]) -> Any:
    """A number or a boolean passes where a string is wanted, and becomes one."""
    if isinstance(value, dict):
        return {name: as_declared(each, schema.get("properties", {}).get(name, {})) for name, each in value.items()}
    if isinstance(value, list):
        return [as_declared(each, schema.get("items", {})) for each in value]
    if isinstance(value, _Fraction):
        return value.digits if schema.get("type") == "string" else fraction(value.digits)
    return json.dumps(value) if schema.get("type") == "string" and isinstance(value, int | float) else value


class LenientOutput(Output):
    def check(self, plain: Any) -> None:
        super().check(as_declared(plain, self.schema or {}))
