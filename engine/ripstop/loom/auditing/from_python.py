"""Describes agents that Python defines."""

import inspect
from collections.abc import Collection, Iterator
from dataclasses import replace
from types import CodeType
from typing import Any

from ripstop.agents.agent import Agent
from ripstop.guards import Guard
from ripstop.kernel.workflows import Registry, Workflow
from ripstop.loom.auditing.accesses import of_source
from ripstop.loom.auditing.profiles import Profile, Subject


def describe(registry: Registry) -> Subject:
    agents = [each for each in registry.all_workflows() if isinstance(each, Agent)]
    own = {agent.name: [of_source(source) for source in agent._sources] for agent in agents}
    subject = Subject(unbudgeted=[(name, None) for name in _unbudgeted(registry, agents)])
    for agent in agents:
        borrowed = [replace(tool, through=name) for name in _helpers(agent) for tool in own[name]]
        guards = (agent._options.get("guard") or Guard()).pii in ("mask", "block")
        tools, remembers = (*own[agent.name], *borrowed), bool(agent._options.get("memory"))
        subject.agents.append(Profile(agent.name, tools, guards_pii=guards, remembers=remembers))
    return subject


def _helpers(agent: Agent) -> Collection[str]:
    """The agents that it uses as tools, and those that they use."""
    found: dict[str, None] = {}
    pending = list(agent._delegates)
    while pending:
        if (helper := pending.pop()).name not in found:
            found[helper.name] = None
            pending += helper._delegates
    return found


def _unbudgeted(registry: Registry, agents: list[Agent]) -> Iterator[str]:
    """The agents with no budget. An agent needs its own, unless it has callers and all of them have one."""
    users: dict[str, list[Workflow[Any]]] = {agent.name: [] for agent in agents}
    for workflow in registry.all_workflows():
        for used in workflow._delegates if isinstance(workflow, Agent) else _mentioned_by(workflow):
            if used is not workflow:
                users.get(used.name, []).append(workflow)

    def has_own(each: Workflow[Any]) -> bool:
        if isinstance(each, Agent):
            return each._options.get("budget") is not None
        return each.run_budget is not None or "budget" in _names_in(inspect.unwrap(each.function).__code__)

    for agent in agents:
        # An agent that uses it is reported itself, if need be.
        workflows = [user for user in users[agent.name] if not isinstance(user, Agent)]
        if not has_own(agent) and not (users[agent.name] and all(map(has_own, workflows))):
            yield agent.name


def _mentioned_by(workflow: Workflow[Any]) -> list[Agent]:
    function = inspect.unwrap(workflow.function)
    values = [function.__globals__.get(name) for name in _names_in(function.__code__)]
    values += inspect.getclosurevars(function).nonlocals.values()
    return [value for value in values if isinstance(value, Agent)]


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
