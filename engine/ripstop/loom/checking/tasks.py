"""The arguments that a script gives to steps, against their Python signatures."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ripstop.loom.anatomy import all_statements, spelling
from ripstop.loom.checking.report import Report
from ripstop.loom.problems import Problem
from ripstop.loom.script import Script
from ripstop.loom.syntax.tree import Run


def check_arguments(script: Script, functions: Mapping[str, Callable[..., Any]]) -> list[Problem]:
    """`functions` has the code of each step, by the step's name."""
    report, alike = Report(script), {spelling(name): function for name, function in functions.items()}
    for run in all_statements(script):
        if not isinstance(run, Run) or (run.keyword == "use" and run.name.text in script.tools):
            continue
        if function := functions.get(run.name.text) or alike.get(spelling(run.name.text)):
            _check(run, inspect.signature(function).parameters, report)
    return report.problems


def _check(run: Run, parameters: Mapping[str, inspect.Parameter], report: Report) -> None:
    if all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
        known = [report.require(argument.name, "argument", parameters) for argument in run.arguments]
        if not all(known):  # the one that is missing is most likely the misspelt one
            return
    given = {argument.name.text for argument in run.arguments}
    for name, each in parameters.items():
        if (
            name not in given
            and each.default is each.empty
            and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        ):
            report.error(run.name, "missing-argument", f"`{run.name.text}` needs `{name}`. Add `{name} = ...`.")
