"""Finds the workflow or the agent that a file of cases is named after."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ripstop.agents.agent import Agent
from ripstop.errors import NotFound, UsageError, suggestion
from ripstop.kernel.workflows import Registry, Workflow
from ripstop.loom.anatomy import spelling
from ripstop.loom.running.loader import LoadedScript, scripts_in


@dataclass(frozen=True, eq=False)
class Target:
    """`check_ready` raises UsageError if a model that it is known to need has no key."""

    name: str
    workflow: Workflow[Any]
    check_ready: Callable[[], None]
    is_agent: bool
    is_script: bool = False  # a workflow of a Loom script


def find_target(registry: Registry, main: Callable[[], Workflow[Any]], file: str) -> Target:
    """`workflow` is the one that `main` gives. Letter case, `_` and `-` count only where they tell two names apart."""
    scripts = scripts_in(registry)
    every = [_of_workflow(registry.workflow(name), scripts) for name in registry.workflows]
    for script in scripts:
        for name in script.script.agents:
            every.append(Target(name, script.asking(name), partial(script.check_agent_ready, name), is_agent=True))
    exact = [each for each in every if each.name == file]
    found = exact or [each for each in every if spelling(each.name) == spelling(file)]
    if len(found) > 1:
        raise UsageError(f"Several workflows or agents are called {file}. Rename one, or evaluate their sources apart.")
    if found:
        return found[0]
    if file.lower() == "workflow":
        return _of_workflow(main(), scripts)
    known = ["workflow", "dataset", "fixtures", *(each.name for each in every)]
    raise NotFound(f"The file's name is that of no workflow or agent in the sources. {suggestion(file, known)}")


def _of_workflow(workflow: Workflow[Any], scripts: list[LoadedScript]) -> Target:
    for script in scripts:
        if workflow in script.workflows.values():
            check = partial(script.check_ready, workflow.name, {})
            return Target(workflow.name, workflow, check, is_agent=False, is_script=True)
    if isinstance(workflow, Agent):
        return Target(workflow.name, workflow, workflow.check_ready, is_agent=True)
    return Target(workflow.name, workflow, lambda: None, is_agent=False)
