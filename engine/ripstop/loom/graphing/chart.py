"""The boxes and arrows of a script, in no particular format."""

from collections.abc import Collection
from dataclasses import dataclass, field

from ripstop.loom import wording
from ripstop.loom.anatomy import agents_of, blocks
from ripstop.loom.problems import Place
from ripstop.loom.syntax import tree

_KINDS = {"HumanPrompt": "human_prompt", "ForEach": "for_each"}
_HANDLERS = {
    "on_failure": "failed",
    "on_declined": "declined",
    "on_exhausted": "cut off",
    "on_too_many": "too many",
    "on_violation": "found",
}
_Loose = list[tuple[str, str]]  # the boxes that lead to whatever comes next, each with its arrow's label


@dataclass(frozen=True)
class Box:
    """`kind` is a statement's keyword, or start, join or end. `person` is whether one is asked there."""

    id: str
    workflow: str
    kind: str
    label: str
    file: str
    line: int
    agents: tuple[str, ...] = ()
    person: bool = False


@dataclass(frozen=True)
class Arrow:
    """`kind` is next, handler or call."""

    source: str
    target: str
    label: str = ""
    kind: str = "next"


@dataclass
class Chart:
    boxes: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)


def draw(workflows: Collection[tree.Workflow]) -> Chart:
    chart = Chart()
    drawings = {workflow.name.text: _Drawing(chart, workflow) for workflow in workflows}
    for drawing in drawings.values():
        chart.arrows += [
            Arrow(box, drawings[callee].start, "calls", "call") for box, callee in drawing.calls if callee in drawings
        ]
    return chart


class _Drawing:
    def __init__(self, chart: Chart, workflow: tree.Workflow) -> None:
        self.calls: list[tuple[str, str]] = []
        self._chart, self._name = chart, workflow.name.text
        self._returns: _Loose = []
        label = f"{self._name}({', '.join(name.text for name in workflow.parameters)})"
        self.start = self._box([], "start", label, workflow)
        loose = self._block(workflow.body, [(self.start, "")])
        if loose or self._returns:
            self._box(loose + self._returns, "end", "End", workflow)

    def _box(
        self, loose: _Loose, kind: str, label: str, place: Place, agents: tuple[str, ...] = (), person: bool = False
    ) -> str:
        box = Box(f"n{len(self._chart.boxes) + 1}", self._name, kind, label, place.file, place.line, agents, person)
        self._chart.boxes.append(box)
        self._connect(loose, box.id)
        return box.id

    def _connect(self, loose: _Loose, target: str) -> None:
        for source, label in loose:
            self._chart.arrows.append(
                Arrow(source, target, label, "handler" if label in _HANDLERS.values() else "next")
            )

    def _block(self, block: tree.Block, loose: _Loose) -> _Loose:
        for statement in block:
            loose = self._statement(statement, loose)
        return loose

    def _statement(self, statement: tree.Statement, loose: _Loose) -> _Loose:
        name, fields = type(statement).__name__, vars(statement)
        lines = [wording.action(statement), ", ".join(wording.limits(statement))]
        if destination := fields.get("destination"):
            lines.append(f"sets {wording.destination(destination)}")
        box = self._box(
            loose,
            fields.get("keyword") or _KINDS.get(name, name.lower()),
            "\n".join(filter(None, lines)),
            statement,
            tuple(agent.text for agent in agents_of(statement)),
            isinstance(statement, tree.HumanPrompt | tree.Decide) or bool(fields.get("approve")),
        )
        loose = self._inside(statement, box)
        for handler, block in blocks(statement).items():
            if handler in _HANDLERS:
                loose += self._block(block, [(box, _HANDLERS[handler])])
        return loose

    def _inside(self, statement: tree.Statement, box: str) -> _Loose:
        match statement:
            case tree.Alt():
                return self._block(statement.body, [(box, "yes")]) + self._block(
                    statement.otherwise or (), [(box, "no")]
                )
            case tree.Loop() | tree.ForEach():
                self._connect(self._block(statement.body, [(box, "next")]), box)
                return [(box, "done")]
            case tree.Parallel(body=branches) if branches:
                ends = [end for branch in branches for end in self._statement(branch, [(box, "")])]
                return [(self._box(ends, "join", "All have ended", statement), "")] if ends else []
            case tree.Guardrail():
                return self._block(statement.body, [(box, "")])
            case tree.Return() | tree.Handoff():
                self._returns.append((box, ""))
                return []
            case tree.Halt():
                return []
            case tree.Call():
                self.calls.append((box, statement.workflow.text))
        return [(box, "")]
