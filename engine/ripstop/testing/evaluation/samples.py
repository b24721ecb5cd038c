"""Invents a value that has the shape of a JSON Schema."""

import math
from typing import Any

from ripstop.base.typed.schemas import Schema, resolve_ref

_DEEPEST = 6  # from here on, only what the schema requires
_TOO_DEEP = 32
_LONGEST = 1000
_FORMATS = {
    "date": "2030-01-01",
    "date-time": "2030-01-01T00:00:00Z",
    "time": "00:00:00",
    "duration": "PT1S",
    "email": "someone@example.com",
    "uri": "https://example.com/",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "base64url": "",
    **dict.fromkeys(["uuid", "uuid4"], "00000000-0000-4000-8000-000000000000"),
}


def sample(schema: Schema, text: str, turn: int = 0) -> Any:
    """Strings are `text`. Each `turn` takes the next of an enum's choices, so that a loop on a verdict ends.

    It does not satisfy a `pattern`, so the caller still validates the value.
    """

    def invent(part: Any, depth: int) -> Any:
        if not isinstance(part, dict) or depth > _TOO_DEEP:
            return None
        if "$ref" in part:
            return invent(resolve_ref(part["$ref"], schema), depth + 1)
        if choices := [part["const"]] if "const" in part else part.get("enum"):
            return choices[turn % len(choices)]
        if branches := part.get("anyOf") or part.get("oneOf") or part.get("allOf"):
            ordered = sorted(branches, key=lambda each: (each == {"type": "null"}) != (depth > _DEEPEST))
            return invent(ordered[0], depth)
        kind = part.get("type", "object" if "properties" in part else None)
        match kind[0] if isinstance(kind, list) else kind:
            case "object":
                fields = part.get("properties", {})
                return {name: invent(fields.get(name), depth + 1) for name in _wanted(part, depth)}
            case "array" if "prefixItems" in part:
                return [invent(each, depth + 1) for each in part["prefixItems"]]
            case "array":
                count = min(max(part.get("minItems", 0), depth <= _DEEPEST), part.get("maxItems", _LONGEST), _LONGEST)
                return [invent(part.get("items", {}), depth + 1)] * count if count else []
            case "integer" | "number":
                return _number(part)
            case "boolean":
                return turn % 2 == 0
            case "null":
                return None
        padded = text.ljust(min(part.get("minLength", 0), _LONGEST), ".")
        return _FORMATS.get(part.get("format", ""), padded[: part.get("maxLength")])

    return invent(schema, 0)


def _wanted(schema: Schema, depth: int) -> list[str]:
    """The fields to invent. One with a default is left out."""
    fields = schema.get("properties", {}) if depth <= _DEEPEST else {}
    undefaulted = [name for name, field in fields.items() if isinstance(field, dict) and "default" not in field]
    return list(dict.fromkeys([*undefaulted, *schema.get("required", ())]))


def _number(schema: Schema) -> float:
    """The allowed number that is nearest to 1."""
    above, below = schema.get("exclusiveMinimum", -math.inf), schema.get("exclusiveMaximum", math.inf)
    bounds: Schema = {"minimum": above, "maximum": below} | schema
    lowest, highest = bounds["minimum"], bounds["maximum"]
    step = schema.get("multipleOf", 1)
    near = [bound // step * step + shift for bound in (lowest, highest) for shift in (0, step, -step)]
    fitting = (each for each in (step, *near) if lowest <= each <= highest and above < each < below)
    number: float = next(fitting, (lowest + highest) / 2)
    return int(number) if number == int(number) else number
