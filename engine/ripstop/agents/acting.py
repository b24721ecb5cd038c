"""Makes the tool calls of a reply. It is workflow code."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from ripstop.agents.confidence import doubt, split_call
from ripstop.agents.issuing import command_for, issue
from ripstop.agents.observations import observe, shorten_error
from ripstop.agents.records import Observation, Reply, Spec
from ripstop.agents.repeats import REPEATED, Effects
from ripstop.agents.steps import Speaker
from ripstop.agents.toolbox import DELEGATE, Toolbox, parse_arguments
from ripstop.errors import InvalidValue, RipstopError, UsageError
from ripstop.kernel.context import Context
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.records import Kind, Request
from ripstop.kernel.signatures import Arguments
from ripstop.tools.source import Tool

# Has an agent answer a prompt. Gives where the answer is recorded, and the result of that step.
Consult = Callable[[Speaker, Any], Coroutine[Any, Any, tuple[Observation, Any]]]

_PARTLY = "It may have done part of the work."


class Actions:
    """The calls of one reply, which start at once."""

    def __init__(
        self, ctx: Context, speaker: Speaker, spec: Spec, reply: Reply, effects: Effects, consult: Consult
    ) -> None:
        self._ctx, self._speaker, self._spec, self._effects, self._consult = ctx, speaker, spec, effects, consult
        self._calls: list[tuple[asyncio.Future[Any], bool]] = []  # each with whether it is an earlier one
        self._started: list[tuple[Tool, Arguments, StepFuture]] = []
        self.results: dict[str, Any] = {}  # by step, once observed
        tools = {tool["name"]: tool for tool in spec["tools"]}
        calls = (call["function"] for call in reply["message"]["tool_calls"])
        for call, refusal, meaning in zip(calls, reply["refusals"], reply["meanings"], strict=True):
            if refusal is None:
                self._calls.append(self._start(tools[call["name"]], parse_arguments(call), meaning))

    async def finish(self) -> None:
        """Wait for every call. If this is cancelled, calls with an effect still give their true outcome first."""
        await asyncio.gather(*(future for future, _ in self._calls), return_exceptions=True)
        for tool, arguments, step in self._started:
            if edit := (step.decision or {}).get("edit"):  # the model is told of it, and may ask for just that
                self._effects.add(tool, arguments | edit, step)
        for future, _ in self._calls:
            if not isinstance(future, StepFuture) and not future.cancelled():
                future.result()  # raises what no model can put right

    def observations(self) -> list[Observation]:
        return [self._observe(future, repeated) for future, repeated in self._calls]

    def _start(self, tool: Tool, written: Arguments, meaning: Arguments | None) -> tuple[asyncio.Future[Any], bool]:
        """Whether a call has an effect is taken from the reply's record, since a deploy may change the tool."""
        arguments, stated = split_call(tool, written)
        unsure = doubt(self._spec.get("confidence"), stated)
        if tool["source"] == DELEGATE:
            return asyncio.ensure_future(self._delegate(tool, arguments["prompt"])), False
        if meaning is None or _may_repeat(tool, arguments) or tool["name"] in self._spec["repeatable"]:
            return call_tool(self._ctx, self._speaker, tool, arguments, unsure), False
        meant = arguments | meaning
        if earlier := self._effects.earlier(tool, meant) or self._effects.earlier(tool, arguments):
            return earlier, True
        future = call_tool(self._ctx, self._speaker, tool, arguments, unsure)
        for spelling in (meant, arguments):  # as written too, in case a deploy changes what it means
            self._effects.add(tool, spelling, future)
        self._started.append((tool, meant, future))
        return future, False

    async def _delegate(self, tool: Tool, prompt: Any) -> tuple[Observation, Any]:
        name = tool["origin"]
        if delegate := self._speaker.toolbox.delegates.get(name):
            speaker = delegate.speaker
        else:  # removed by a deploy, so this agent's own steps stand in
            speaker = Speaker(name, self._speaker.steps, Toolbox(name, ()), missing=f"{name} is no longer available.")
        try:
            return await self._consult(speaker, prompt)
        except UsageError:
            raise
        except RipstopError as error:
            return Observation(error=shorten_error(f"Error: agent {name} gave no answer. {_PARTLY} {error}")), None

    def _observe(self, future: asyncio.Future[Any], repeated: bool) -> Observation:
        if isinstance(future, StepFuture):
            observation = observe(future)
            result = None if "error" in observation else future.result()
        elif future.done() and not future.cancelled() and future.exception() is None:
            observation, result = future.result()
        else:
            observation, result = Observation(error=f"Error: the agent was stopped before its answer. {_PARTLY}"), None
        if "error" not in observation:
            self.results[observation["step"]] = result
        if repeated:
            observation["note"] = f"{REPEATED}\n{observation.get('note', '')}".strip()
        return observation


def call_tool(
    ctx: Context, speaker: Speaker, tool: Tool, arguments: Arguments, doubt: Request | None = None
) -> StepFuture:
    """With a `doubt`, a call that has an effect is held, under the tool's own rule if that holds it too."""
    try:
        command = speaker.toolbox.command(tool, arguments, ctx._execution.start)
    except InvalidValue as error:
        # A deploy may have removed or changed the tool since. On replay this stands in for the stored
        # step, whose outcome is used; otherwise it fails, and the model is told why.
        stand_in = speaker.steps.refuse.variant(Kind.TOOL, tool["step"], effect=tool["effect"])
        command = command_for(ctx, stand_in, {"reason": str(error)})
    else:
        if doubt and command.policy and command.policy.effect != "read":
            command.request = replace(command.request, reason=doubt.reason) if command.request else doubt
    return issue(ctx, command, compared=arguments)


def _may_repeat(tool: Tool, arguments: Arguments) -> bool:
    when = tool.get("repeatable", False)
    return when if isinstance(when, bool) else all(arguments.get(name) == value for name, value in when.items())
