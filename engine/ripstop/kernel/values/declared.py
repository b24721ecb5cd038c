"""What a declared type is made of, read from pydantic's core schema."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import permutations
from typing import Any
from uuid import UUID

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

SECRETS = (SecretStr, SecretBytes, Secret)
NO_SECRETS = "secrets are never stored. Read it from the environment inside the step"
# Factories that give the same default each time.
CONSTANT_FACTORIES = (list, dict, set, frozenset, tuple, str, bytes, int, float, bool, Decimal)
MOST_CACHED = 4096  # classes or fields, whose facts are asked for again with every object of a list
_NOT_SCHEMAS = ("metadata", "default", "expected", "members", "config", "json_schema_input_schema")
_BY_NAME = ("fields", "choices")  # as dicts, their keys are the user's names
_BARE = ("any", "none", "bool", "int", "float", "decimal", "str", "literal")

Schema = Mapping[str, Any]


@dataclass
class Declared:
    classes: set[type] = field(default_factory=set)  # models, dataclasses and enums
    alternatives: set[type] = field(default_factory=set)  # those of them that share a union with another
    twins: dict[type, list[type]] = field(default_factory=dict)  # alternatives that have the same fields
    draws: bool = False  # it has a default that may differ from one process or moment to the next
    varies: bool = False  # it draws, or validating the same JSON again may give something else
    has_any: bool = False
    has_code: bool = False  # validators or serializers
    has_aliases: bool = False
    has_decimal: bool = False
    has_text_choice: bool = False  # a union of str and something else
    is_bare: bool = False  # a scalar with no option or validator, which takes all that its JSON Schema does
    problem: str | None = None  # why some of its values cannot be stored

    def knows(self, cls: type) -> bool:
        return not self.classes.isdisjoint(cls.__mro__)


def read(schema: Schema) -> Declared:
    nodes, declared = list(_nodes(schema)), Declared()
    declared.is_bare = schema["type"] in _BARE and schema.keys() <= {"type", "expected"}
    by_ref = {node["ref"]: node for node in nodes if "ref" in node}
    for node in nodes:
        kind, cls = node.get("type"), node.get("cls")
        declared.problem = declared.problem or _problem(node)
        if isinstance(cls, type) and (issubclass(cls, BaseModel | Enum) or is_dataclass(cls)):
            declared.classes.add(cls)
        if kind in ("union", "tagged-union"):
            _read_union(declared, node, by_ref)
        declared.draws |= kind == "default" and draws(node.get("default"), node.get("default_factory"))
        declared.varies |= declared.draws or _is_users_code(node) or "now_op" in node or bool(node.get("post_init"))
        declared.has_any |= kind == "any" or _lacks_item_type(node)
        declared.has_code |= "function" in node or "serialization" in node or kind == "json"
        declared.has_aliases |= "serialization_alias" in node or "serialization_exclude" in node
        declared.has_decimal |= kind == "decimal"
    return declared


def draws(default: Any, factory: Any) -> bool:
    """Whether a default may differ between processes. A constant time or UUID was most likely made at import."""
    return factory not in CONSTANT_FACTORIES if factory else isinstance(default, date | UUID)


@lru_cache(maxsize=MOST_CACHED)
def field_names(cls: Any) -> tuple[str, ...]:
    return tuple(cls.model_fields if issubclass(cls, BaseModel) else (each.name for each in fields(cls)))


def _nodes(schema: Any) -> Iterator[Schema]:
    if isinstance(schema, list | tuple):
        for each in schema:
            yield from _nodes(each)
    elif isinstance(schema, dict):
        yield schema
        for name, part in schema.items():
            if name not in _NOT_SCHEMAS:
                yield from _nodes(list(part.values()) if name in _BY_NAME and isinstance(part, dict) else part)


def has_own_reader(node: Schema) -> bool:
    """Whether the user's code gets the value as it was given."""
    if node.get("type") in ("function-before", "function-wrap", "function-plain"):
        return _package_of(node) != "pydantic"
    return bool(node.get("custom_init") or node.get("missing"))


def _is_users_code(node: Schema) -> bool:
    return _package_of(node) not in (None, "pydantic", "collections", "builtins")


def _package_of(node: Schema) -> str | None:
    """The package of a node's validator, if the node is one."""
    function = node.get("function") if str(node.get("type")).startswith("function-") else None
    if not isinstance(function, dict):  # a serializer's is the function itself
        return None
    module = getattr(getattr(function["function"], "func", function["function"]), "__module__", None) or ""
    return module.partition(".")[0]


def _lacks_item_type(node: Schema) -> bool:
    return node.get("type") in ("list", "dict", "set") and not node.keys() & {"items_schema", "values_schema"}


def _problem(node: Schema) -> str | None:
    # Secret[T] has no class in its schema, so all secrets are known by their serializer.
    if getattr(node.get("function"), "__name__", "") in ("_serialize_secret", "_serialize_secret_field"):
        return NO_SECRETS
    if node.get("type") in ("callable", "is-subclass") and "serialization" not in node:
        return "a function or a class cannot be stored. Pass a name for it"
    inner = node["schema"] if node.get("type") == "model-field" else {}
    is_bare_class = inner.get("type") == "is-instance" and "serialization" not in inner
    if is_bare_class and not issubclass(inner["cls"], str | int | float | dict | list | tuple):
        return f"pydantic cannot write a {inner['cls'].__name__} as JSON. Give it a serializer and a validator"
    return None


def _read_union(declared: Declared, union: Schema, by_ref: dict[str, Schema]) -> None:
    choices = union["choices"].values() if isinstance(union["choices"], dict) else union["choices"]
    members = [_innermost(each[0] if isinstance(each, tuple) else each, by_ref) for each in choices]
    declared.has_text_choice |= any(each["type"] == "str" for each in members)
    classes = list(dict.fromkeys(each["cls"] for each in members if each["type"] in ("model", "dataclass")))
    for one, other in permutations(classes, 2):
        declared.alternatives.add(one)
        if union["type"] == "union" and set(field_names(one)) == set(field_names(other)):
            declared.twins.setdefault(one, []).append(other)


def _innermost(node: Schema, by_ref: dict[str, Schema]) -> Schema:
    """The schema behind any references and validators."""
    while node["type"] == "definition-ref" or (node["type"].startswith("function-") and "schema" in node):
        node = by_ref[node["schema_ref"]] if node["type"] == "definition-ref" else node["schema"]
    return node
