"""Conditions as plain data. Python's text and Loom's nodes both become a tree of JSON lists:

["value", 0.97, "97%"]   ["name", "history"]   ["field", owner, "count"]   ["call", function, *arguments]
["list", *items]         [operator, *operands]
"""

import ast
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ripstop.errors import UsageError, suggestion

Tree = list[Any]
Measure = tuple[Sequence[str], Tree]  # its parameters and its body

_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in")
LOGIC = ("and", "or", "not")
OF_A_CASE = (
    *("agrees", "dangerous", "reversed", "accepted", "edited", "rejected"),
    *("blind", "proposal", "verdict", "confidence"),
)
# How many arguments each takes: at least, and at most.
OF_HISTORY = {
    **dict.fromkeys(("span", "age"), (0, 0)),
    **dict.fromkeys(("where", "last", "since", "by", "rate", "any", "all"), (1, 1)),
    **dict.fromkeys(("mean", "median", "min", "max", "sum"), (1, 1)),
    "count": (0, 1),
    "between": (2, 2),
    "quantile": (2, 2),
}
OF_A_RATE = ("value", "n", "lower95", "upper95")
_FIELDS = (*OF_A_CASE, "count", "span", "age", *OF_A_RATE, "choice")
_MOST_PARTS, _MOST_DEPTH, _LONGEST_TEXT = 2000, 60, 5000
_OPERATORS: dict[Any, str] = {
    ast.Or: "or",
    ast.And: "and",
    ast.Not: "not",
    ast.USub: "-",
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    **dict(zip((ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In), COMPARISONS, strict=True)),
}
_TIGHTNESS = {"or": 1, "and": 2, "not": 3, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5, "*": 6, "/": 6}
_TEXT_OR_UNIT = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|(?<![\w.])(\d+(?:\.\d+)?)( ?%|ms\b|[smhd]\b)""")


def number(value: float, unit: str) -> Tree:
    if unit != "%" and unit not in _UNITS:
        raise UsageError(f"A condition cannot use the unit of {value}{unit}. Write %, s, m, h or d.")
    return ["value", value / 100 if unit == "%" else value * _UNITS[unit], f"{value}{unit}"]


def parse(text: str) -> Tree:
    """Python's parser reads the text, and nothing ever runs it."""
    if not isinstance(text, str) or len(text) > _LONGEST_TEXT:
        raise UsageError(f'A condition is text of up to {_LONGEST_TEXT:,} characters, such as "history.count >= 100".')
    source = _TEXT_OR_UNIT.sub(lambda found: found[1] or f"_unit({found[2]}, {found[3].strip()!r})", text)
    try:
        return _tree(ast.parse(f"({source}\n)", mode="eval").body)
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        raise UsageError(f"The condition {text!r:.200} cannot be read: {getattr(error, 'msg', error)}.") from None


def _tree(node: ast.expr) -> Tree:
    match node:
        case ast.Constant(value=bool() | str() | int() | float() as value) if value != math.inf:
            return ["value", value, repr(value)]
        case ast.Call(ast.Name("_unit"), [ast.Constant(int() | float() as amount), ast.Constant(str(unit))]):
            return number(amount, unit)
        case ast.Name():
            return ["name", node.id]
        case ast.Attribute():
            return ["field", _tree(node.value), node.attr]
        case ast.Call(func=ast.Name() | ast.Attribute(), keywords=[]):
            return ["call", _tree(node.func), *map(_tree, node.args)]
        case ast.List():
            return ["list", *map(_tree, node.elts)]
        case ast.BoolOp():
            return [_OPERATORS[type(node.op)], *map(_tree, node.values)]
        case ast.UnaryOp() if type(node.op) in _OPERATORS:
            return [_OPERATORS[type(node.op)], _tree(node.operand)]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            return [_OPERATORS[type(op)], _tree(left), _tree(right)]
    raise ValueError(f"`{ast.unparse(node):.80}` is not part of the language")


def written(tree: Tree, within: int = 0) -> str:
    """The tree as a person would write it."""
    match tree:
        case ["value", _, text] | ["name", text]:
            return str(text)
        case ["field", owner, name]:
            return f"{written(owner, 7)}.{name}"
        case ["call", function, *arguments]:
            return f"{written(function)}({', '.join(map(written, arguments))})"
        case ["list", *items]:
            return f"[{', '.join(map(written, items))}]"
        case [sign, operand]:
            text = f"not {written(operand, 5)}" if sign == "not" else f"-{written(operand, 7)}"
        case _:
            own = _TIGHTNESS[tree[0]]
            text = f" {tree[0]} ".join(written(each, own + bool(place)) for place, each in enumerate(tree[1:]))
    return f"({text})" if _TIGHTNESS[tree[0]] < within else text


def mentions(tree: Any, part: Tree | str) -> bool:
    return bool(tree == part) or (isinstance(tree, list) and any(mentions(each, part) for each in tree))


def _is_flag(resolved: Tree) -> bool:
    match resolved:
        case ["value", bool()] | ["field", ["case"], _] | ["method", _, "any" | "all", _]:
            return True
    return all(map(_is_flag, resolved[1:])) if resolved[0] in LOGIC else resolved[0] in COMPARISONS


class Resolver:
    """Writes measures out and checks every name, so that what is stored stands alone.

    Its trees have no "name" or "call". They have ["history"], ["case"], ["this"] for the case that a filter is
    looking at, ["method", owner, name, *arguments] and ["function", name, *arguments].
    """

    def __init__(self, measures: Mapping[str, Measure], remembered: Collection[str]) -> None:
        self._measures, self._remembered, self._parts = measures, remembered, 0

    def resolve(self, tree: Tree) -> Tree:
        self._parts = 0
        return self._walk(tree, {}, ["case"], 0)

    def condition(self, tree: Tree, *, has_case: bool) -> Tree:
        """Resolve a condition. One that could never hold, and so would never escalate or slip, is refused."""
        if not _is_flag(resolved := self.resolve(tree)):
            raise UsageError(f"The condition {written(tree):.200} is neither true nor false. Compare it with a value.")
        if not has_case and mentions(resolved, ["case"]):
            problem = f"The condition {written(tree):.200} is about one case, and only `escalate` has one."
            raise UsageError(f"{problem} For the newest, write history.last(1).any(...).")
        return resolved

    def _walk(self, tree: Tree, bound: Mapping[str, Tree], this: Tree, depth: int) -> Tree:
        self._parts += 1
        if self._parts > _MOST_PARTS or depth > _MOST_DEPTH:
            raise UsageError(
                f"With its measures written out, a condition has at most {_MOST_PARTS:,} parts, {_MOST_DEPTH} deep. "
                "Does a measure use itself?"
            )

        def walk(inner: Tree, this: Tree = this) -> Tree:
            return self._walk(inner, bound, this, depth + 1)

        match tree:
            case ["value", value, _]:
                return ["value", value]
            case ["name", name] if name in bound:
                self._parts += str(bound[name]).count("[")
                return bound[name]
            case ["name", "history" | "case" as name]:
                return [name]
            case ["name", "true" | "false" as name]:
                return ["value", name == "true"]
            case ["name", name] if name in self._measures:
                return self._apply(name, [this][: len(self._measures[name][0])], this, depth)
            case ["name", name]:
                return self._field(this, name)
            case ["field", owner, name]:
                return self._field(walk(owner), name)
            case ["call", ["name", name], *arguments] if name in self._measures:
                return self._apply(name, [*map(walk, arguments)], this, depth)
            case ["call", ["name", name], case] if name in OF_A_CASE:
                return ["field", walk(case), name]
            case ["call", ["name", "abs" as name], _] | ["call", ["name", "min" | "max" as name], _, _, *_]:
                return ["function", name, *map(walk, tree[2:])]
            case ["call", function, *arguments]:
                name = function[-1]
                if name not in OF_HISTORY:
                    raise UsageError(f"There is no function {name}. {suggestion(name, [*OF_HISTORY, *self._measures])}")
                if not (counts := OF_HISTORY[name])[0] <= len(arguments) <= counts[1]:
                    raise UsageError(f"{name} takes {counts[1]} argument(s), and is given {len(arguments)}.")
                inner = this if name in ("last", "since", "between") else ["this"]
                owner = walk(function[1]) if function[0] == "field" else this
                if owner == ["case"]:
                    raise UsageError(f"{name} needs a history. Write history.{name}(...).")
                return ["method", owner, name, *(walk(each, inner) for each in arguments)]
        return [tree[0], *map(walk, tree[1:])]

    def _apply(self, name: str, arguments: list[Tree], this: Tree, depth: int) -> Tree:
        parameters, body = self._measures[name]
        if len(parameters) != len(arguments):
            raise UsageError(f"{name} takes {len(parameters)} argument(s), and is given {len(arguments)}.")
        return self._walk(body, dict(zip(parameters, arguments, strict=True)), this, depth + 1)

    def _field(self, owner: Tree, name: str) -> Tree:
        """Check a field's name. A misspelt one would always be unknown, and so would never escalate or slip."""
        known: Collection[str] = (*self._remembered, *_FIELDS)
        if owner == ["case"]:
            known = (*self._remembered, "proposal", "confidence")
        elif owner == ["history"] or owner[0] == "method":
            known = OF_A_RATE if owner[2:3] == ["rate"] else ("count", "span", "age")
        if name not in known:
            raise UsageError(f"A condition uses {name}, which is not known there. {suggestion(name, known)}")
        return ["field", owner, name]
