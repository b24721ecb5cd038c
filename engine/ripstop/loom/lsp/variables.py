"""The variables of the workflow at a cursor: where each is set, and what its schema says."""

from dataclasses import dataclass

from ripstop.loom.anatomy import statements, writes
from ripstop.loom.checking.report import Report
from ripstop.loom.checking.shapes import ANY, Results, Shape, Shapes, follow, items_of
from ripstop.loom.lsp.cursors import Cursor
from ripstop.loom.lsp.documents import point_of
from ripstop.loom.script import Script
from ripstop.loom.syntax.tree import ForEach, Set, Workflow
from ripstop.loom.syntax.values import Name


@dataclass(frozen=True)
class Variable:
    name: Name
    shapes: Shapes = ANY


class Scope:
    """`variables` has the last setting of each before the cursor, or else the first after it, as a loop may read."""

    def __init__(self, script: Script, cursor: Cursor) -> None:
        self.variables: dict[str, Variable] = {}
        self._report = Report(script)
        if not isinstance(workflow := cursor.declaration, Workflow):
            return
        self.variables = {name.text: Variable(name) for name in workflow.parameters}
        results = Results(script)
        for statement in statements(workflow.body):
            names, shapes = writes(statement), results.of(statement)
            if isinstance(statement, ForEach):
                names, shapes = (statement.item,), items_of(self.shapes(statement.source.text))
            elif isinstance(statement, Set) and isinstance(statement.value, Name):
                shapes = self.shapes(statement.value.text)
            for name in names:
                if name.text not in self.variables or point_of(name) <= cursor.point:
                    self.variables[name.text] = Variable(name, shapes)

    def shapes(self, path: str) -> Shapes:
        variable = self.variables.get(path.partition(".")[0])
        return follow(Name(path, file="", line=1, column=1), variable.shapes, self._report) if variable else ANY


def describe(shapes: Shapes) -> str:
    return " or ".join(sorted(map(_describe, shapes)))


def _describe(shape: Shape) -> str:
    if shape.fields:
        return "{ " + ", ".join(f"{name}: {_describe(field)}" for name, field in shape.fields.items()) + " }"
    if shape.choices:
        return "enum[" + ", ".join(f'"{choice}"' for choice in shape.choices) + "]"
    return f"list<{_describe(shape.item)}>" if shape.item else shape.kind
