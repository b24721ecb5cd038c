"""Where a script's agent differs from one in Python: in a guardrail, at the end of a budget, and in what it advises."""

from collections.abc import Callable
from typing import Any

from ripstop.agents import guarding
from ripstop.agents.conversation import Conversation
from ripstop.agents.records import Reply
from ripstop.agents.steps import AgentHandle
from ripstop.agents.toolbox import parse_arguments
from ripstop.errors import BudgetExceeded, TurnLimitReached
from ripstop.kernel import extension
from ripstop.kernel.context import Context
from ripstop.kernel.values import digits
from ripstop.loom.declarations.answers import as_declared, as_written

_IN_A_SCRIPT = {
    'set on_limit="pause"': "write `when_exhausted: ask` in a `budget` block",
    "tokens= or calls=": "`tokens` or `calls`",
    "max_turns": "`max_iterations`",
}


class ScriptConversation(Conversation):
    compares_prompt = False  # the script is pinned, so only ripstop's own words in it could differ

    def __init__(self, ctx: Context, handle: AgentHandle, schema: dict[str, Any] | None, screened: bool) -> None:
        super().__init__(ctx, handle, self._answer_from)
        self._schema, self._screened = schema or {}, screened

    async def value(
        self, prompt: str, session: str | None, user: str | None, keep: Callable[[str], None] | None
    ) -> Any:
        """The answer. If a budget cuts the agent off after a reply, `keep` gets what it has before that is raised."""
        try:
            return (await self.answer(prompt, session, user=user)).value
        except (BudgetExceeded, TurnLimitReached) as error:
            for python, loom in _IN_A_SCRIPT.items():
                error.args = (str(error).replace(python, loom),)
            if keep and self._reply and isinstance(error, BudgetExceeded):
                is_unchecked = self._spec["output"] is not None or self._spec["bias"] == "block"
                keep("" if is_unchecked else self._reply["message"].get("content") or "")
            raise

    def _answer_from(self, plain: Any, step: str) -> Any:
        if extension.start_of(self._ctx).format == 1:
            return as_declared(digits.replaced(plain, float), self._schema)
        return as_written(plain, self._schema)

    async def _act(self, reply: Reply) -> None:
        if self._screened:  # all the calls, before any is made
            calls = zip(reply["message"]["tool_calls"], reply["refusals"], strict=True)
            arguments = [parse_arguments(call["function"]) for call, refusal in calls if refusal is None]
            if found := guarding.personal_data_in(self._ctx, arguments):
                guarding.heed(self._ctx, self._agent.name, "block", {"a tool's arguments": found})
        await super()._act(reply)
