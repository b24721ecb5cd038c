"""What is known of a variable's value, and whether a path fits it."""

from dataclasses import dataclass

from ripstop.loom.checking.report import Report
from ripstop.loom.script import Script
from ripstop.loom.syntax import tree
from ripstop.loom.syntax.values import Name, Schema

_MOST_ALTERNATIVES = 8


@dataclass(frozen=True, eq=False)
class Shape:
    """`kind` is that of a schema, "answer" for the answer of an agent that has none, or "result" for a task's."""

    kind: str
    choices: dict[str, None] | None = None
    item: "Shape | None" = None
    fields: "dict[str, Shape] | None" = None


# The shapes that a value may have. With none, it may be anything.
Shapes = frozenset[Shape]
ANY: Shapes = frozenset()
_ANSWER = Shape("answer")
RESULT = Shape("result")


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
        elif isinstance(statement, tree.Run) and statement.keyword == "run":
            shape = RESULT if statement.destination and statement.destination.key is None else None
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
    return shape in (_ANSWER, RESULT) or (shape.kind == "object" and not shape.fields)
