"""Makes the tool calls of a reply. It is workflow code."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from ripstop.agents.confidence import review_request, split_call
from ripstop.agents.earlier_calls import REPEATED, RepeatGuard
from ripstop.agents.guard import enforce
from ripstop.agents.observations import observe, shorten_error
from ripstop.agents.records import Admission, Observation, Reply, Setup
from ripstop.agents.steps import AgentHandle
from ripstop.agents.toolbox import DELEGATE, Toolbox, parse_arguments
from ripstop.errors import InvalidValue, RipstopError, UsageError
from ripstop.kernel import extension
from ripstop.kernel.approvals import description_of
from ripstop.kernel.context import Context
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.records import Command, Kind, Request
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.values.fingerprints import like
from ripstop.memory.steps import MEMORY
from ripstop.tools.source import Tool

# Has an agent answer a prompt. Gives where the answer is recorded, and the result of that step.
Consult = Callable[[AgentHandle, Any], Coroutine[Any, Any, tuple[Observation, Any]]]

_PARTLY = "It may have done part of the work."


class Actions:
    """The calls of one reply, which run at once."""

    def __init__(self, ctx: Context, handle: AgentHandle, spec: Setup, repeats: RepeatGuard, consult: Consult) -> None:
        self._ctx, self._agent, self._spec, self._repeats, self._consult = ctx, handle, spec, repeats, consult
        self._calls: list[tuple[asyncio.Future[Any], bool]] = []  # each with whether it repeats an earlier call
        self._started: list[tuple[Tool, Arguments, StepFuture]] = []
        self._recordings: list[asyncio.Future[None]] = []  # tasks that record approvals as evidence for a ladder
        self._savings: list[StepFuture] = []  # steps that save facts to memory
        self.results: dict[str, Any] = {}  # by step, once observed

    async def make(self, reply: Reply, setup: str, began: float) -> None:
        """Start every call and wait. If this is cancelled, calls with an effect still give their true outcome first."""
        tools = {tool["name"]: tool for tool in self._spec["tools"]}
        calls = (call["function"] for call in reply["message"]["tool_calls"])
        try:
            for call, refusal, meaning in zip(calls, reply["refusals"], reply["meanings"], strict=True):
                if refusal is None:
                    tool, written = tools[call["name"]], parse_arguments(call)
                    self._calls.append(await self._start(tool, written, meaning, setup, began))
        except asyncio.CancelledError:  # while a ladder was consulted
            for future, _ in self._calls:
                future.cancel()
            await self._wait()
            raise
        await self._wait()
        for tool, arguments, step in self._started:
            if edit := (step.decision or {}).get("edit"):  # the model is told of it, and may ask for just that
                self._repeats.add(tool, arguments | like(edit, arguments), step)
        for future, _ in self._calls:
            if not isinstance(future, StepFuture) and not future.cancelled():
                future.result()  # raises the errors that the model cannot fix
        for saving in self._savings:
            if not saving.cancelled() and saving.exception() is None:
                enforce(self._ctx, self._agent.name, self._spec["pii"], saving.result().get("findings", {}))

    def observations(self) -> list[Observation]:
        return [self._observe(future, repeated) for future, repeated in self._calls]

    async def _wait(self) -> None:
        await asyncio.gather(*(future for future, _ in self._calls), *self._recordings, return_exceptions=True)

    async def _start(
        self, tool: Tool, written: Arguments, meaning: Arguments | None, setup: str, began: float
    ) -> tuple[asyncio.Future[Any], bool]:
        """Start a call, or find the one that it repeats. The reply's record says if it has an effect, not the code."""
        arguments, stated = split_call(tool, written)
        if tool["source"] == DELEGATE:
            return asyncio.ensure_future(self._delegate(tool, arguments["prompt"])), False
        if tool["source"] == MEMORY:
            fact = {"setup": setup, "fact": arguments["fact"]}
            self._savings.append(extension.call(self._ctx, self._agent.steps.save_fact, fact, compared=arguments))
            return self._savings[-1], False
        repeatable = meaning is None or _may_repeat(tool, arguments) or tool["name"] in self._spec["repeatable"]
        # Also compare the call as written, in case a deploy changes what it means.
        spellings = [] if repeatable else [arguments | (meaning or {}), arguments]
        unsure = review_request(self._spec.get("confidence"), stated) if tool.get("rated") else None
        gate, admission = self._agent.steps.gate, None

        def again() -> str | None:
            return None if repeatable else self._repeats.by_tool.reason_to_hold(tool)

        if gate and tool["source"] in self._spec.get("governed", ()) and not self._earlier(tool, spellings):
            is_held = unsure is not None or (again() is not None and tool["source"] not in gate.keyed)
            admission = await gate.admit(self._ctx, setup, began, tool, arguments, is_held)
        if earlier := self._earlier(tool, spellings):  # also one that another agent made in the meantime
            return earlier, True
        future = call_tool(self._ctx, self._agent, tool, arguments, unsure, admission, again(), self._spec.get("user"))
        if meaning is not None:
            self._repeats.by_tool.add(tool, arguments, future)
        if gate and admission and admission["ticket"]:
            self._recordings.append(asyncio.ensure_future(gate.record(self._ctx, admission, arguments, future)))
        for spelling in spellings:
            self._repeats.add(tool, spelling, future)
        if spellings:
            self._started.append((tool, spellings[0], future))
        return future, False

    def _earlier(self, tool: Tool, spellings: list[Arguments]) -> StepFuture | None:
        return next(filter(None, (self._repeats.earlier(tool, each) for each in spellings)), None)

    async def _delegate(self, tool: Tool, prompt: Any) -> tuple[Observation, Any]:
        name = tool["origin"]
        if (handle := self._agent.delegates.get(name)) is None:  # a deploy removed it; our own steps stand in
            handle = AgentHandle(name, self._agent.steps, Toolbox(name, ()), missing=f"{name} is no longer available.")
        try:
            return await self._consult(handle, prompt)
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
    ctx: Context,
    handle: AgentHandle,
    tool: Tool,
    arguments: Arguments,
    review: Request | None = None,
    admission: Admission | None = None,
    again: str | None = None,
    user: str | None = None,
) -> StepFuture:
    """With a `review`, a call that has an effect is held, under the tool's own rule if that holds it too.

    `again` describes the tool's earlier calls. With it, a call that has an approval rule and no key is always held.
    """
    try:
        command = handle.toolbox.command(tool, arguments, extension.start_of(ctx))
        extension.check_masks(ctx, command)
    except InvalidValue as error:
        # A deploy may have removed or changed the tool since. On replay this stands in for the stored
        # step, whose outcome is used; otherwise it fails, and the model is told why.
        stand_in = handle.steps.refuse.variant(Kind.TOOL, tool["step"], effect=tool["effect"])
        command = extension.internal_command(ctx, stand_in, {"reason": str(error)})
    else:
        if admission and command.request:
            # The count is looked at here too, since a deploy may have raised it after the ladder was asked.
            alone, why = admission["alone"] and command.request.approvers == 1, admission["why"]
            command.request = None if alone else replace(command.request, reason=why or command.request.reason)
        if not (command.policy and command.policy.effect != "read"):
            review = None
        if again and command.standby and command.business_key is None:
            # In a run of format 1, `insist` marks just the calls that its release would not have held.
            insist = extension.start_of(ctx).format == 1 and command.request is None
            command.request = replace(command.request or command.standby, reason=again, insist=insist)
        else:
            again = None
        if review:
            reason = f"{review.reason}\n{again}" if again else review.reason
            command.request = replace(_for_review(command, review, tool), reason=reason)
    command.user = user
    return extension.issue_comparing(ctx, command, compared=arguments)


def _for_review(command: Command, review: Request, tool: Tool) -> Request:
    """An unsure call never gets by with fewer approvers than its tool's rule asks, or with no role."""
    if command.request:
        return replace(command.request, role=command.request.role or review.role)
    if (own := command.standby) is None:
        return replace(review, description=description_of(tool["description"]))
    # Its rule lets this call pass. An edit could make it one that needs the rule's role, so there is none.
    terms = replace(own, expires=review.expires, schema=None)
    if review.role in (None, own.role):
        return terms
    return replace(terms, role=review.role, escalate_after=None, escalate_to=None)


def _may_repeat(tool: Tool, arguments: Arguments) -> bool:
    when = tool.get("repeatable", False)
    return when if isinstance(when, bool) else all(arguments.get(name) == value for name, value in when.items())
