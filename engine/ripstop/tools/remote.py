"""What all tool servers have in common. A kind of server adds only how to list its tools and how to call one."""

import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, Unpack

from ripstop.base.durations import Duration, seconds
from ripstop.errors import InvalidValue, NotDone, UsageError, suggestion
from ripstop.kernel import extension
from ripstop.kernel.approvals import Approval, description_of, parameters_needed
from ripstop.kernel.context import Context
from ripstop.kernel.current import current_step
from ripstop.kernel.names import check_name
from ripstop.kernel.records import Command, Effect, Kind, Start
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry
from ripstop.tools import schemas
from ripstop.tools.failures import ToolError, ToolRefused, is_declared
from ripstop.tools.rules import ALL, Reconciler, RuleOptions, Rules
from ripstop.tools.source import Tool, ToolSource, fingerprinted, wire_name

F = TypeVar("F", bound=Callable[..., Any])

CONNECT_TIMEOUT = 60.0  # a server may have to be downloaded first
LARGEST_REPLY = 16 * 1024 * 1024
TOO_LARGE = "its reply is larger than 16 MiB"
MOST_TOOLS = 10_000
_GRACE = 5.0
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,127}")


@dataclass(frozen=True, slots=True)
class Listed:
    """A tool as its server describes it. `effect` is "once" unless the server is believed."""

    name: str
    description: str
    parameters: schemas.Schema
    effect: Effect = "once"
    read_only: bool | None = None  # what the server claims, believed or not


class RemoteSource(ToolSource):
    """A server of tools. A step's input is just the tool's arguments, so that is what an approver sees and edits."""

    def __init__(self, protocol: str, name: str, timeout: Duration, **rules: Unpack[RuleOptions]) -> None:
        self.name = check_name(name, "A server's name")
        self.id = f"{protocol}:{name}"
        self.timeout = seconds(timeout, f"timeout= of {name}")
        if self.timeout == 0:
            raise UsageError(f'timeout= of {name} is zero. Write a length of time, such as "30s".')
        self._rules = Rules(name, **rules)
        self.required = bool(rules.get("required"))
        self._registries: list[Registry] = []
        self._reconcilers: dict[str, Reconciler] = {}  # by tool
        self.step = self._new_step(self.id)
        self._lookup = Step(self._look_up, f"{self.id}:look_up").variant(
            Kind.STEP, f"{name[:150]}.look_up", effect="read", timeout=2 * CONNECT_TIMEOUT + _GRACE
        )
        for tool, effect in self._rules.effects.items():  # the step checks the effect and normalises it
            self._rules.effects[tool] = self.step.variant(Kind.TOOL, effect=effect).policy.effect
        for tool in self._rules.keys:
            self._step_for(tool, "once")

    @abstractmethod
    def _list(self, *, fresh: bool) -> list[Listed]:
        """The server's tools; unless `fresh`, a list that this process got earlier will do. Raises NotDone."""

    @abstractmethod
    def _send(self, tool: str, arguments: Arguments) -> Any:
        """The result of a call. Raises NotDone if it was never sent, ToolError or OutcomeUnknown."""

    def register(self, registry: Registry) -> None:
        super().register(registry)
        for step in (self._lookup, *(each.step for each in self._reconcilers.values())):
            registry.add_step(step)
        self._registries.append(registry)

    def reconcile(self, tool: str, /, *, in_flight: Duration | None = None) -> Callable[[F], F]:
        """Register the function that finds out whether a call of `tool` happened, as `Step.reconcile` does.

        It takes any of the tool's arguments by name, and returns the result or raises NotDone.
        """
        if not isinstance(tool, str) or tool == ALL:
            raise UsageError(f'A reconcile function is for one tool. Name it: @{self.name}.reconcile("refund")')

        def declare(function: F) -> F:
            if tool in self._reconcilers:
                raise UsageError(f"{tool} of {self.name} has two reconcile functions. Keep one.")
            step = self._new_step(f"{self.id}:tool:{_step_name(tool)}")
            self._reconcilers[tool] = Reconciler(step, function, in_flight)
            for registry in self._registries:
                registry.add_step(step)
            return function

        return declare

    def consult(self, tool: str, /, **arguments: Any) -> Any:
        """Call a `read` tool from inside a step or a reconcile function. Raises ToolError if that fails."""
        try:
            if self.meaning(self._look_up(tool, arguments), arguments) is not None:
                raise UsageError(f'consult only reads, and this call of {tool} does not have the effect "read".')
            return self._send(tool, arguments)
        except NotDone as error:  # this is about the look-up, not the call being reconciled
            raise ToolError(str(error)) from None

    async def call(self, ctx: Context, tool: str, /, **arguments: Any) -> Any:
        """Call one tool from a workflow, with no model, under the tool's effect, key and approval."""
        if not self._registries:
            raise UsageError(f"No worker knows {self.name}. Declare it outside the workflow: app.use({self.name}).")
        signature = self.step.code.signature
        plain = signature.dump(signature.check(arguments))
        # What the server says of the tool is recorded first, so that a replay does not depend on the server.
        found = await extension.call_checked(ctx, self._lookup, {"tool": tool, "arguments": plain})
        return await extension.issue(ctx, self.command(found, plain, extension.start_of(ctx)))

    def needs_approval(self, tool: Tool) -> bool:
        """Whether a call may wait for a person. An approval with `when=` holds only some calls."""
        return self.approval_of(tool) is not None

    def approval_of(self, tool: Tool) -> Approval | None:
        return self._step_for(tool["origin"], self._rules.effect(tool["origin"], tool["effect"])).approval

    def close(self) -> None:
        """Close this process's connections to the source. The next call opens them again."""

    def discover(self) -> list[Tool]:
        listed = self._list(fresh=True)
        if len({each.name for each in listed}) < len(listed):
            raise NotDone(f"Server {self.name} lists two tools under one name, so a call could reach either.")
        self._rules.check_tools(known := [each.name for each in listed])
        if wrong := min(self._reconcilers.keys() - known, default=None):
            raise UsageError(f"{self.name} has no tool {wrong!r} to reconcile. {suggestion(wrong, known)}")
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

    def meaning(self, tool: Tool, arguments: Arguments) -> Arguments | None:
        return None if self._rules.effect(tool["origin"], tool["effect"]) == "read" else arguments

    def command(self, tool: Tool, arguments: Arguments, start: Start) -> Command:
        self._check_offered(tool)
        step = self._step_for(tool["origin"], self._rules.effect(tool["origin"], tool["effect"]))
        visible = self._visible(tool, arguments)
        command = step.command(visible, visible, start)
        if command.standby and step.approval:
            schema = schemas.only(tool["parameters"], step.approval.editable) if step.approval.editable else None
            description = description_of(tool["description"])
            command.standby = replace(command.standby, schema=schema, takes_json=True, description=description)
            command.request = command.request and command.standby
        return command

    def _new_step(self, name: str) -> Step[..., Any]:
        def perform(**arguments: Any) -> Any:
            return self.perform(current_step().name, arguments)

        return Step(perform, name, timeout=CONNECT_TIMEOUT + self.timeout + _GRACE, refusals=ToolRefused)

    def _look_up(self, tool: str, arguments: dict[str, Any]) -> Any:
        tools = {each["origin"]: each for each in self.discover()}
        if tool not in tools:
            raise InvalidValue(f"{self.name} offers no tool {tool!r:.80}. {suggestion(tool[:80], tools)}")
        self.check(tools[tool], arguments)
        return tools[tool]

    def _check_offered(self, tool: Tool) -> None:
        if not self._rules.offers(tool["origin"]):
            raise InvalidValue(f"{tool['name']} is no longer available.")

    def _is_gated(self, tool: str, effect: Effect) -> bool:
        """Whether the tool needs approval where no rule says."""
        return effect != "read"

    def _step_for(self, tool: str, effect: Effect) -> Step[..., Any]:
        approval, key = self._rules.approval(tool, self._is_gated(tool, effect)), self._rules.keys.get(tool)
        step = self._reconcilers[tool].step if tool in self._reconcilers and effect == "once" else self.step
        return step.variant(Kind.TOOL, _step_name(tool), effect=effect, approval=approval, key=key)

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
            step=_step_name(listed.name),
        )

    def _check_named_arguments(self, listed: Listed, effect: Effect) -> None:
        known = listed.parameters.get("properties", {})
        used = [name for key in self._step_for(listed.name, effect).templates.values() for name in key.fields]
        if approval := self._rules.approvals.get(listed.name):
            used += parameters_needed(approval)
        if argument := self._rules.idempotency_arguments.get(listed.name):
            used.append(argument)
        if reconciler := self._reconcilers.get(listed.name):
            if effect != "once":
                raise UsageError(f'{listed.name} of {self.name} has effect="{effect}", so it needs no reconcile.')
            used += reconciler.needs
        for name in used:
            if name not in known:
                raise UsageError(f"{listed.name} of {self.name} has no argument {name!r}. {suggestion(name, known)}")

    def perform(self, step: str, arguments: Arguments) -> Any:
        """Make a call to the tool whose `step` this is. Runs in a step."""
        # This worker's list may be older than the one that the run was given.
        if (listed := self._find(step, fresh=False) or self._find(step, fresh=True)) is None:
            raise NotDone(f"Server {self.name} no longer offers {step}.")
        argument = self._rules.idempotency_argument(listed.name)
        if argument and argument in listed.parameters.get("properties", {}):
            arguments = arguments | {argument: current_step().idempotency_key}
        try:
            return self._send(listed.name, arguments)
        except ToolError as error:
            if is_declared(error, self._rules.refusals(listed.name)):
                raise ToolRefused(str(error)) from None
            raise

    def _find(self, step: str, *, fresh: bool) -> Listed | None:
        named = (each for each in self._list(fresh=fresh) if _step_name(each.name) == step)
        return next((each for each in named if self._rules.offers(each.name)), None)


def sources_in(registry: Registry) -> list[RemoteSource]:
    """The servers and built-in tools that have been registered, each known by its look-up step."""
    owners = (getattr(step.code.function, "__self__", None) for step in registry.steps.values())
    return [owner for owner in owners if isinstance(owner, RemoteSource)]


def _step_name(tool: str) -> str:
    """The name of a tool's step. A worker finds the tool by it, so it must be unique."""
    return tool if _PLAIN_NAME.fullmatch(tool) else fingerprinted(tool, tool)
