"""A chart as Mermaid, DOT or JSON. In each, a script's text is escaped so that it stays text."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict
from itertools import groupby

from ripstop.loom.graphing.chart import Box, Chart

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


def _json(chart: Chart) -> str:
    return json.dumps({"nodes": list(map(asdict, chart.boxes)), "edges": list(map(asdict, chart.arrows))}, indent=2)


FORMATS: dict[str, Callable[[Chart], str]] = {"mermaid": _mermaid, "dot": _dot, "json": _json}
