"""A decision's definition in Python."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ripstop.agents.agent import Agent
from ripstop.agents.records import Spec
from ripstop.autonomy.decider import Decider, Verdict, listing
from ripstop.autonomy.ladders import DecisionOptions, Ladder, rules_of
from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel import extension
from ripstop.kernel.context import Context
from ripstop.kernel.workflows import Registry


class Decision:
    """A choice that an agent proposes, and makes alone only as far as its record has earned. Use it in `ctx.decide`."""

    def __init__(
        self, name: str, agent: Agent, choices: Sequence[str], ladder: Ladder, **options: Unpack[DecisionOptions]
    ) -> None:
        if not isinstance(agent, Agent):
            raise UsageError(f"agent= of {name} takes what app.agent(...) returns, and {agent!r:.80} is not that.")
        if agent._options.get("confidence"):
            fix = 'Remove it, and give a rung escalate="case.confidence < 0.8".'
            raise UsageError(
                f"{agent.name} has confidence=, but the ladder of {name} says when a person is asked. {fix}"
            )
        self.name, self.agent, self.rules = name, agent, rules_of(name, choices, ladder, **options)
        fields = {"choice": {"type": "string", "enum": self.rules["choices"]}, "reasoning": {"type": "string"}}
        self.schema: dict[str, Any] = agent._code.output.schema or {
            "type": "object",
            "properties": fields,
            "required": list(fields),
        }
        if "choice" not in self.schema.get("properties", {}):
            raise UsageError(f"The output= of {agent.name} needs a field `choice` to propose for {name}.")
        self._decider = Decider(f"decision.{name}", lambda definition: (self.rules, self.pin()))

    def __repr__(self) -> str:
        return f"<decision {self.name}>"

    def register(self, registry: Registry) -> None:
        self.agent.register(registry)
        self._decider.register(registry)

    def pin(self) -> Spec:
        """The agent as it proposes. It may ask tool servers, so it is not for workflow code."""
        spec = self.agent._code.pin()
        spec["output"] = self.schema
        return spec

    async def propose(self, ctx: Context, prompt: str) -> Any:
        return await ctx.agent(self.agent, prompt, output=self.schema)

    async def decide_case(self, ctx: Context, case: Mapping[str, Any]) -> Verdict:
        """The workflow code behind `ctx.decide`."""
        plain = extension.to_json(ctx, dict(case), f"The case of {self.name}")
        try:
            task = self.rules["task"].format_map(plain) if self.rules["task"] else listing(plain)
        except (LookupError, ValueError, AttributeError, TypeError) as error:
            raise InvalidValue(f"task= of {self.name} cannot be filled from this case: {error!r}.") from None
        values = {name: plain.get(name) for name in self.rules["remember"]}
        with ctx.scope(self.name):
            return await self._decider.decide(
                ctx, self.rules, lambda prompt: self.propose(ctx, prompt), task, values, ctx.now().timestamp()
            )
