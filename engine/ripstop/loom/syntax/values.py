"""The leaves of the tree: names, literals, option blocks, schemas, conditions and ladder expressions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, dataclass_transform

PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w'-]*+(?:\.[\w'-]++)*+)\}", re.ASCII)
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True, kw_only=True)
class Node:
    """Every subclass is a frozen dataclass, since runs share a cached tree. Lines and columns count from 1."""

    file: str = field(repr=False)
    line: int = field(repr=False)
    column: int = field(repr=False)

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class Name(Node):
    """A bare word or a dotted path: `Writer`, `true`, `review.score`, `env.KEY`."""

    text: str

    @property
    def parts(self) -> list[str]:
        return self.text.split(".")


class Text(Node):
    """Quoted text. `value` has its escapes resolved; `written` is what stands between the quotes."""

    value: str
    written: str = field(repr=False)

    def placeholders(self) -> Iterator[Name]:
        """Each `{path}` in the text, with its own position."""
        line, line_start, seen = self.line, -self.column, 0
        for match in PLACEHOLDER.finditer(self.written):
            if breaks := self.written.count("\n", seen, match.start()):
                line, line_start = line + breaks, self.written.rfind("\n", seen, match.start()) + 1
            seen = match.start()
            yield Name(match[1], file=self.file, line=line, column=match.start(1) - line_start + 1)


class Number(Node):
    """`90%` has the value 90. `unit` is empty or one of ms, s, m, h, d, k, kb, mb, g, gb and %.

    `digits` is the number as it is written, without the unit.
    """

    value: int | float
    unit: str = ""
    digits: str = field(kw_only=True, repr=False)

    @property
    def seconds(self) -> float | None:
        """The number as a duration, or None if its unit is not one of time."""
        return self.value * _SECONDS[self.unit] if self.unit in _SECONDS else None


class Items(Node):
    """`[a, b]`"""

    items: tuple[Value, ...]


class Argument(Node):
    """`name = value` in parentheses, or `name: value` in a map."""

    name: Name
    value: Value


class Map(Node):
    """`{ a: 1, b: x }` as a value in a workflow."""

    entries: tuple[Argument, ...]


class Schema(Node):
    """`choices` belong to an enum, `item` to a list (None for a list of anything), `fields` to an object."""

    kind: Literal["string", "number", "boolean", "enum", "list", "object"]
    choices: tuple[Text, ...] = ()
    item: Schema | None = None
    fields: tuple[Field, ...] = ()


class Field(Node):
    name: Name
    schema: Schema


class Invocation(Node):
    """`Main(topic = "x")` as the value of an option."""

    name: Name
    arguments: tuple[Argument, ...]


class Option(Node):
    """`name: value`, not yet validated. `per` is the window in `tokens: 500 per day`."""

    name: Name
    value: OptionValue
    per: Name | None = None


class Options(Node):
    """A block of options in written order, repeats included."""

    entries: tuple[Option, ...]

    def get(self, name: str) -> OptionValue | None:
        return next((option.value for option in reversed(self.entries) if option.name.text == name), None)


class Condition(Node):
    """`operator` is a comparison, "is ok", "is not ok", or None for a bare `(flag)`."""

    path: Name
    operator: str | None = None
    value: Text | Number | Name | None = None

    @property
    def word(self) -> Name | None:
        """The word on the right, if it could name a variable. In `approved == approved` it can only be text."""
        if not isinstance(self.value, Name) or self.value.text == self.path.text:
            return None
        return None if self.value.text.lower() in ("true", "false") else self.value

    @property
    def holds_if_unset(self) -> bool:
        """Its outcome where the left side passes for empty text, and the right is no variable."""
        if self.operator in ("==", "!="):
            return (isinstance(self.value, Text) and not self.value.value) == (self.operator == "==")
        return self.operator == "is not ok"


class Operation(Node):
    """`or`, `and`, `not`, `in`, a comparison or arithmetic. `not` and a leading `-` have one operand."""

    operator: str
    operands: tuple[Expression, ...]


class Member(Node):
    """`owner.name`. In an expression a `Name` never has dots."""

    owner: Expression
    name: Name


class Apply(Node):
    """`function(arguments)`"""

    function: Name | Member
    arguments: tuple[Expression, ...]


class ExpressionList(Node):
    """`[a, b]` in an expression."""

    items: tuple[Expression, ...]


Value = Text | Number | Name | Items | Map
OptionValue = Text | Number | Name | Items | Options | Schema | Invocation | Condition
Expression = Text | Number | Name | Operation | Member | Apply | ExpressionList
