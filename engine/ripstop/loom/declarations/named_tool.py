"""Tools and the app's own steps, under a script's names for them and with the script's approvals."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from ripstop.errors import UsageError, suggestion
from ripstop.kernel.records import Command, Start
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry
from ripstop.knowledge.knowledge import Knowledge
from ripstop.loom.anatomy import spelling
from ripstop.loom.declarations.approvals import ScriptRule, governing, rules_of
from ripstop.loom.declarations.options import Settings
from ripstop.loom.running.approvals import tighten
from ripstop.loom.script import Script
from ripstop.tools.builtin.http import Http
from ripstop.tools.remote import RemoteSource
from ripstop.tools.source import StepTool, Tool, ToolSource, wire_name


@dataclass(eq=False)
class NamedTool(ToolSource):
    """A step of the app is performed as itself, and anything else by `step`, which finds it again by the step's name.

    The calls to the tools in `approved` wait for a person, who is asked `question`. `policy` changes that of each call.
    """

    script: Script
    name: str
    inner: ToolSource
    step: Step[..., Any]
    settings: Settings = field(default_factory=dict)
    approved: Collection[str] = ()
    question: str = ""
    policy: Settings = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.id, self.is_server = f"{self.name} ({self.inner.id})", self.inner.is_server
        self.required = True  # a script does not go on without a tool that it names
        self.has_many = self.is_server or self.settings.get("use") == "openapi"

    def discover(self) -> list[Tool]:
        tools = [self._renamed(tool) for tool in self.inner.discover()]
        self._check_rules(tools)
        return tools

    def check(self, tool: Tool, arguments: Arguments) -> None:
        self.inner.check(tool, arguments)

    def meaning(self, tool: Tool, arguments: Arguments) -> Arguments | None:
        return self.inner.meaning(tool, arguments)

    def command(self, tool: Tool, arguments: Arguments, start: Start) -> Command:
        command = self.inner.command(tool, arguments, start)
        if isinstance(self.inner, RemoteSource | Knowledge):
            command.handler, command.name = self.step.code.name, tool["step"]
        if start.format == 1 and self._went_unasked_in_format_1(arguments):
            command.request = command.standby = None
        is_approved = not {"all", self.name, tool["origin"], tool["name"]}.isdisjoint(self.approved)
        tighten(command, self._rules(tool), self.question if is_approved else None, tool["description"])
        command.policy = command.policy and replace(command.policy, **self.policy)
        if command.policy and command.policy.effect == "once" and "on_unknown" in self.settings:
            # Neither is ever in doubt. After a crash, one runs again, and the other fails as interrupted.
            again = self.settings["on_unknown"] == "retry"
            retries = command.policy.retries if again else 0
            command.policy = replace(command.policy, effect="idempotent", reruns=again, retries=retries)
        return command

    def perform(self, step: str, arguments: Arguments) -> Any:
        if isinstance(self.inner, Knowledge):
            return self.inner.step(**arguments)
        assert isinstance(self.inner, RemoteSource)
        return self.inner.perform(step.partition(".")[2] or self.inner.discover()[0]["step"], arguments)

    def _rules(self, tool: Tool) -> list[ScriptRule]:
        name = f"{self.name}.{tool['origin']}" if self.has_many else self.name
        return governing(self.script, name, self.step.name if isinstance(self.inner, StepTool) else None)

    def _check_rules(self, tools: list[Tool]) -> None:
        """Only a worker knows a server's tools. A misspelt one would quietly be left without its rule."""
        named = {f"{self.name}.{tool['origin']}" if self.has_many else self.name: tool for tool in tools}
        for rule in rules_of(self.script):
            if (tool := named.get(rule.name)) is None and rule.name.startswith(f"{self.name}."):
                raise UsageError(f"`approval {rule.name}` names no tool. {suggestion(rule.name, named)}")
            known = tool["parameters"].get("properties") if tool else None
            if known and (wrong := [each.text for each in rule.arguments() if each.text not in known]):
                raise UsageError(f"{rule.name} has no argument {wrong[0]!r}. {suggestion(wrong[0], known)}")

    def _went_unasked_in_format_1(self, arguments: Arguments) -> bool:
        """Whether format 1 made this call without approval. Its runs keep the defaults that their scripts expect."""
        if "unattended" in self.settings:
            return False
        if isinstance(self.inner, Http):
            return self.inner._method(arguments.get("method")) == "POST"
        return self.settings.get("use") in ("file", "webhook", "email")

    def _renamed(self, tool: Tool) -> Tool:
        if self.has_many:
            return tool | {"source": self.id, "step": f"{self.name}.{tool['step']}"}
        if isinstance(self.inner, RemoteSource | Knowledge):
            return tool | {"source": self.id, "name": self.name, "step": self.name}
        description = f"{tool['description']} {self.settings.get('description', '')}".strip()
        return tool | {"source": self.id, "name": wire_name(self.name), "description": description}


def host_steps(registry: Registry) -> list[str]:
    """The names of the steps that the app defines. ripstop's own have a colon."""
    return [name for name in registry.steps if ":" not in name]


def find_step(registry: Registry, name: str) -> Step[..., Any] | None:
    """`ValidateScript` finds `validate_script`, unless a step has that very name."""
    alike = [each for each in host_steps(registry) if spelling(each) == spelling(name)]
    return registry.steps[name if name in alike else min(alike)] if alike else None
