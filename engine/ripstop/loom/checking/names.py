"""Names of agents, tools, tasks and workflows that nothing declares, and arguments that a task does not take."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from ripstop.loom.anatomy import agents_of, all_statements, names_in, spelling
from ripstop.loom.checking.report import Report
from ripstop.loom.declarations import BUILT_INS
from ripstop.loom.problems import Problem
from ripstop.loom.script import Script
from ripstop.loom.syntax.tree import Call, Declaration, Run
from ripstop.loom.syntax.values import Invocation, Name


def check(script: Script, host_steps: Collection[str] | None, report: Report) -> None:
    host, servers = _Host(script, host_steps, report), script.mcp_servers | script.tools
    for agent in script.agents.values():
        for tool in names_in(agent.options, "tools"):
            host.require_tool(tool)
    for schedule in script.schedules.values():
        _schedule(schedule, script, report)
    for name in (approval.name for approval in script.approvals.values()):
        if len(name.parts) > 1:
            report.require(replace(name, text=name.parts[0]), "server", servers)
        elif name.text not in servers:
            host.require_tool(name)
    for statement in all_statements(script):
        for name in agents_of(statement):
            report.require(name, "agent", script.agents)
        if isinstance(statement, Call):
            report.require(statement.workflow, "workflow", script.workflows)
        elif isinstance(statement, Run) and statement.keyword == "use" and len(statement.name.parts) > 1:
            report.require(replace(statement.name, text=statement.name.parts[0]), "server", servers)
        elif isinstance(statement, Run) and statement.keyword == "use":
            host.require_tool(statement.name)
        elif isinstance(statement, Run):
            host.require_task(statement.name)


def _schedule(schedule: Declaration, script: Script, report: Report) -> None:
    options = schedule.options
    for name in names_in(options, "agent"):
        report.require(name, "agent", script.agents)
    for name in (*names_in(options, "workflow"), *names_in(options, "run")):
        report.require(name, "workflow", script.workflows)
    if isinstance(run := options.get("run"), Invocation) and report.require(run.name, "workflow", script.workflows):
        parameters = dict.fromkeys(name.text for name in script.workflows[run.name.text].parameters)
        for argument in run.arguments:
            report.require(argument.name, "argument", parameters, "warning")


class _Host:
    """The names that Python code may supply."""

    def __init__(self, script: Script, steps: Collection[str] | None, report: Report) -> None:
        self._script, self._steps, self._report = script, steps, report
        self._spellings = {spelling(step) for step in steps or ()}
        self._tools = dict.fromkeys((*script.tools, *(steps or ()), *BUILT_INS))
        self._mentioned: set[str] = set()

    def require_tool(self, name: Name) -> None:
        if name.text in self._tools or spelling(name.text) in self._spellings:
            return
        if self._steps is None:
            self._mention(name, "tool", self._report.nearest(name.text, self._tools))
        else:
            self._report.require(name, "tool", self._tools)

    def require_task(self, name: Name) -> None:
        if spelling(name.text) in self._spellings:
            return
        advice = f"For the tool of that name, write `use {name.text}(...)`." if name.text in self._script.tools else ""
        if self._steps is None:
            self._mention(name, "task", advice)
            return
        known = self._report.advice(name.text, self._steps) if self._steps else "Give the Python file that defines it."
        self._report.error(name, "unknown-task", f"There is no `@app.step` for `{name.text}`. {advice or known}")

    def _mention(self, name: Name, kind: str, advice: str) -> None:
        if self._script.complete and name.text not in self._mentioned:
            self._mentioned.add(name.text)
            advice = advice or "Give its Python file too, to have it checked."
            self._report.warn(name, f"unknown-{kind}", f"The {kind} `{name.text}` must be an `@app.step`. {advice}")


def check_arguments(script: Script, functions: Mapping[str, Callable[..., Any]]) -> list[Problem]:
    """`functions` has the code of each step, by the step's name."""
    report, alike = Report(script), {spelling(name): function for name, function in functions.items()}
    for run in all_statements(script):
        if not isinstance(run, Run) or (run.keyword == "use" and run.name.text in script.tools):
            continue
        if function := functions.get(run.name.text) or alike.get(spelling(run.name.text)):
            _arguments(run, inspect.signature(function).parameters, report)
    return report.problems


def _arguments(run: Run, parameters: Mapping[str, inspect.Parameter], report: Report) -> None:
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
