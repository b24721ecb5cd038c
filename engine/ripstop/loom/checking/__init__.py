"""Finds what is wrong with a script without running it. Only what cannot run is an error; the rest are warnings."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ripstop.loom import declarations
from ripstop.loom.checking import approvals, decisions, names, secrets, structure, variables
from ripstop.loom.checking.report import Report
from ripstop.loom.problems import Problem
from ripstop.loom.script import Script

if TYPE_CHECKING:
    from ripstop.kernel.steps import Step


def all_problems(script: Script, steps: Mapping[str, "Step[..., Any]"] | None = None) -> list[Problem]:
    """What `ripstop check`, the editor and `run` all report. `steps` has the app's steps, if they are known."""
    functions = {name: step.code.function for name, step in (steps or {}).items()}
    found = {*check(script, steps), *names.check_arguments(script, functions), *approvals.problems(script, steps or {})}
    if script.schedules:  # these two are slow to import
        from ripstop.loom.running import schedules

        found.update(schedules.problems(script))
    if script.decisions:
        from ripstop.loom.declarations.decisions import problems

        found.update(problems(script))
    return sorted(found)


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
    found = {*script.problems, *report.problems}
    faulted = {(each.file, each.line, each.column) for each in found if each.severity == "error"}
    found |= {
        each for each in declarations.problems(script, host_steps) if (each.file, each.line, each.column) not in faulted
    }
    found |= set(secrets.find(script, found))
    return sorted(replace(each, message=secrets.without_keys(each.message)) for each in found)
