"""Reads an OpenAPI 3.0 or 3.1 document into operations, each with a JSON Schema that stands alone."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ripstop.base.typed.schemas import Schema, resolve_ref
from ripstop.errors import InvalidValue
from ripstop.tools.builtin.http import METHODS
from ripstop.tools.builtin.urls import check_header
from ripstop.tools.source import fingerprinted, wire_name

FORM = "application/x-www-form-urlencoded"
_MOST_NODES = 1_000_000  # YAML aliases let a small file stand for an endless one
_DEEPEST = 100
_ONE_SCHEMA = {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
_SCHEMA_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_SCHEMA_MAPS = {"properties", "patternProperties"}
_KEPT = re.compile(
    r"type|enum|const|default|description|format|pattern|required|multipleOf|uniqueItems|dependentRequired"
    r"|(exclusiveM|m)(in|ax)imum|(min|max)(Length|Items|Properties)"
)


class Parameter(NamedTuple):
    name: str
    place: str  # path, query, header or body
    style: str = ""
    explode: bool = True


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    method: str
    path: str
    description: str
    schema: Schema
    parameters: dict[str, Parameter]  # by argument
    media_type: str | None


def parse(content: bytes) -> dict[str, Any]:
    import yaml

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        """YAML as OpenAPI means it: a date is text, and so are NO and on."""

        def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
            """A key such as the status 200 becomes text, as in JSON, so that a `$ref` can name it."""
            made = super().construct_mapping(node, deep)
            return {str(key) if type(key) is int else key: value for key, value in made.items()}

    Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
    truths = {"true": True, "false": False}
    Loader.add_constructor("tag:yaml.org,2002:bool", lambda _, node: truths.get(node.value.lower(), node.value))
    try:
        if content.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
            document = json.loads(content)
        else:
            depth = 0
            for event in yaml.parse(content, Loader):  # first, since the C loader crashes on deep nesting
                depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
                if depth > _DEEPEST:
                    raise InvalidValue(f"it is nested more than {_DEEPEST} deep")
            document = yaml.load(content, Loader)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InvalidValue(f"it is neither JSON nor YAML: {' '.join(str(error).split())[:300]}") from None
    if not isinstance(document, dict) or not re.match(r"3\.[01](\.|$)", str(document.get("openapi"))):
        raise InvalidValue("it is not OpenAPI 3.0 or 3.1. Convert a Swagger 2 file first")
    _check_size(document)
    return document


def _check_size(document: Any) -> None:
    waiting, nodes = [document], 0
    while waiting:
        if isinstance(node := waiting.pop(), dict | list):
            if (nodes := nodes + len(node)) > _MOST_NODES:
                raise InvalidValue(f"it has more than {_MOST_NODES:,} values. Keep only the operations that you need")
            waiting += node.values() if isinstance(node, dict) else node


def server(document: dict[str, Any]) -> str:
    """The first server's URL, which may be relative."""
    first = (document.get("servers") or [{"url": "/"}])[0]
    return re.sub(r"\{(.*?)\}", lambda found: str(first["variables"][found[1]]["default"]), first["url"])


def operations(
    document: dict[str, Any], methods: Collection[str], only: Callable[[str], bool], hidden: Collection[tuple[str, str]]
) -> Iterator[Operation]:
    """Those that `only(name)` wants and that can be sent. `hidden` parameters are set by the tool itself."""
    items = {path: _follow(document, item) for path, item in (document.get("paths") or {}).items() if path[:1] == "/"}
    names = {
        (method, path): wire_name(str(described.get("operationId") or re.sub(r"\W+", "_", method + path).strip("_")))
        for path, item in items.items()
        for method, described in item.items()
        if method in METHODS
    }
    uses = Counter(names.values())
    for (method, path), name in names.items():
        # No operation keeps a shared name, or a rule for it could pass to another as the document changes.
        own = name if uses[name] == 1 else fingerprinted(name, f"{method} {path}")
        wanted = method in methods and only(own)
        if wanted and (operation := _operation(document, own, method, path, items[path], hidden)):
            yield operation


def _operation(
    document: dict[str, Any], name: str, method: str, path: str, item: Any, hidden: Collection[tuple[str, str]]
) -> Operation | None:
    described, converter = item[method], _Converter(document)
    listed = (_follow(document, each) for owner in (item, described) for each in owner.get("parameters") or ())
    declared = {("path", each): {"name": each} for each in re.findall(r"\{(.*?)\}", path)}
    declared |= {(each["in"], str(each["name"])): each for each in listed}
    properties: Schema = {}
    parameters, required = {}, []
    for (place, wire), each in declared.items():
        if not _is_offered(place, wire, hidden):
            continue
        argument = f"{wire}_{place}" if wire in parameters or wire == "body" else wire
        style = "json" if "content" in each else each.get("style", "form" if place == "query" else "simple")
        parameters[argument] = Parameter(wire, place, style, each.get("explode", style in ("form", "deepObject")))
        holder = next(iter(each["content"].values())) if "content" in each else each
        properties[argument] = converter.described(holder.get("schema", {}), each.get("description"))
        required += [argument] if each.get("required") or place == "path" else []
    body = _follow(document, described.get("requestBody") or {}) if method not in ("get", "head") else {}
    kinds = body.get("content") or {}
    if list(kinds) == ["*/*"]:  # as Spring's generators write JSON
        kinds = {"application/json": kinds["*/*"]}
    media_type = next((kind for wanted in ("json", FORM, "text/plain") for kind in kinds if wanted in kind), None)
    if media_type:
        parameters["body"] = Parameter("body", "body")
        properties["body"] = converter.described((kinds[media_type] or {}).get("schema", {}), body.get("description"))
        required += ["body"] if body.get("required") else []
    elif kinds:
        return None  # such as an upload
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    about = " ".join(str(described[key]).strip() for key in ("summary", "description") if described.get(key))
    about = about[:1000] or f"{method.upper()} {path}"
    return Operation(name, method.upper(), path, about, schema | converter.definitions(), parameters, media_type)


def _is_offered(place: str, name: str, hidden: Collection[tuple[str, str]]) -> bool:
    if place == "header":
        try:
            check_header(name)
        except InvalidValue:
            return False
        name = name.lower()
        return name not in ("accept", "content-type", "authorization", "cookie") and (place, name) not in hidden
    return place in ("path", "query") and (place, name) not in hidden


def _follow(document: Any, node: Any) -> Any:
    for _ in range(_DEEPEST):
        if not isinstance(node, dict) or "$ref" not in node:
            return node
        if not (reference := node["$ref"]).startswith("#/"):
            raise InvalidValue(f"it refers to {reference!r:.200}, outside itself. Bundle it into one file")
        if (node := resolve_ref(reference, document, missing=...)) is ...:
            raise InvalidValue(f"it refers to {reference!r:.200}, which is not in it")
    raise InvalidValue(f"{reference!r:.200} refers only to itself")


class _Converter:
    """Turns references into ones to `$defs`, which holds each schema once, so a cycle is no trouble."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._names: dict[str, str] = {}
        self._waiting: list[str] = []

    def described(self, schema: Any, description: str | None) -> Schema:
        converted = self._convert(_follow(self._document, schema))
        return (converted if isinstance(converted, dict) else {}) | (
            {"description": description} if description else {}
        )

    def definitions(self) -> Schema:
        found = {}
        while self._waiting:
            reference = self._waiting.pop()
            found[self._names[reference]] = self._convert(_follow(self._document, {"$ref": reference}))
        return {"$defs": found} if found else {}

    def _convert(self, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        made: Schema = {}
        for key, value in schema.items():
            if key == "$ref":
                if value not in self._names:
                    self._names[value] = f"{wire_name(value.rpartition('/')[2])}_{len(self._names)}"
                    self._waiting.append(value)
                made[key] = f"#/$defs/{self._names[value]}"
            elif key in _ONE_SCHEMA:
                made[key] = self._convert(value)
            elif key in _SCHEMA_LISTS:  # branches that only a discriminator tells apart would all match oneOf
                made["anyOf" if key == "oneOf" and "anyOf" not in schema else key] = list(map(self._convert, value))
            elif key in _SCHEMA_MAPS:
                made[key] = {
                    str(name): self._convert(each) for name, each in value.items() if not self._is_output(each)
                }
            elif _KEPT.fullmatch(str(key)):
                made[key] = value
        if isinstance(required := made.pop("required", None), list):
            made["required"] = [
                name for name in required if not self._is_output(schema.get("properties", {}).get(str(name)))
            ]
        for bound in ("minimum", "maximum"):  # in 3.0, these are flags
            exclusive = f"exclusive{bound.title()}"
            if isinstance(made.get(exclusive), bool) and made.pop(exclusive) and bound in made:
                made[exclusive] = made.pop(bound)
        if schema.get("nullable") is True:
            return {"anyOf": [made, {"type": "null"}]}
        return made

    def _is_output(self, schema: Any) -> bool:
        return isinstance(schema := _follow(self._document, schema), dict) and schema.get("readOnly") is True
