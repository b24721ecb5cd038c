"""A script's workflows as a flow chart, in Mermaid, DOT or JSON. A script's text is escaped so that it stays text."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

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
_Exits = list[tuple[str, str]]  # the boxes that lead to whatever comes next, each with its arrow's label
# All but these become entities, which Mermaid cannot take for markup, a comment, a directive, an icon or mathematics.
_NOT_PLAIN = re.compile(r"[^\w ,.:?!'=/(){}+\n-]|:(?! )|(?<![^\W_])_|_(?![^\W_])")
_SHAPES = {  # Mermaid's brackets, and the shape in DOT
    "terminal": ("([", "])", "oval"),
    "choice": ("{{", "}}", "hexagon"),
    "person": ("[/", "/]", "parallelogram"),
    "code": ("[[", "]]", "component"),
    "plain": ("[", "]", "box"),
}
_SHAPE_OF = {
    **dict.fromkeys(["start", "end", "join", "halt"], "terminal"),
    **dict.fromkeys(["alt", "loop", "for_each", "parallel", "guardrail"], "choice"),
    **dict.fromkeys(["run", "use", "call"], "code"),
}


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
        self._returns: _Exits = []
        label = f"{self._name}({', '.join(name.text for name in workflow.parameters)})"
        self.start = self._box([], "start", label, workflow)
        exits = self._block(workflow.body, [(self.start, "")])
        if exits or self._returns:
            self._box(exits + self._returns, "end", "End", workflow)

    def _box(
        self,
        exits: _Exits,
        kind: str,
        label: str,
        place: Place,
        agents: tuple[str, ...] = (),
        person: bool = False,
    ) -> str:
        box = Box(f"n{len(self._chart.boxes) + 1}", self._name, kind, label, place.file, place.line, agents, person)
        self._chart.boxes.append(box)
        self._connect(exits, box.id)
        return box.id

    def _connect(self, exits: _Exits, target: str) -> None:
        for source, label in exits:
            self._chart.arrows.append(
                Arrow(source, target, label, "handler" if label in _HANDLERS.values() else "next")
            )

    def _block(self, block: tree.Block, exits: _Exits) -> _Exits:
        for statement in block:
            exits = self._statement(statement, exits)
        return exits

    def _statement(self, statement: tree.Statement, exits: _Exits) -> _Exits:
        name, fields = type(statement).__name__, vars(statement)
        lines = [wording.action(statement), ", ".join(wording.limits(statement))]
        if destination := fields.get("destination"):
            lines.append(f"sets {wording.destination(destination)}")
        box = self._box(
            exits,
            fields.get("keyword") or _KINDS.get(name, name.lower()),
            "\n".join(filter(None, lines)),
            statement,
            tuple(agent.text for agent in agents_of(statement)),
            isinstance(statement, tree.HumanPrompt | tree.Decide) or bool(fields.get("approve")),
        )
        exits = self._inside(statement, box)
        for handler, block in blocks(statement).items():
            if handler in _HANDLERS:
                exits += self._block(block, [(box, _HANDLERS[handler])])
        return exits

    def _inside(self, statement: tree.Statement, box: str) -> _Exits:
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


def _shape(box: Box) -> tuple[str, str, str]:
    return _SHAPES["person" if box.person else _SHAPE_OF.get(box.kind, "plain")]


def _for_mermaid(text: str) -> str:
    return '"' + _NOT_PLAIN.sub(lambda found: f"#{ord(found[0])};", text).replace("\n", "<br>") + '"'


def _mermaid(chart: Chart) -> str:
    lines = ["flowchart TD"]
    for index, (workflow, boxes) in enumerate(groupby(chart.boxes, lambda box: box.workflow), 1):
        lines.append(f"  subgraph w{index} [{_for_mermaid(workflow)}]")
        lines += [f"    {box.id}{_shape(box)[0]}{_for_mermaid(box.label)}{_shape(box)[1]}" for box in boxes]
        lines.append("  end")
    for arrow in chart.arrows:
        label = f"|{arrow.label}|" if arrow.label else ""
        lines.append(f"  {arrow.source} {'-->' if arrow.kind == 'next' else '-.->'}{label} {arrow.target}")
    return "\n".join(lines)


def _for_dot(text: str) -> str:
    return json.dumps(text.replace("&", "&amp;"), ensure_ascii=False)


def _dot(chart: Chart) -> str:
    lines = ["digraph loom {"]
    for index, (workflow, boxes) in enumerate(groupby(chart.boxes, lambda box: box.workflow), 1):
        lines += [f"  subgraph cluster_{index} {{", f"    label={_for_dot(workflow)};"]
        lines += [f"    {box.id} [label={_for_dot(box.label)}, shape={_shape(box)[2]}];" for box in boxes]
        lines.append("  }")
    for arrow in chart.arrows:
        style = "solid" if arrow.kind == "next" else "dashed"
        lines.append(f"  {arrow.source} -> {arrow.target} [label={_for_dot(arrow.label)}, style={style}];")
    return "\n".join([*lines, "}"])


def as_data(chart: Chart) -> dict[str, Any]:
    return {"nodes": list(map(asdict, chart.boxes)), "edges": list(map(asdict, chart.arrows))}


def _json(chart: Chart) -> str:
    return json.dumps(as_data(chart), indent=2)


FORMATS: dict[str, Callable[[Chart], str]] = {"mermaid": _mermaid, "dot": _dot, "json": _json}
