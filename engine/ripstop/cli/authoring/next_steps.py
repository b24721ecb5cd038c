"""What a project lacks, each with the command or edit that supplies it."""

import inspect
import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from ripstop.agents.agent import Agent
from ripstop.cli.authoring.project import Project
from ripstop.errors import UsageError
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry
from ripstop.knowledge.knowledge import registered
from ripstop.loom.auditing.rules import Finding
from ripstop.loom.declarations.knowledge import path_of, used_by
from ripstop.loom.declarations.steps import ScriptSteps
from ripstop.loom.problems import Problem
from ripstop.loom.script import Script

# Most important first.
Code = Literal[
    "sources", "error", "risk", "model", "knowledge", "budget", "reconcile", "key", "tests", "crash_test", "golden"
]


@dataclass(frozen=True)
class Lack:
    code: Code
    message: str
    fix: str
    file: str | None = None
    line: int | None = None


NO_SOURCES = Lack("sources", "There is no .loom script here, and no Python file that makes an App.", "ripstop init .")


def in_order(lacks: Iterable[Lack]) -> list[Lack]:
    return sorted(dict.fromkeys(lacks), key=lambda lack: get_args(Code).index(lack.code))


def of_problem(problem: Problem, file: str, project: Project) -> Iterator[Lack]:
    if problem.severity == "error":
        yield Lack("error", problem.message, correction(project), file, problem.line)


def correction(project: Project) -> str:
    return f"Correct that, then run: ripstop check {shlex.join(project.scripts + project.python)}"


def of_finding(finding: Finding, file: str | None, line: int | None) -> Iterator[Lack]:
    if finding.severity == "high":
        yield Lack("risk", f"{finding.message} ({finding.rule})", finding.fix, file, line)
    elif finding.rule == "LA03":
        yield Lack("budget", finding.message, finding.fix, file, line)


def of_models(registry: Registry | None, scripts: Iterable[Script], project: Project) -> Iterator[Lack]:
    """Reports only the first agent that cannot start, since one setting usually fixes them all."""
    workflows = registry.all_workflows() if registry else []
    checks: list[Callable[[], None]] = [each.check_ready for each in workflows if isinstance(each, Agent)]
    checks += [partial(ScriptSteps(Registry(), "next").check_ready, script, script.agents) for script in scripts]
    try:
        for check in checks:
            check()
    except UsageError as error:
        fix = "export RIPSTOP_MODEL=openai/gpt-5-mini OPENAI_API_KEY=..., or the same for your provider"
        if project.has_env_file:
            fix = "Set it in .env. ripstop does not read that file, so load it: set -a; . ./.env; set +a"
        elif "RIPSTOP_MODEL" not in str(error):
            fix = "Export what it names, here and for each worker."
        yield Lack("model", str(error), fix)


def of_knowledge(registry: Registry | None, scripts: Mapping[str, Script]) -> Iterator[Lack]:
    """`scripts` maps each script's path to the script."""
    paths = [each.path for each in registered(registry).values()] if registry else []
    for file, script in scripts.items():
        paths += [Path(file).absolute().parent / path_of(each) for each in used_by(script, script.agents).values()]
    for path in sorted(set(paths)):
        if not os.path.exists(path):
            message = f"An agent's knowledge is at {os.path.relpath(path)}, which does not exist."
            yield Lack("knowledge", message, "Put the documents there, or correct the path.")


def of_steps(steps: Mapping[str, Step[..., Any]]) -> Iterator[Lack]:
    for name, step in steps.items():
        if step.policy.effect != "once":
            continue
        function = inspect.unwrap(step.code.function)
        code = getattr(function, "__code__", None)
        place = (os.path.relpath(code.co_filename), code.co_firstlineno) if code else (None, None)
        parameters = list(inspect.signature(step.code.function).parameters)
        if step.code.reconciler is None:
            fix = (
                f"Add `@{getattr(function, '__name__', name)}.reconcile` on a function of ({', '.join(parameters)}) "
                'that returns the result or raises NotDone. If the step changes nothing, write effect="read".'
            )
            message = f"{name} has no reconcile function, so a crash during it leaves the run in doubt."
            yield Lack("reconcile", message, fix, *place)
        if "key" not in step.templates:
            ids = [each for each in parameters if each == "id" or each.endswith("_id")]
            key = ":".join([name, *(f"{{{each}}}" for each in ids)]) if ids else f"{name}:{{PARAMETER}}"
            message = f"{name} has no key, so a second run, or a model that asks twice, repeats its effect."
            yield Lack("key", message, f'Add key="{key}" to its @app.step, with the ids that name the effect.', *place)


def of_files(project: Project, *, has_agents: bool, has_effects: bool) -> Iterator[Lack]:
    example = "`ripstop guide` has an example."
    if not project.tests:
        yield Lack("tests", "There are no tests.", f"Write test_workflow.py with ripstop.testing.Harness. {example}")
    elif has_effects and not project.has_crash_test:
        fix = f"Call ripstop.testing.crash_everywhere in {project.tests[0]}. {example}"
        yield Lack("crash_test", "No test crashes the worker, so the effects are untried against a crash.", fix)
    if has_agents and not project.has_golden_cases:
        fix = f"Write eval/golden/NAME.yaml for the agent or workflow NAME. {example}"
        yield Lack("golden", "There are no golden cases, so nothing shows what a new prompt or model breaks.", fix)
