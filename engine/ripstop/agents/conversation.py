"""The ReAct loop. It is workflow code, and which steps it asks for depends on the journal alone."""

import asyncio
from collections.abc import Mapping
from typing import Any

from ripstop.agents.observations import observe
from ripstop.agents.output import Output
from ripstop.agents.records import Observation, Reply, Spec, Task, Turn
from ripstop.agents.steps import AgentSteps
from ripstop.agents.toolbox import Toolbox, parse_arguments
from ripstop.errors import InvalidValue, NotDone, StepFailed, TurnLimitReached, UsageError
from ripstop.kernel import codec
from ripstop.kernel.context import Context
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.records import Command, Kind
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.steps import Step
from ripstop.tools.source import Tool

# Changing these would change which steps a stored run asks for.
_MODEL_PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
_SETUP_PAUSES = (1.0, 2.0)
_LONGEST_RETRY_AFTER = 3600.0
_MOST_CORRECTIONS = 2


class Conversation:
    """One prompt, taken to its answer."""

    def __init__(self, ctx: Context, agent: str, steps: AgentSteps, toolbox: Toolbox, output: Output) -> None:
        self._ctx, self._agent, self._steps, self._toolbox, self._output = ctx, agent, steps, toolbox, output
        self._run = ctx._execution.start

    async def answer(self, prompt: str) -> Any:
        task = Task(prompt=prompt, output=self._output.schema)
        setup = await self._persist(self._steps.setup, task, _SETUP_PAUSES, compared=prompt)
        spec: Spec = setup.result()
        turn = Turn(setup=setup.key, after=None, observations=[], correction=None)
        corrections = 0
        for turns_left in reversed(range(spec["max_turns"])):
            asked = await self._persist(self._steps.model, turn, _MODEL_PAUSES, compared=turn["after"])
            reply: Reply = asked.result()
            turn = Turn(setup=setup.key, after=asked.key, observations=[], correction=None)
            if reply["message"].get("tool_calls"):
                if turns_left:  # otherwise the model would never hear what its calls did
                    turn["observations"] = await self._act(reply, spec["tools"])
                continue
            try:
                return self._parse(reply)
            except InvalidValue as error:
                if corrections == _MOST_CORRECTIONS or not turns_left:
                    problem = f"Agent {self._agent} gave no usable answer; of its last, {error}."
                    raise StepFailed(asked.key, "InvalidAnswer", problem) from None
                corrections += 1
                turn["correction"] = f"That answer cannot be used: {error}. Answer again."
        raise TurnLimitReached(
            f"Agent {self._agent} was still calling tools at its limit of {spec['max_turns']} turns; "
            "the calls of its last turn were not made. Raise max_turns, or narrow the task."
        )

    def _parse(self, reply: Reply) -> Any:
        if reply["finish_reason"] == "length":
            raise InvalidValue("it was cut off at the token limit (max_tokens), so it must be shorter")
        return self._output.parse(reply["message"].get("content") or "")

    async def _act(self, reply: Reply, tools: list[Tool]) -> list[Observation]:
        by_name = {tool["name"]: tool for tool in tools}
        futures = [
            self._start(by_name[call["function"]["name"]], parse_arguments(call["function"]))
            for call, refusal in zip(reply["message"]["tool_calls"], reply["refusals"], strict=True)
            if refusal is None
        ]
        await asyncio.gather(*futures, return_exceptions=True)
        return [observe(future) for future in futures]

    def _start(self, tool: Tool, arguments: Arguments) -> StepFuture:
        try:
            command = self._toolbox.command(tool, arguments, self._run)
        except InvalidValue as error:
            # A deploy may have removed or changed the tool since. On replay this stands in for the stored
            # step, whose outcome is used; otherwise it fails, and the model is told why.
            stand_in = self._steps.refuse.variant(Kind.TOOL, tool["step"], effect=tool["effect"])
            command = stand_in.command({"reason": str(error)}, (), self._run)
        return self._issue(command, compared=arguments)

    async def _persist(
        self, step: Step[..., Any], arguments: Mapping[str, Any], pauses: tuple[float, ...], compared: Any
    ) -> StepFuture:
        """The first try at `step` that succeeds. Each try is a step of its own, and a pause holds no worker."""
        remaining = iter(pauses)
        while True:
            future = self._issue(step.command(dict(arguments), (), self._run), compared)
            try:
                await future
            except StepFailed as failure:
                if failure.type == UsageError.__name__:
                    raise UsageError(failure.message) from None
                pause, retry_after = next(remaining, None), failure.details.get("retry_after")
                if pause is None or not _may_pass(failure) or (retry_after or 0) > _LONGEST_RETRY_AFTER:
                    raise
                await self._ctx.sleep(pause * (1 + self._ctx.random() / 4) if retry_after is None else retry_after)
            else:
                return future

    def _issue(self, command: Command, compared: Any) -> StepFuture:
        """Replay compares only `compared`, and not the wording or the types that a deploy may change."""
        command.digest = codec.digest(compared)
        return self._ctx._execution.issue(command)


def _may_pass(failure: StepFailed) -> bool:
    return bool(failure.details.get("transient")) or failure.type in (NotDone.__name__, TimeoutError.__name__)
