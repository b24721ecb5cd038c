"""What all tool servers have in common. A kind of server adds only how to list its tools and how to call one."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Unpack

from ripstop.durations import Duration, seconds
from ripstop.errors import InvalidValue, NotDone, RipstopError, UsageError, suggestion
from ripstop.kernel.current import current_step
from ripstop.kernel.names import check_name
from ripstop.kernel.records import Command, Effect, Kind, Start
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.steps import Step
from ripstop.tools import schemas
from ripstop.tools.rules import ALL, RuleOptions, Rules
from ripstop.tools.source import Tool, ToolSource, wire_name

CONNECT_TIMEOUT = 60.0  # a server may have to be downloaded first
_GRACE = 5.0


class ToolError(RipstopError):
    """A server answered that a call failed."""


@dataclass(frozen=True, slots=True)
class Listed:
    """A tool as its server describes it. `effect` is "once" unless the server is believed."""

    name: str
    description: str
    parameters: schemas.Schema
    effect: Effect = "once"


class RemoteSource(ToolSource):
    """A step's input is just the tool's arguments, so that is what an approver sees and edits."""

    def __init__(self, protocol: str, name: str, timeout: Duration, **rules: Unpack[RuleOptions]) -> None:
        self.name = check_name(name, "A server's name")
        self.id = f"{protocol}:{name}"
        self.timeout = seconds(timeout, f"timeout= of {name}")
        if self.timeout == 0:
            raise UsageError(f'timeout= of {name} is zero. Write a length of time, such as "30s".')
        self._rules = Rules(name, **rules)

        def perform(**arguments: Any) -> Any:
            return self._perform(arguments)

        self.step = Step(perform, self.id, timeout=CONNECT_TIMEOUT + self.timeout + _GRACE)
        for tool, effect in self._rules.effects.items():  # the step refuses a bad one, and settles its spelling
            self._rules.effects[tool] = self.step.variant(Kind.TOOL, effect=effect).policy.effect
        for tool in self._rules.keys:
            self._step_for(tool, "once")

    @abstractmethod
    def _list(self, *, fresh: bool) -> list[Listed]:
        """The server's tools; unless `fresh`, a list that this process got earlier will do. Raises NotDone."""

    @abstractmethod
    def _send(self, tool: str, arguments: Arguments) -> Any:
        """The result of a call. Raises NotDone if it was never sent, ToolError or OutcomeUnknown."""

    def discover(self) -> list[Tool]:
        listed = self._list(fresh=True)
        self._rules.check_tools([each.name for each in listed])
        shared = self._rules.idempotency_arguments.get(ALL)
        if shared and not any(shared in each.parameters.get("properties", {}) for each in listed):
            raise UsageError(f"idempotency_argument= of {self.name} is {shared!r}, which none of its tools takes.")
        return [self._describe(each) for each in listed if self._rules.offers(each.name)]

    def check(self, tool: Tool, arguments: Arguments) -> None:
        try:
            schemas.validate(self._visible(tool, arguments), tool["parameters"])
        except InvalidValue as error:
            raise InvalidValue(f"Invalid arguments for {tool['name']}: {error}") from None
        self._check_offered(tool)

    def command(self, tool: Tool, arguments: Arguments, start: Start) -> Command:
        self._check_offered(tool)
        step = self._step_for(tool["origin"], self._rules.effect(tool["origin"], tool["effect"]))
        visible = self._visible(tool, arguments)
        command = step.command(visible, visible, start)
        if command.request and step.approval and step.approval.editable:
            command.request = replace(command.request, schema=schemas.just(tool["parameters"], step.approval.editable))
        return command

    def _check_offered(self, tool: Tool) -> None:
        if not self._rules.offers(tool["origin"]):
            raise InvalidValue(f"{tool['name']} is no longer available.")

    def _is_gated(self, tool: str, effect: Effect) -> bool:
        """Whether the tool needs approval where no rule says."""
        return effect != "read"

    def _step_for(self, tool: str, effect: Effect) -> Step[..., Any]:
        approval, key = self._rules.approval(tool, self._is_gated(tool, effect)), self._rules.keys.get(tool)
        return self.step.variant(Kind.TOOL, wire_name(tool), effect=effect, approval=approval, key=key)

    def _visible(self, tool: Tool, arguments: Arguments) -> Arguments:
        """The arguments, less any value that the model made up for the idempotency argument."""
        hidden = self._rules.idempotency_argument(tool["origin"])
        return {name: value for name, value in arguments.items() if name != hidden}

    def _describe(self, listed: Listed) -> Tool:
        effect = self._rules.effect(listed.name, listed.effect)
        self._check_named_arguments(listed, effect)
        hidden = self._rules.idempotency_argument(listed.name)
        return Tool(
            name=wire_name(listed.name),
            description=listed.description,
            parameters=schemas.without(listed.parameters, hidden) if hidden else listed.parameters,
            effect=effect,
            source=self.id,
            origin=listed.name,
            step=wire_name(listed.name),
        )

    def _check_named_arguments(self, listed: Listed, effect: Effect) -> None:
        known = listed.parameters.get("properties", {})
        used = [name for key in self._step_for(listed.name, effect).templates.values() for name in key.fields]
        if approval := self._rules.approvals.get(listed.name):
            used += approval._needs()
        if argument := self._rules.idempotency_arguments.get(listed.name):
            used.append(argument)
        for name in used:
            if name not in known:
                raise UsageError(f"{listed.name} of {self.name} has no argument {name!r}. {suggestion(name, known)}")

    def _perform(self, arguments: Arguments) -> Any:
        step = current_step()
        offered = (each for each in self._list(fresh=False) if self._rules.offers(each.name))
        if (listed := next((each for each in offered if wire_name(each.name) == step.name), None)) is None:
            raise NotDone(f"Server {self.name} no longer offers {step.name}.")
        argument = self._rules.idempotency_argument(listed.name)
        if argument and argument in listed.parameters.get("properties", {}):
            arguments = arguments | {argument: step.idempotency_key}
        return self._send(listed.name, arguments)
