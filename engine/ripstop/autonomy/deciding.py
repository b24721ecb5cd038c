"""Settles one case. `decide` and `climb` are workflow code, and the ledger is reached only through their steps."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ripstop.agents.issuing import command_for, issue
from ripstop.agents.records import Spec
from ripstop.autonomy.evaluation import as_number
from ripstop.autonomy.ledger import BrokenLedger
from ripstop.autonomy.records import Case, Mode, Rules, Ticket
from ripstop.autonomy.standing import CLIMB, Standing, guarded
from ripstop.errors import InvalidValue, Rejected, RipstopError, StepFailed, UsageError
from ripstop.kernel import codec
from ripstop.kernel.approvals import make_request
from ripstop.kernel.context import Context
from ripstop.kernel.current import current_step
from ripstop.kernel.names import check_label
from ripstop.kernel.records import Command, Kind
from ripstop.kernel.shapes import storable
from ripstop.kernel.steps import Step
from ripstop.kernel.stores.ledger import Ledgers
from ripstop.kernel.workflows import Registry, Workflow

Propose = Callable[[str], Awaitable[Any]]  # from the task to the agent's answer

_FLAGS = {"true": True, "false": False}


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


def fingerprint(spec: Spec, task: str | None) -> str | None:
    """What makes an agent the same agent. None while a server is down, since its tools are then unknown."""
    if spec.get("down"):
        return None
    tools = {tool["name"]: [tool["description"], tool["parameters"]] for tool in spec["tools"]}
    guard = [spec["pii"], spec["bias"], spec["judge"] and spec["judge"]["model"]]
    models = sorted(model["model"] for model in spec["models"]), spec["models"][0]["model"], spec["temperature"]
    return codec.digest([list(models), spec["instructions"], task, tools, spec["output"], guard])[:16]


def prompt_for(task: str, choices: list[str]) -> str:
    return f"{task}\n\nChoose one of: {', '.join(choices)}. Give your choice and your reasoning."


def proposal_in(answer: Any, choices: list[str]) -> dict[str, Any] | None:
    """The `choice`, `reasoning` and `confidence` of an answer, if it names one of the choices."""
    given = answer if isinstance(answer, dict) else {}
    said = str(given.get("choice")).strip().casefold()
    if (choice := next((each for each in choices if each.casefold() == said), None)) is None:
        return None
    return {"choice": choice, "reasoning": given.get("reasoning"), "confidence": as_number(given.get("confidence"))}


def open_case(rules: Rules, agent: str | None, task: str, given: Mapping[str, Any], draw: float, at: float) -> Ticket:
    """Runs in a step. `at` is when the caller's definition was current."""
    values = {name: _typed(given.get(name), kind) for name, kind in rules["remember"].items()}
    named = "" if (value := values.get(rules["group_by"] or "")) is None else str(value).strip()
    group = named and check_label(named, f"The group of this case of {rules['name']}")

    def route(standing: Standing) -> tuple[str, Mode, str | None]:
        mode, why = standing.route(rules, agent, at, draw)
        return standing.head["rung"], mode, why

    found = current_step().store(Ledgers).update(rules["name"], group, guarded(route))
    rung, mode, why = (rules["rungs"][0]["name"], "blind", _distrust(found)) if isinstance(found, Exception) else found
    if mode == "autonomous" and (lacking := [name for name, value in values.items() if value is None]):
        mode, why = "confirm", f"The case has no usable {lacking[0]}."  # it could never meet `escalate`
    id = codec.digest(current_step().idempotency_key)[:20]
    return Ticket(
        id=id,
        decision=rules["name"],
        group=group,
        agent=agent,
        rung=rung,
        route=mode,
        why=why,
        task=task,
        values=values,
        choices=rules["choices"],
        ask=rules["ask"],
    )


def record_case(ticket: Ticket, case: Case) -> str | None:
    """Runs in a step. Gives the reason why a proposal may not stand alone, or why nothing could be written."""
    step = current_step()
    change = guarded(lambda standing: standing.record(ticket["id"], step.run, case))
    found = step.store(Ledgers).update(ticket["decision"], ticket["group"], change)
    return _distrust(found) if isinstance(found, BrokenLedger) else found


def _distrust(broken: Exception) -> str:
    return f"The ledger cannot be trusted: {broken}."


def _typed(value: Any, kind: str | None) -> Any:
    if value is None or kind is None:
        return value
    if kind == "number":
        return None if isinstance(value, bool) else as_number(value)
    return _FLAGS.get(str(value).strip().lower()) if kind == "flag" else _as_text(value)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def listing(values: Mapping[str, Any]) -> str:
    """The task of a decision that has no template."""
    return "\n".join(f"{name}: {_as_text(value)}" for name, value in values.items())


def _record(opened: str, proposal: Any, route: Any, verdict: str, by: str | None) -> str | None:
    """The case is credited to the agent that really proposed, which a deploy may have changed since it was opened."""
    scope = opened.rpartition("/")[0] + "/"
    steps = current_step().recorded(scope)
    ticket, template = steps[opened].result["ticket"], steps[opened].result["template"]
    own = (each for key, each in steps.items() if key.removeprefix(scope).partition("/")[2].startswith("setup#"))
    spec = next((each.result for each in own if each.result), None)
    case = Case(
        agent=spec and fingerprint(spec, template),
        rung=ticket["rung"],
        route=route,
        task=ticket["task"],
        values=ticket["values"],
        proposal=proposal and proposal["choice"],
        confidence=proposal and proposal["confidence"],
        verdict=verdict,
        by=by,
        dangerous=None,
    )
    return record_case(ticket, case)


def _settle_climb(decision: str, group: str, approved: bool, by: str) -> str:
    step = current_step()
    change = guarded(lambda standing: standing.settle_climb(step.run, approved, by))
    found = step.store(Ledgers).update(decision, group, change)
    return "void" if isinstance(found, BrokenLedger) else found


def own_step(function: Callable[..., Any], owner: str, name: str) -> Step[..., Any]:
    return Step(function, f"{owner}:{name}").variant(Kind.STEP, name, effect="idempotent", retries=2)


_RECORD = own_step(_record, "ripstop", "record_case")
_APPROVE_CLIMB = own_step(lambda **request: None, "ripstop", "climb")
_SETTLE_CLIMB = own_step(_settle_climb, "ripstop", "settle_climb")


async def _climb(ctx: Context, request: dict[str, Any], role: str | None = None) -> str:
    """Waits for a climb's approver. Only the run that the ledger itself started can move a group."""
    command = command_for(ctx, _APPROVE_CLIMB, request)
    reason = f"May {request['decision']} climb from {request['rung']} to {request['to']} ({request['mode']})?"
    command.request = replace(make_request(role, None), reason=reason)
    approval = issue(ctx, command, None)
    try:
        await approval
    except Rejected:
        approved = False
    else:
        approved = True
    made = {"decision": request["decision"], "group": request["group"], "approved": approved}
    return str(await ctx._call(_SETTLE_CLIMB, made | {"by": (approval.decision or {}).get("by", "")}))


_CLIMB = Workflow(_climb, CLIMB)


def register_ledger(registry: Registry) -> None:
    """Add what every ladder needs."""
    registry.built_in[CLIMB] = {_CLIMB.version: _CLIMB}
    for step in (_RECORD, _APPROVE_CLIMB, _SETTLE_CLIMB):
        registry.add_step(step)


class Decider:
    """`find` runs in a step, and gives the rules and the agent that a `definition` stands for."""

    def __init__(self, owner: str, find: Callable[[Any], tuple[Rules, Spec]]) -> None:
        def open(definition: Any, task: str, values: Any, draw: float, at: float) -> Any:
            rules, spec = find(definition)
            ticket = open_case(rules, fingerprint(spec, rules["task"]), task, values, draw, at)
            return {"ticket": ticket, "template": rules["task"]}

        self._open = own_step(open, owner, "open_case")

    def register(self, registry: Registry) -> None:
        register_ledger(registry)
        registry.add_step(self._open)

    async def decide(
        self, ctx: Context, rules: Rules, propose: Propose, task: str, values: Any, at: float, definition: Any = None
    ) -> Verdict:
        """Call it in a scope of its own. All that follows the first step is by its result, so a deploy is safe."""
        asked = {"definition": definition, "task": task, "values": values, "draw": ctx.random(), "at": at}
        plain = storable(asked, f"The case of {rules['name']}", ctx._execution.start.max_payload)
        opening = issue(ctx, command_for(ctx, self._open, plain), rules["name"])
        try:
            ticket: Ticket = (await opening)["ticket"]
        except StepFailed as failure:
            if failure.type in (UsageError.__name__, InvalidValue.__name__):
                raise
            why = "The ledger cannot be read."
            choice, person = await _ask(ctx, rules["name"], task, rules["choices"], rules["ask"], why, None)
            return Verdict(choice, None, rules["rungs"][0]["name"], "blind", person, "")
        return await _settle(ctx, ticket, opening.key, propose)


async def _settle(ctx: Context, ticket: Ticket, opened: str, propose: Propose) -> Verdict:
    async def proposed() -> dict[str, Any] | None:
        try:
            return proposal_in(await propose(prompt_for(ticket["task"], ticket["choices"])), ticket["choices"])
        except RipstopError as error:
            ctx.log.warning("The agent of %s made no proposal: %s", ticket["decision"], type(error).__name__)
            return None

    async def record(verdict: str, by: str | None) -> str | None:
        kept = proposal and {"choice": proposal["choice"], "confidence": proposal["confidence"]}
        facts = {"opened": opened, "proposal": kept, "route": route, "verdict": verdict, "by": by}
        try:
            return await issue(ctx, command_for(ctx, _RECORD, facts), None)  # type: ignore[no-any-return]
        except StepFailed:
            return "The ledger cannot be written."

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
    answer = issue(ctx, Command(Kind.QUESTION, decision, codec.dumps({"question": question}), request=request), None)
    return await answer, (answer.decision or {}).get("by", "")
