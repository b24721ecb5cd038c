"""A decision, and the workflow code that decides one of its cases. That code reaches the ledger only through steps."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from ripstop.agents.agent import Agent
from ripstop.agents.records import Spec
from ripstop.autonomy import cases
from ripstop.autonomy.calculator import as_number
from ripstop.autonomy.ladders import DecisionOptions, Ladder, rules_of
from ripstop.autonomy.records import Mode, Rules, Ticket
from ripstop.errors import InvalidValue, RipstopError, StepFailed, UsageError
from ripstop.kernel import codec, extension
from ripstop.kernel.approvals import make_request
from ripstop.kernel.context import Context
from ripstop.kernel.current import current_step
from ripstop.kernel.records import Command, Kind
from ripstop.kernel.workflows import Registry

Propose = Callable[[str], Awaitable[Any]]  # from the task to the agent's answer


@dataclass(frozen=True)
class Verdict:
    """`by` is None if the proposal stood alone, and `proposal` if the agent gave none. `case` is its ledger id."""

    choice: str
    proposal: str | None
    rung: str
    route: Mode
    by: str | None
    case: str

    def __bool__(self) -> bool:
        raise UsageError('A verdict is neither true nor false. Compare its choice: verdict.choice == "approve".')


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


def _prompt_for(task: str, choices: list[str]) -> str:
    return f"{task}\n\nChoose one of: {', '.join(choices)}. Give your choice and your reasoning."


def _proposal_in(answer: Any, choices: list[str]) -> dict[str, Any] | None:
    """The `choice`, `reasoning` and `confidence` of an answer, if it names one of the choices."""
    given = answer if isinstance(answer, dict) else {}
    said = str(given.get("choice")).strip().casefold()
    if (choice := next((each for each in choices if each.casefold() == said), None)) is None:
        return None
    return {"choice": choice, "reasoning": given.get("reasoning"), "confidence": as_number(given.get("confidence"))}


def listing(values: Mapping[str, Any]) -> str:
    """The task of a decision that has no template."""
    return "\n".join(f"{name}: {cases.as_text(value)}" for name, value in values.items())


def _record(opened: str, proposal: Any, route: Any, verdict: str, by: str | None) -> str | None:
    """The case is credited to the agent that really proposed, which a deploy may have changed since it was opened."""
    scope = opened.rpartition("/")[0] + "/"
    steps = current_step().recorded
    opening, setups = steps.by_key([opened])[opened].result, steps.by_name("setup", scope)
    ticket, template = opening["ticket"], opening["template"]
    own = (each for key, each in setups.items() if key.removeprefix(scope).partition("/")[2].startswith("setup#"))
    spec = next((each.result for each in own if each.result), None)
    ticket = ticket | {"agent": spec and cases.fingerprint(spec, template), "route": route}
    case = cases.case_of(ticket, proposal and proposal["choice"], verdict, by)
    case["confidence"], case["template"] = proposal and proposal["confidence"], codec.digest(template)
    return cases.record_case(ticket, case)


_RECORD = cases.ledger_step(_record, "ripstop", "record_case")


class Decider:
    """Decides cases. `find` runs in a step, and gives the rules and the agent that a `definition` stands for."""

    def __init__(self, owner: str, find: Callable[[Any], tuple[Rules, Spec]]) -> None:
        def open(definition: Any, task: str, values: Any, draw: float, at: float) -> Any:
            rules, spec = find(definition)
            ticket = cases.open_case(rules, cases.fingerprint(spec, rules["task"]), task, values, draw, at)
            return {"ticket": ticket, "template": rules["task"]}

        self._open = cases.ledger_step(open, owner, "open_case")

    def register(self, registry: Registry) -> None:
        cases.register_climbing(registry)
        registry.add_step(_RECORD)
        registry.add_step(self._open)

    async def decide(
        self, ctx: Context, rules: Rules, propose: Propose, task: str, values: Any, at: float, definition: Any = None
    ) -> Verdict:
        """Decide one case, in a scope of its own. The first step's result fixes all the rest, so a deploy is safe."""
        asked = {"definition": definition, "task": task, "values": values, "draw": ctx.random(), "at": at}
        plain = extension.to_json(ctx, asked, f"The case of {rules['name']}")
        opening = extension.call(ctx, self._open, plain, rules["name"])
        try:
            ticket: Ticket = (await opening)["ticket"]
        except StepFailed as failure:
            if failure.type in (UsageError.__name__, InvalidValue.__name__):
                raise
            choice, by = await _ask(ctx, rules["name"], task, rules["choices"], rules["ask"], cases.UNREADABLE, None)
            return Verdict(choice, None, rules["rungs"][0]["name"], "blind", by, "")
        return await _decide(ctx, ticket, opening.key, propose)


async def _decide(ctx: Context, ticket: Ticket, opened: str, propose: Propose) -> Verdict:
    async def proposed() -> dict[str, Any] | None:
        try:
            return _proposal_in(await propose(_prompt_for(ticket["task"], ticket["choices"])), ticket["choices"])
        except RipstopError as error:
            ctx.log.warning("The agent of %s made no proposal: %s", ticket["decision"], type(error).__name__)
            return None

    async def record(verdict: str, by: str | None) -> str | None:
        kept = proposal and {"choice": proposal["choice"], "confidence": proposal["confidence"]}
        facts = {"opened": opened, "proposal": kept, "route": route, "verdict": verdict, "by": by}
        try:
            return await extension.call(ctx, _RECORD, facts)  # type: ignore[no-any-return]
        except StepFailed:
            return cases.UNWRITABLE

    # On a blind case the proposal does not exist until the person has decided, so nothing can show it.
    route, why = ticket["route"], ticket["why"]
    proposal = None if route == "blind" else await proposed()
    if route == "autonomous" and proposal and not (why := await record(proposal["choice"], None)):
        return Verdict(proposal["choice"], proposal["choice"], ticket["rung"], route, None, ticket["id"])
    if route != "blind":
        route, why = "confirm", why if proposal else "The agent made no proposal."
    choice, by = await _ask(ctx, ticket["decision"], ticket["task"], ticket["choices"], ticket["ask"], why, proposal)
    if route == "blind":
        proposal = await proposed()
    if problem := await record(choice, by):
        ctx.log.warning("A case of %s was not recorded. %s", ticket["decision"], problem)
    return Verdict(choice, proposal["choice"] if proposal else None, ticket["rung"], route, by, ticket["id"])


async def _ask(
    ctx: Context, decision: str, task: str, choices: list[str], role: str | None, why: str | None, proposal: Any
) -> tuple[str, str]:
    """The choice, and who made it."""
    shown = proposal and f"The agent proposes {proposal['choice']}: {proposal['reasoning'] or 'it gave no reason.'}"
    question = "\n\n".join(filter(None, (f"Decide {decision}: {', '.join(choices)}?", why, task, shown)))
    request = make_request(role, None, question=question, schema={"type": "string", "enum": choices})
    command = Command(Kind.QUESTION, decision, codec.dumps({"question": question}), request=request)
    answer = extension.issue_comparing(ctx, command, None)
    return await answer, (answer.decision or {}).get("by", "")
