"""How a script's agent differs from one in Python: its answer's schema, guardrails, budgets and error messages."""

from collections.abc import Callable
from typing import Any

from ripstop.agents import guard
from ripstop.agents.conversation import Conversation
from ripstop.agents.output import Output
from ripstop.agents.records import Reply
from ripstop.agents.steps import AgentHandle
from ripstop.agents.toolbox import parse_arguments
from ripstop.errors import BudgetExceeded, TurnLimitReached
from ripstop.kernel import extension
from ripstop.kernel.context import Context
from ripstop.kernel.values import digits
from ripstop.loom.numbers import fraction
from ripstop.loom.syntax.values import Schema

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
            if found := guard.personal_data_in(self._ctx, arguments):
                guard.enforce(self._ctx, self._agent.name, "block", {"a tool's arguments": found})
        await super()._act(reply)


def json_schema(node: Schema) -> dict[str, Any]:
    match node.kind:
        case "enum":
            return {"type": "string", "enum": list(dict.fromkeys(choice.value for choice in node.choices))}
        case "list":
            return {"type": "array", "items": json_schema(node.item) if node.item else {}}
        case "object":
            fields = {field.name.text: json_schema(field.schema) for field in node.fields}
            return {"type": "object", "properties": fields, "required": list(fields)}
        case _:
            return {"type": node.kind}


def as_written(value: Any, schema: dict[str, Any]) -> Any:
    """An answer, with every digit that the model wrote."""
    return digits.replaced(as_declared(value, schema), lambda number: fraction(number.text))


def as_declared(value: Any, schema: dict[str, Any]) -> Any:
    """A number or a boolean passes where a string is wanted, and becomes one."""
    if isinstance(value, dict):
        return {name: as_declared(each, schema.get("properties", {}).get(name, {})) for name, each in value.items()}
    if isinstance(value, list):
        return [as_declared(each, schema.get("items", {})) for each in value]
    return digits.dumps(value) if schema.get("type") == "string" and isinstance(value, int | float) else value


class LenientOutput(Output):
    def check(self, plain: Any) -> None:
        super().check(as_declared(plain, self.schema or {}))
