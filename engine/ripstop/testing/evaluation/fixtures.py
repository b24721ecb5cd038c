"""The results that `fixtures.yaml` gives to tools and steps, in place of calling them."""

import json
import re
from dataclasses import dataclass
from typing import Any

from yaml import Node

from ripstop.base.typed.schemas import alternatives_of
from ripstop.loom.anatomy import spelling
from ripstop.testing.evaluation import yaml_nodes as nodes
from ripstop.testing.evaluation.rehearsal import NO_FIXTURE
from ripstop.testing.evaluation.yaml_nodes import Misread

_LONGEST_QUERY = 10_000
_NO_MATCH = "No results."


@dataclass(frozen=True)
class _Entry:
    pattern: re.Pattern[str]
    snippets: list[str]
    result: Node | None  # read when the type of the step's result is known


class Fixtures:
    def __init__(self) -> None:
        self._entries: dict[str, list[_Entry]] = {}
        self.unused: dict[str, str] = {}  # the names that no step has had, as written

    def add(self, root: Node) -> None:
        """Raises Misread."""
        for tool, listed in nodes.entries(root, "The file").items():
            self._entries.setdefault(spelling(tool), []).extend(map(_entry, nodes.items(listed)))
            self.unused[spelling(tool)] = tool

    def find(self, step: str, arguments: dict[str, Any], schema: dict[str, Any]) -> Any:
        """The first entry that matches. A tool that has snippets and no match finds nothing, and is not called."""
        if (name := next((each for each in names_of(step) if each in self._entries), None)) is None:
            return NO_FIXTURE
        self.unused.pop(name, None)
        entries, query = self._entries[name], _query(arguments)[:_LONGEST_QUERY]
        entry = next((each for each in entries if each.pattern.search(query)), None)
        if entry and entry.result is not None:
            return nodes.value(entry.result, schema)
        if entry is None and any(each.result is not None for each in entries):
            return NO_FIXTURE
        snippets = entry.snippets if entry else []
        wants_list = any(each.get("type") == "array" for each in alternatives_of(schema, schema))
        return snippets if wants_list else "\n\n".join(snippets) or _NO_MATCH


def names_of(step: str) -> list[str]:
    """The spellings that stand for a step. `Shop.refund` is also `refund`."""
    return [spelling(step), spelling(step.partition(".")[2] or step)]


def _query(arguments: dict[str, Any]) -> str:
    values = [arguments["query"]] if "query" in arguments else arguments.values()
    return " ".join(each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in values)


def _entry(node: Node) -> _Entry:
    given = nodes.entries(node, "A fixture", ("match", "snippets", "result"))
    if ("snippets" in given) == ("result" in given):
        raise Misread(node, "A fixture needs either `snippets` or `result`.")
    written = nodes.text(given["match"], "match") if "match" in given else ""
    try:
        pattern = re.compile(written, re.IGNORECASE | re.DOTALL)
    except (re.error, RecursionError, OverflowError) as error:
        problem = f"match is not a regular expression: {error}. Put a backslash before a symbol that means itself."
        raise Misread(given["match"], problem) from None
    if "result" in given:
        nodes.value(given["result"])  # so that its faults show before anything is spent
        return _Entry(pattern, [], given["result"])
    return _Entry(pattern, [nodes.text(each, "A snippet") for each in nodes.items(given["snippets"])], None)
