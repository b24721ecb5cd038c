"""Reads YAML as nodes, so that a value stays as it was typed until its type is known, and an error has its line."""

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from ripstop.base.typed.schemas import alternatives_of
from ripstop.errors import suggestion

LARGEST_FILE = 5_000_000  # bytes
_LARGEST_EXPANDED = 20_000_000  # characters, with every alias written out
_NODE_SIZE = 20  # so a million values at most
_DEEPEST = 40
_TAG = "tag:yaml.org,2002:"
_CUT_SHORT = re.compile(r" +#\w")
_QUOTE = "If it is text, put it in quotes."


class Misread(Exception):
    """Something is wrong at a node, or at a line."""

    def __init__(self, at: Node | int, problem: str) -> None:
        super().__init__(problem)
        self.line = at if isinstance(at, int) else line_of(at)


def line_of(node: Node) -> int:
    return int(node.start_mark.line) + 1


def read(path: Path) -> Node | None:
    """None for an empty file. Raises Misread or OSError."""
    with path.open("rb") as file:
        if len(data := file.read(LARGEST_FILE + 1)) > LARGEST_FILE:
            raise Misread(1, "The file is larger than 5 MB. Split the dataset into folders.")
    try:
        root: Node | None = yaml.compose(data, yaml.SafeLoader)
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise Misread(line, f"This is not YAML text ({error.reason}). Save the file as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        mark, cause = error.problem_mark, ", ".join(filter(None, (error.context, error.problem)))
        advice = "Use no tabs or no-break spaces, and quote text that has `: ` or begins with a symbol."
        raise Misread(mark.line + 1 if mark else 1, f"This is not valid YAML: {cause}. {advice}") from None
    except RecursionError:
        raise Misread(1, f"Values nest more than {_DEEPEST} deep.") from None
    except (ValueError, OverflowError):
        raise Misread(1, "A text has an escape that is no character.") from None
    if root is not None:
        _measure(root, 0, {})
    return None if root is None or is_null(root) else root


def _measure(node: Node, depth: int, sizes: dict[tuple[int, int], int]) -> int:
    if depth > _DEEPEST:
        raise Misread(node, f"Values nest more than {_DEEPEST} deep, or an alias refers to itself.")
    if not node.tag.startswith(_TAG) or node.tag.startswith(f"{_TAG}python"):
        raise Misread(node, f"YAML takes {node.tag.replace(_TAG, '!!'):.80} for a tag. {_QUOTE}")
    if isinstance(node, ScalarNode):
        return _NODE_SIZE + len(node.value)
    if (place := (id(node), depth)) not in sizes:
        parts = node.value if isinstance(node, SequenceNode) else [part for pair in node.value for part in pair]
        sizes[place] = _NODE_SIZE + sum(_measure(part, depth + 1, sizes) for part in parts)
        if sizes[place] > _LARGEST_EXPANDED:
            raise Misread(node, "With its aliases written out, this is larger than 20 MB. Use fewer aliases.")
    return sizes[place]


def is_null(node: Node) -> bool:
    return bool(node.tag == f"{_TAG}null")


def text(node: Node, what: str) -> str:
    """A scalar as it was typed: `no`, `1.10` and `007` stay those characters."""
    if not isinstance(node, ScalarNode):
        found = "a list" if isinstance(node, SequenceNode) else "a map"
        raise Misread(node, f"{what} must be text, and YAML reads it as {found}. {_QUOTE}")
    end: Any = node.end_mark
    if node.style is None and node.value and _CUT_SHORT.match(end.buffer, end.pointer):
        problem = f"YAML ends {what} at its `#`. Put the text in quotes, or a space after a comment's `#`."
        raise Misread(node, problem)
    return str(node.value)


def items(node: Node) -> list[Node]:
    """One value may stand for a list of one."""
    return node.value if isinstance(node, SequenceNode) else [] if is_null(node) and not node.value else [node]


def entries(node: Node, what: str, known: Iterable[str] | None = None) -> dict[str, Node]:
    """A map's values by key. The keys in `known` may be written in any case, with or without `_`, `-` and spaces."""
    if not isinstance(node, MappingNode):
        raise Misread(node, f"{what} must be a map, written as `key: value` lines.")
    names = {_bare(name): name for name in known or ()}
    merged: dict[str, Node] = {}
    own: dict[str, Node] = {}
    for key, value in node.value:
        if key.tag == f"{_TAG}merge":
            for each in items(value):
                merged = entries(each, "What `<<` merges", known) | merged
            continue
        name = text(key, "A key")
        if names and _bare(name) not in names:
            raise Misread(key, f"There is no key {name!r:.80}. {suggestion(name[:80], names.values())}")
        if (name := names.get(_bare(name), name)) in own:
            raise Misread(key, f"The key {name:.80} is here and on line {line_of(own[name])}. Keep one.")
        own[name] = value
    return merged | own


def value(node: Node, schema: Any = None, root: dict[str, Any] | None = None) -> Any:
    """A JSON value. A scalar stays text where `schema` wants text, and wherever JSON would spell it differently."""
    root = root or schema or {}
    branches = alternatives_of(schema, root)
    if isinstance(node, SequenceNode):
        item = next((each["items"] for each in branches if "items" in each), None)
        return [value(each, item, root) for each in node.value]
    if isinstance(node, MappingNode):
        holder = next((each for each in branches if each.get("type") == "object"), {})
        fields, others = holder.get("properties", {}), holder.get("additionalProperties")
        return {name: value(each, fields.get(name, others), root) for name, each in entries(node, "This").items()}
    typed, kinds = text(node, "a value"), [each.get("type") for each in branches]
    if is_null(node) and ("null" in kinds or "string" not in kinds):
        return None
    if isinstance(node, ScalarNode) and node.style is None and "string" not in kinds:
        with suppress(ValueError):
            plain = json.loads(typed.lower())
            if json.dumps(plain) == typed.lower() and (not isinstance(plain, float) or math.isfinite(plain)):
                return plain
    return typed


def _bare(key: str) -> str:
    return re.sub(r"[-_ ]", "", key).lower()
