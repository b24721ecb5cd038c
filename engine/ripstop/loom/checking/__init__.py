"""Finds what is wrong with a script without running it. Only what cannot run is an error; the rest are warnings."""

from collections.abc import Collection

from ripstop.loom import cast
from ripstop.loom.checking import decisions, names, structure, variables
from ripstop.loom.checking.report import Report
from ripstop.loom.problems import Problem
from ripstop.loom.script import Script


def check(script: Script, host_steps: Collection[str] | None = None) -> list[Problem]:
    """Every problem in written order, those of `script.problems` included.

    `host_steps` names the steps that Python code defines. None means that the code is not at hand.
    """
    report = Report(script)
    names.check(script, host_steps, report)
    structure.check(script, report)
    decisions.check(script, report)
    if script.complete:
        variables.check(script, report)
    return sorted({*script.problems, *report.problems, *cast.problems(script, host_steps)})
