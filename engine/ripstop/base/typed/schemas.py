"""Finds out what a JSON Schema wants at each place of a value."""

import re
from copy import deepcopy
from typing import Any

Schema = dict[str, Any]

# Our own keywords, for what a type accepts and JSON Schema cannot express.
OWN_READER = "x-own-reader"  # a validator gets the value before the type does, and may read it in its own way
ALIASES = "x-aliases"  # for some of an object's properties, the paths at which each may be given
NEEDS_REVIEW = "x-needs-review"  # a result that fits may still be refused by its type, which only a worker has
CLASS = "x-class"  # the name of an object's class, if its title is another


def resolve_ref(reference: str, root: Any, missing: Any = None) -> Any:
    """The part of `root` that a `$ref` points to, or else `missing`. It never fetches another document."""
    from referencing import Registry, Resource  # slow to import
    from referencing.exceptions import Unresolvable

    if reference.partition("/")[0] != "#" or re.search(r"/-\d+(/|$)", reference):  # Python would count from the end
        return missing
    try:
        return Resource.opaque(root).pointer(reference[1:], Registry().resolver()).contents
    except (Unresolvable, TypeError, ValueError):  # the last two: a path into a scalar, or a name into a list
        return missing


def members_of(value: dict[str, Any], branches: list[Schema]) -> list[tuple[str, Any, Any]]:
    """Each member's name, value and schema. In a union of objects, the branch most like `value` is used."""

    def likeness(branch: Schema) -> tuple[bool, bool, int]:
        known = [(part, value[name]) for name, part in properties_of(branch).items() if name in value]
        return value.keys() >= set(branch.get("required", ())), all(_allows(*pair) for pair in known), len(known)

    objects = [branch for branch in branches if "properties" in branch or "additionalProperties" in branch]
    chosen = max(objects, key=likeness, default={})
    properties, others = properties_of(chosen), chosen.get("additionalProperties")
    return [(name, item, properties.get(name, others)) for name, item in value.items()]


def properties_of(branch: Schema) -> dict[str, Any]:
    """An object's properties, under their names and their aliases."""
    properties: dict[str, Any] = branch.get("properties", {})
    others: dict[str, Any] = {}
    for name, paths in branch.get(ALIASES, {}).items():
        for path in paths:
            within = others
            for key in path[:-1]:
                within = within.setdefault(str(key), {}).setdefault("properties", {})
            within[str(path[-1])] = deepcopy(properties[name])
    return others | properties if others else properties


def item_of(branches: list[Schema], index: int) -> Schema:
    """The schema of a list's or a tuple's item."""
    return {"anyOf": [(each.get("prefixItems", [])[index:] or [each.get("items")])[0] for each in branches]}


def alternatives_of(schema: Any, root: Schema) -> list[Schema]:
    """The plain schemas that `schema` offers, with unions and references resolved."""
    if not isinstance(schema, dict):
        return []
    if (reference := schema.get("$ref", "")).rpartition("/")[0] == "#/$defs":
        schema = resolve_ref(reference, root, {}) | _mark(schema)
    if isinstance(types := schema.get("type"), list):
        return [schema | {"type": each} for each in types]
    if is_decimal(schema) or not (alternatives := schema.get("anyOf") or schema.get("oneOf")):
        return [schema]
    return [branch | _mark(schema) for each in alternatives for branch in alternatives_of(each, root)]


def non_null_of(schema: Any, root: Schema) -> list[Schema]:
    return [each for each in alternatives_of(schema, root) if each.get("type") != "null"]


def is_nullable(schema: Any, root: Schema) -> bool:
    return any(each.get("type") == "null" for each in alternatives_of(schema, root))


def choices_of(branch: Schema) -> list[Any]:
    return [branch["const"]] if "const" in branch else list(branch.get("enum", ()))


def has_type(branch: Schema) -> bool:
    return "type" in branch or is_decimal(branch) or bool(choices_of(branch))


def has_own_reader(branches: list[Schema]) -> bool:
    return any(branch.get(OWN_READER) for branch in branches)


def is_decimal(schema: Schema) -> bool:
    return schema.get("format") == "decimal"


def _mark(schema: Schema) -> Schema:
    return {OWN_READER: True} if schema.get(OWN_READER) else {}


def _allows(schema: Any, value: Any) -> bool:
    """Whether the schema's `enum` or `const`, if it has one, allows `value`."""
    return not isinstance(schema, dict) or value in schema.get("enum", [schema.get("const", value)])
