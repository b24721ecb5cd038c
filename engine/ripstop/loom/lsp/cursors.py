"""What belongs at a point of a script, by the parser's view of the text before it. The rest may be broken."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ripstop.loom.lsp.documents import Document, Point, end_of, point_of
from ripstop.loom.script import Script
from ripstop.loom.syntax.lexer import Token, TooMuch
from ripstop.loom.syntax.parser import outlook
from ripstop.loom.syntax.tree import DecisionNode, Declaration, Ladder, Measure, TopLevel, Workflow

Named = Declaration | Workflow | Measure | Ladder | DecisionNode

_QUOTED = ("STRING", "UNCLOSED", "CURLY")
_AFTER_KEYWORD = {"use": "tool", "call": "workflow", "decide": "decision", "run": "task"}
_OF_OPTION = {
    "agent": {
        "tools": "tool",
        "approve": "tool",
        "mcp_servers": "mcp",
        "knowledge": "knowledge",
        "routing": "routing",
        "persona": "persona",
        "prompt": "prompt",
    },
    "schedule": {"agent": "agent", "run": "workflow", "workflow": "workflow"},
    "decision": {"proposed": "agent", "by": "agent", "ladder": "ladder", "ceiling": "rung"},
}


def namespaces(script: Script) -> dict[str, Mapping[str, Named]]:
    return {
        "agent": script.agents,
        "tool": script.mcp_servers | script.tools,  # `use Server.tool(...)` reaches into a server
        "workflow": script.workflows,
        "decision": script.decisions,
        "ladder": script.ladders,
        "measure": script.measures,
        "mcp": script.mcp_servers,
        "routing": script.routings,
        "knowledge": script.knowledge,
        "persona": script.personas,
        "provider": script.providers,
        "schedule": script.schedules,
        "approval": script.approvals,
    }


@dataclass(frozen=True)
class Cursor:
    """`trail` and `expected` are those of the parser's `Outlook`, taken before `token`."""

    document: Document
    point: Point
    token: Token
    trail: tuple[str, ...]
    expected: frozenset[str]

    @property
    def quoted(self) -> bool:
        return self.token.type in _QUOTED

    @property
    def typed(self) -> str:
        """The token as far as the cursor."""
        return self.token.text[: self.document.offset(self.point) - self.document.offset(point_of(self.token))]

    @property
    def declaration(self) -> TopLevel | None:
        """The last one that begins before the cursor."""
        index = bisect_right(self.document.declarations, self.point, key=point_of)
        return self.document.declarations[index - 1] if index else None

    @cached_property
    def brackets(self) -> list[int]:
        """Where in the trail the open ones are."""
        opened: list[int] = []
        for index, word in enumerate(self.trail):
            if word in ("{", "[", "("):
                opened.append(index)
            elif word in ("}", "]", ")") and opened:
                opened.pop()
        return opened

    @property
    def within(self) -> str:
        """The keyword of the declaration whose brackets are open."""
        return self.trail[0] if self.brackets else ""

    def key_before(self, index: int) -> str:
        return next((word for word in reversed(self.trail[:index]) if word != ":"), "")

    @property
    def option(self) -> str | None:
        """The option whose value belongs here."""
        if self.brackets and self.trail[self.brackets[-1]] == "[":
            return self.key_before(self.brackets[-1])
        return self.key_before(len(self.trail)) if self.trail[-1:] == (":",) else None

    @property
    def callee(self) -> str | None:
        """The workflow whose parameter is named here."""
        if not self.brackets or self.trail[-1] not in ("(", ","):
            return None
        *_, keyword, name, bracket = ("", "", *self.trail[: self.brackets[-1] + 1])
        return name if bracket == "(" and keyword in ("call", ":") else None

    @property
    def wanted(self) -> str | None:
        """The kind of name that belongs here: a key of `namespaces`, variable, rung, task, import or prompt."""
        if self.trail[-1:] == ("import",):
            return "import"
        if self.trail[-1:] == ("approval",) and not self.brackets:
            return "tool"
        if self.within == "workflow" or (self.within == "decision" and self.quoted):
            return "variable" if self.quoted else self._in_workflow()
        if "NAME" not in self.expected:
            return None
        if self.within == "ladder":
            return "rung" if self.trail[-1] == "to" else "measure" if "not" in self.expected else None
        key = self.key_before(len(self.trail)) if self.within == "decision" else self.option
        if len(self.brackets) > 1 and self.trail[self.brackets[-1]] != "[":
            return None
        return None if "group" in self.trail else _OF_OPTION.get(self.within, {}).get(key or "")

    def _in_workflow(self) -> str | None:
        trail, bracket = self.trail, self.trail[self.brackets[-1]]
        if "NAME" not in self.expected or "expecting" in trail:
            return None
        if trail[-1] in _AFTER_KEYWORD:
            return _AFTER_KEYWORD[trail[-1]]
        if bracket == "(" and trail[-1] in ("(", ",") and trail[self.brackets[-1] - 1] not in ("alt", "until"):
            return None  # the name of an argument
        if bracket == "[" and trail[self.brackets[-1] - 1] in ("to", "->", "in"):
            return "agent"
        # The first arrow of a statement may stand for `to`. Before it is the payload, if that is a name.
        if trail[-1] == "to" or (trail[-1] == "->" and self._is_first_arrow()):
            return "agent"
        return "variable"

    def _is_first_arrow(self) -> bool:
        words = self.trail[self.brackets[-1] + 1 : -1]
        return words[:1] in (("delegate",), ("handoff",)) and not {"to", "->"} & set(words)


def cursor_at(document: Document, point: Point) -> Cursor | None:
    """None unless the point touches a word or quoted text."""
    tokens = document.tokens
    last = bisect_right(tokens, point, key=point_of) - 1
    for index in range(last, max(last - 2, -1), -1):
        token = tokens[index]
        if token.type in ("NAME", *_QUOTED) and point <= end_of(token):
            try:
                view = outlook(tokens, index)
            except TooMuch:
                return None
            return Cursor(document, point, token, view.trail, view.expected)
    return None
