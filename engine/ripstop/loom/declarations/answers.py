"""A script's schema as JSON Schema, and an answer as that schema takes it."""

from typing import Any

from ripstop.agents.output import Output
from ripstop.kernel.values import digits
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


def as_written(value: Any, schema: dict[str, Any]) -> Any:
    """An answer, with every digit that the model wrote."""
    return digits.replaced(as_declared(value, schema), lambda number: fraction(number.text))


def as_declared(value: Any, schema: dict[str, Any]) -> Any:
    """A number or a boolean passes where a string is wanted, and becomes one."""
    if isinstance(value, dict):
        return {name: as_declared(each, schema.get("properties", {}).get(name, {})) for name, each in value.items()}
    if isinstance(value, list):
        return [as_declared(each, schema.get("items", {})) for each in value]
    return digits.dumps(value) if schema.get("type") == "string" and isinstance(value, int | float) else value


class LenientOutput(Output):
    def check(self, plain: Any) -> None:
        super().check(as_declared(plain, self.schema or {}))
