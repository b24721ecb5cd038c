"""Shows a script's problems, each under its source line."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

from rich.cells import cell_len

from ripstop.base.escaping import visible
from ripstop.cli.inspecting.reading import ScriptFile
from ripstop.loom.checking.secrets import lines_to_show
from ripstop.loom.problems import Problem
from ripstop.loom.wording import counted

Found = Sequence[tuple[ScriptFile, list[Problem]]]

_BEFORE, _AFTER = 70, 50  # characters of a long line, around the column


def _located(found: Found) -> dict[Problem, str | None]:
    """Each problem with its source line. A problem in a file that two scripts import is listed once."""
    located: dict[Problem, str | None] = {}
    for source, problems in found:
        for file, group in groupby(problems, lambda problem: problem.file):
            of_file, text = list(group), source.script.sources.get(file)
            shown = [] if text is None else lines_to_show(text, of_file)
            for problem in of_file:
                line = shown[problem.line - 1] if problem.line <= len(shown) else None
                located[replace(problem, file=source.file(problem))] = line
    return located


def as_json(found: Found) -> list[dict[str, Any]]:
    return list(map(asdict, _located(found)))


def lines(found: Found) -> list[str]:
    located = _located(found)
    errors = sum(problem.severity == "error" for problem in located)
    summary = f"{counted(errors, 'error')}, {counted(len(located) - errors, 'warning')}."
    shown = [each for problem, line in located.items() for each in (str(problem), *_excerpt(problem, line), "")]
    return [*shown, summary if located else "No problems."]


def _excerpt(problem: Problem, line: str | None) -> Iterator[str]:
    if line is None:
        return
    column = problem.column - 1
    start, end = max(0, column - _BEFORE), column + _AFTER
    before = "..." * (start > 0) + visible(line[start:column].replace("\t", "    "))
    after = visible(line[column:end].replace("\t", "    ")) + "..." * (end < len(line))
    yield f"{problem.line:>5} | {before}{after}"
    yield f"{'':>5} | {' ' * cell_len(before)}^"
