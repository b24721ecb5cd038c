"""Makes a node of the tree for each rule of the grammar, as the parser finishes it."""

import re
from collections.abc import Iterable
from typing import Any

from ripstop.loom.syntax import tree, values
from ripstop.loom.syntax.clauses import Clause, gather, of_statement, seconds, whole_number
from ripstop.loom.syntax.lexer import MAX_DIGITS, Token, at
from ripstop.loom.syntax.unsupported import Skipped
from ripstop.loom.syntax.values import Name, Node, Number, Text

Parts = list[Any]  # the tokens and finished nodes of one rule

_ESCAPE = re.compile(r'\\(["\\nt])')
_ESCAPED = {"n": "\n", "t": "\t"}
_NUMBER = re.compile(r"([0-9.]+) *(.*)")
_FIELDS = {"proposed": "proposed_by", "group": "group_by", "keep": "keep_records"}


def _nodes(parts: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(part for part in parts if isinstance(part, Node))


def _as_name(key: Name | Text | Token) -> Name:
    return key if isinstance(key, Name) else Name(key.value if isinstance(key, Text) else key.text, **at(key))


def _plain(name: Name, near: Token) -> Name:
    if "." in name.text:
        near.source.report(name, "A name that is being defined cannot have a dot in it.")
    return name


def _binding(kind: Any, parts: Parts, *fields: Any) -> Any:
    """A statement that must say where its result goes."""
    keyword, clauses = parts[0], parts[-1]
    found = of_statement(keyword, clauses)
    if "destination" in found:
        return kind(*fields, **found, **at(keyword))
    if refused := next((clause for clause in clauses if isinstance(clause, Skipped)), None):
        return refused.node
    keyword.source.report(keyword, f"`{keyword.text}` needs `-> name`, the variable for its result.")
    return None


class Builder:
    """Each method is named after a rule or an alias in `grammar.lark`."""

    # Values

    def nodes(self, parts: Parts) -> tuple[Any, ...]:
        return _nodes(parts)

    def name(self, parts: Parts) -> Name:
        return Name(parts[0].text, **at(parts[0]))

    def text(self, parts: Parts) -> Text:
        written = parts[0].text[1:-1]
        return Text(_ESCAPE.sub(lambda match: _ESCAPED.get(match[1], match[1]), written), written, **at(parts[0]))

    def number(self, parts: Parts) -> Number:
        token = parts[-1]
        digits, unit = _NUMBER.findall(token.text.lower())[0]
        if len(digits.partition(".")[0]) > MAX_DIGITS:
            token.source.report(
                token, f"A number has at most {MAX_DIGITS} digits. Put a longer one in quotes.", "limit"
            )
            digits = "1"
        value = float(digits) if "." in digits else int(digits)
        if len(parts) == 2:
            value, digits = -value, f"-{digits}"
        return Number(value, unit[0] if len(unit) > 2 else unit, digits=digits, **at(parts[0]))

    def items(self, parts: Parts) -> Node:
        return values.Items(_nodes(parts), **at(parts[0]))

    def map(self, parts: Parts) -> Node:
        return values.Map(_nodes(parts), **at(parts[0]))

    def argument(self, parts: Parts) -> Node:
        return values.Argument(_as_name(parts[0]), parts[2], **at(parts[0]))

    def invocation(self, parts: Parts) -> Node:
        return values.Invocation(parts[0], parts[1], **at(parts[0]))

    def options(self, parts: Parts) -> Node:
        return values.Options(_nodes(parts), **at(parts[0]))

    def option(self, parts: Parts) -> Node:
        return values.Option(_as_name(parts[0]), *_nodes(parts[1:]), **at(parts[0]))

    def schema(self, parts: Parts) -> Node:
        first, inner = parts[0], _nodes(parts)
        if first.text == "{":
            return values.Schema("object", fields=inner, **at(first))
        if first.text == "list" and inner:
            return values.Schema("list", item=inner[0], **at(first))
        return values.Schema(first.text, inner, **at(first))

    def field(self, parts: Parts) -> Node:
        return values.Field(_as_name(parts[0]), parts[2], **at(parts[0]))

    def condition(self, parts: Parts) -> Node:
        operator = " ".join(part.text for part in parts[2:-1] if isinstance(part, Token))
        return values.Condition(parts[1], operator or None, *_nodes(parts[2:]), **at(parts[1]))

    def binary(self, parts: Parts) -> Node:
        return values.Operation(parts[1].text, (parts[0], parts[2]), **at(parts[0]))

    def unary(self, parts: Parts) -> Node:
        return values.Operation(parts[0].text, (parts[1],), **at(parts[0]))

    def path(self, parts: Parts) -> Any:
        token, column = parts[-1], parts[-1].column
        owner = parts[0] if len(parts) > 1 else None
        for word in token.text.split("."):
            name = Name(word, file=token.file, line=token.line, column=column)
            owner = values.Member(owner, name, **at(owner)) if owner else name
            column += len(word) + 1
        return owner

    def apply(self, parts: Parts) -> Node:
        return values.Apply(parts[0], _nodes(parts[1:]), **at(parts[0]))

    def grouped(self, parts: Parts) -> Any:
        return parts[1]

    def expression_list(self, parts: Parts) -> Node:
        return values.ExpressionList(_nodes(parts), **at(parts[0]))

    # Statements

    def other(self, parts: Parts) -> Any:
        return parts[0].node

    def target(self, parts: Parts) -> Node:
        among = parts[-1] if isinstance(parts[-1], tuple) else None
        return tree.Target(_nodes(parts)[0], len(parts) > 1, among, **at(parts[0]))

    def destination(self, parts: Parts) -> Node:
        name, *key = _nodes(parts)
        return tree.Destination(name, key[0] if key else None, isinstance(parts[0], Token), **at(parts[0]))

    def clauses(self, parts: Parts) -> Parts:
        return parts

    def clause(self, parts: Parts) -> Clause | Skipped:
        keyword, value = parts[0], parts[1] if len(parts) > 1 else None
        if isinstance(keyword, Skipped):
            return keyword
        match keyword.text:
            case "->":
                if not parts[1].from_data:
                    _plain(parts[1].name, keyword)
                return Clause(keyword, "destination", value)
            case "budget":
                if isinstance(value, Number):
                    whole_number(keyword, value)
                cap = tree.Cap(parts[2].text if len(parts) > 2 else "cost", parts[1], **at(keyword))
                return Clause(keyword, "caps", (cap,))
            case "approve":
                value = tree.Approval(value, **at(keyword))
            case "retry" | "max":
                value = whole_number(keyword, parts[1])
            case "backoff" | "timeout":
                value = seconds(keyword, parts[1])
        return Clause(keyword, keyword.text, value)

    def delegate(self, parts: Parts) -> Any:
        return _binding(tree.Delegate, parts, parts[1], parts[3])

    def broadcast(self, parts: Parts) -> Any:
        return _binding(tree.Broadcast, parts, parts[1], parts[3])

    def human_prompt(self, parts: Parts) -> Any:
        return _binding(tree.HumanPrompt, parts, parts[1])

    def decide(self, parts: Parts) -> Any:
        return _binding(tree.Decide, parts, parts[1])

    def handoff(self, parts: Parts) -> Node:
        return tree.Handoff(parts[1], parts[3], **of_statement(parts[0], parts[4]), **at(parts[0]))

    def run(self, parts: Parts) -> Node:
        keyword, name, arguments, clauses = parts
        return tree.Run(keyword.text, name, arguments, **of_statement(keyword, clauses), **at(keyword))

    def call(self, parts: Parts) -> Node:
        keyword, name, arguments, clauses = parts
        return tree.Call(name, arguments, **of_statement(keyword, clauses), **at(keyword))

    def parallel(self, parts: Parts) -> Node:
        return tree.Parallel(parts[1], **of_statement(parts[0], parts[2]), **at(parts[0]))

    def alt(self, parts: Parts) -> Node:
        return tree.Alt(parts[1], parts[2], parts[4] if len(parts) > 3 else None, **at(parts[0]))

    def loop(self, parts: Parts) -> Node:
        keyword, _, condition, before, body, after = parts
        return tree.Loop(condition, body, **of_statement(keyword, before + after), **at(keyword))

    def for_each(self, parts: Parts) -> Node:
        *parallel, keyword, _, item, _, source, before, body, after = parts
        fields = of_statement(keyword, before + after)
        return tree.ForEach(_plain(item, keyword), source, body, bool(parallel), **fields, **at(parts[0]))

    def guardrail(self, parts: Parts) -> Node:
        return tree.Guardrail(parts[2], parts[4], **of_statement(parts[0], parts[5]), **at(parts[0]))

    def observe(self, parts: Parts) -> Node:
        shown = (Text(", ", ", ", **at(p)) if isinstance(p, Token) and p.text == "," else p for p in parts[2:])
        return tree.Observe(parts[1], _nodes(shown), **at(parts[0]))

    def note(self, parts: Parts) -> Node:
        return tree.Note(parts[1], **at(parts[0]))

    def return_(self, parts: Parts) -> Node:
        return tree.Return(parts[1] if len(parts) > 1 else None, **at(parts[0]))

    def set_(self, parts: Parts) -> Node:
        return tree.Set(_plain(parts[1], parts[0]), parts[3], **at(parts[0]))

    def halt(self, parts: Parts) -> Node:
        return tree.Halt(parts[1], **at(parts[0]))

    def sleep(self, parts: Parts) -> Node | None:
        if isinstance(parts[1], Number) and seconds(parts[0], parts[1]) is None:
            return None
        return tree.Sleep(parts[1], **at(parts[0]))

    # Declarations

    def start(self, parts: Parts) -> tuple[Any, ...]:
        return _nodes(parts)

    def import_(self, parts: Parts) -> Node:
        return tree.Import(parts[1], **at(parts[0]))

    def top_option(self, parts: Parts) -> Node:
        return values.Option(_as_name(parts[0]), parts[2], **at(parts[0]))

    def declaration(self, parts: Parts) -> Node:
        return tree.Declaration(parts[0].text, parts[1], parts[2], **at(parts[0]))

    def single(self, parts: Parts) -> Node:
        return tree.Declaration(parts[0].text, _as_name(parts[0]), parts[-1], **at(parts[0]))

    def workflow(self, parts: Parts) -> Node:
        keyword, name, parameters, body = parts
        return tree.Workflow(name, tuple(_plain(each, keyword) for each in parameters), body, **at(keyword))

    def measure(self, parts: Parts) -> Node:
        return tree.Measure(parts[1], parts[2], parts[4], **at(parts[0]))

    def ladder(self, parts: Parts) -> Node:
        return tree.Ladder(parts[1], parts[2], **gather(parts), **at(parts[0]))

    def rung(self, parts: Parts) -> Clause:
        return Clause(parts[0], "rungs", (tree.Rung(parts[1], **gather(parts), **at(parts[0])),))

    def climbing(self, parts: Parts) -> Clause:
        return Clause(parts[0], "climbing", parts[-1] if isinstance(parts[-1], Name) else "automatic")

    def rule(self, parts: Parts) -> Clause:
        to = parts.pop(2) if parts[1].text == "to" else None
        return Clause(parts[0], "rules", (tree.Rule(parts[0].text, _nodes(parts), to, **at(parts[0])),))

    def decision(self, parts: Parts) -> Node:
        fields = gather(parts)
        fields["ladder"], fields["bindings"] = fields.get("ladder", (None, ()))
        return tree.DecisionNode(parts[1], **fields, **at(parts[0]))

    def naming(self, parts: Parts) -> Any:
        return parts[0]

    def part(self, parts: Parts) -> Clause:
        return Clause(parts[0], _FIELDS.get(parts[0].text, parts[0].text), _nodes(parts)[0])

    def choices(self, parts: Parts) -> Clause:
        return Clause(parts[0], "choices", tuple(map(_as_name, _nodes(parts))))

    def remember(self, parts: Parts) -> Clause:
        return Clause(parts[0], "remember", _nodes(parts))

    def remembered(self, parts: Parts) -> Node:
        return tree.Remembered(parts[0], parts[2] if len(parts) > 1 else None, **at(parts[0]))

    def ladder_use(self, parts: Parts) -> Clause:
        name, *bindings = _nodes(parts)
        return Clause(parts[0], "ladder", (name, tuple(bindings)))

    def binding(self, parts: Parts) -> Node:
        return tree.Binding(parts[0], parts[2], **at(parts[0]))

    def mistake(self, parts: Parts) -> Clause:
        return Clause(parts[0], "mistakes", (tree.Mistake(*_nodes(parts), **at(parts[0])),))

    def on_change(self, parts: Parts) -> str:
        return " ".join(part.text for part in parts)

    def on_change_part(self, parts: Parts) -> Clause:
        return Clause(parts[0], "on_change", parts[-1])
