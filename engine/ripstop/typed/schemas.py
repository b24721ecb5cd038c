"""Finds out what a JSON Schema wants at each place of a value."""

from typing import Any

Schema = dict[str, Any]


def members_of(value: dict[str, Any], branches: list[Schema]) -> list[tuple[str, Any, Any]]:
    """Each member's name, value and schema. Of a union of objects, the one that `value` is most like counts."""

    def likeness(branch: Schema) -> tuple[bool, bool, int]:
        known = [(part, value[name]) for name, part in branch.get("properties", {}).items() if name in value]
        return value.keys() >= set(branch.get("required", ())), all(_allows(*pair) for pair in known), len(known)

    objects = [branch for branch in branches if "properties" in branch or "additionalProperties" in branch]
    chosen = max(objects, key=likeness, default={})
    properties, others = chosen.get("properties", {}), chosen.get("additionalProperties")
    return [(name, item, properties.get(name, others)) for name, item in value.items()]


def item_of(branches: list[Schema], index: int) -> Schema:
    """The schema of a list's or a tuple's item."""
    return {"anyOf": [(each.get("prefixItems", [])[index:] or [each.get("items")])[0] for each in branches]}


def alternatives_of(schema: Any, root: Schema) -> list[Schema]:
    """The plain schemas that `schema` offers, with unions and references resolved."""
    if not isinstance(schema, dict):
        return []
    if (reference := schema.get("$ref", "")).startswith("#/$defs/"):
        schema = root.get("$defs", {}).get(reference.removeprefix("#/$defs/"), {})
    if isinstance(types := schema.get("type"), list):
        return [schema | {"type": each} for each in types]
    if is_decimal(schema) or not (alternatives := schema.get("anyOf") or schema.get("oneOf")):
        return [schema]
    return [branch for each in alternatives for branch in alternatives_of(each, root)]


def is_decimal(schema: Schema) -> bool:
    return schema.get("format") == "decimal"


def _allows(schema: Any, value: Any) -> bool:
    """By its listed choices alone."""
    return not isinstance(schema, dict) or value in schema.get("enum", [schema.get("const", value)])
