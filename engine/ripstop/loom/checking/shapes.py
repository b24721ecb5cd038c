"""What is known of a variable's value, and whether a path or a comparison fits it."""

from dataclasses import dataclass

from ripstop.loom.checking.report import Report, listed
from ripstop.loom.script import Script
from ripstop.loom.syntax import tree
from ripstop.loom.syntax.values import Condition, Name, Number, Schema, Text

_MOST_ALTERNATIVES = 8


@dataclass(frozen=True, eq=False)
class Shape:
    """`kind` is that of a schema, or "answer" for the answer of an agent that has none."""

    kind: str
    choices: dict[str, None] | None = None
    item: "Shape | None" = None
    fields: "dict[str, Shape] | None" = None


# The shapes that a value may have. With none, it may be anything.
Shapes = frozenset[Shape]
ANY: Shapes = frozenset()
_ANSWER = Shape("answer")


def either(one: Shapes, other: Shapes) -> Shapes:
    return one | other if one and other and len(one | other) <= _MOST_ALTERNATIVES else ANY


def _of_schema(schema: Schema) -> Shape:
    return Shape(
        schema.kind,
        dict.fromkeys(choice.value for choice in schema.choices),
        _of_schema(schema.item) if schema.item else None,
        {field.name.text: _of_schema(field.schema) for field in schema.fields},
    )


class Results:
    """The shapes of what statements bind."""

    def __init__(self, script: Script) -> None:
        self._agents = {
            name: _of_schema(schema) if isinstance(schema := agent.options.get("output_schema"), Schema) else _ANSWER
            for name, agent in script.agents.items()
        }
        self._decisions = {
            name: Shape("enum", dict.fromkeys(choice.text for choice in decision.choices))
            for name, decision in script.decisions.items()
            if decision.choices
        }

    def of(self, statement: tree.Statement) -> Shapes:
        shape = None
        if isinstance(statement, tree.Delegate) and statement.destination.key is None:
            if statement.expecting:
                shape = _of_schema(statement.expecting)
            elif not statement.target.from_data:
                shape = self._agents.get(statement.target.name.text)
        elif isinstance(statement, tree.Decide):
            shape = self._decisions.get(statement.decision.text)
        return frozenset([shape]) if shape else ANY


def items_of(shapes: Shapes) -> Shapes:
    items = [shape.item for shape in shapes]
    return frozenset(item for item in items if item) if all(items) else ANY


def follow(path: Name, shapes: Shapes, report: Report) -> Shapes:
    """The shapes at the end of a path whose variable has `shapes`. A field that none of them has is reported."""
    owner, *parts = path.parts
    for part in parts:
        if shapes == {_ANSWER}:
            message = f"`{owner}` is an answer with no schema, so `{path.text}` is empty unless it happens to be JSON."
            report.warn(path, "no-schema", f"{message} Add `expecting {{ {part}: string }}` where it is set.")
        if not shapes or any(_is_open(shape, part) for shape in shapes):
            return ANY
        found = [shape.item if part.isdigit() else (shape.fields or {}).get(part) for shape in shapes]
        if not any(found):
            fields = max((shape.fields or {} for shape in shapes), key=len)
            advice = report.advice(part, fields) if fields else f"It is a {min(shape.kind for shape in shapes)}."
            report.warn(path, "unknown-field", f"The schema of `{owner}` has no field `{part}`. {advice}")
        shapes, owner = frozenset(shape for shape in found if shape), f"{owner}.{part}"
    return shapes


def _is_open(shape: Shape, part: str) -> bool:
    if shape.kind == "list":
        return part.isdigit() and shape.item is None
    return shape is _ANSWER or (shape.kind == "object" and not shape.fields)


def literal(value: Text | Number | Name) -> str:
    return value.text if isinstance(value, Name) else str(value.value)


def as_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def compare(condition: Condition, shapes: Shapes, report: Report) -> None:
    """Reports a condition whose outcome is the same whatever the value."""
    if condition.value is None:
        if condition.operator and shapes:
            message = f"`{condition.path.text}` is an agent's answer, and only the result of a task is ever ok."
            report.warn(condition, "constant-condition", f"{message} Compare it with `==`.")
        return
    wanted = literal(condition.value)
    if condition.operator not in ("==", "!="):
        if as_number(wanted) is None:
            message = f"`{condition.operator}` compares numbers, so this is always false."
            report.warn(condition.value, "constant-condition", f"{message} Write a number on the right.")
        return
    options = [("true", "false") if shape.kind == "boolean" else shape.choices or () for shape in shapes]
    # Empty text is what an unset variable gives, and numbers have many spellings.
    if not wanted or not options or not all(options) or any(wanted in choices for choices in options):
        return
    choices = dict.fromkeys(sorted({choice for each in options for choice in each}))
    if (number := as_number(wanted)) is None or number not in map(as_number, choices):
        message = f'`{condition.path.text}` is never "{wanted}": it is one of {listed(choices)}.'
        report.warn(condition.value, "impossible-value", f"{message} {report.nearest(wanted, choices)}")
