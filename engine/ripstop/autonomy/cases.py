"""The steps that change a ledger: opening and recording a case, and the run in which a climb waits for approval."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ripstop.agents.records import Spec
from ripstop.autonomy.calculator import as_number
from ripstop.autonomy.ledger import BrokenLedger
from ripstop.autonomy.protocol import Ledgers
from ripstop.autonomy.records import Case, Mode, Rules, Ticket
from ripstop.autonomy.standing import CLIMB, Standing, guarded
from ripstop.errors import Rejected
from ripstop.kernel import codec, extension
from ripstop.kernel.approvals import make_request
from ripstop.kernel.context import Context
from ripstop.kernel.current import current_step
from ripstop.kernel.names import check_label
from ripstop.kernel.records import Kind
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry, Workflow
from ripstop.memory.steps import SAVE_FACT

UNREADABLE, UNWRITABLE = "The ledger cannot be read.", "The ledger cannot be written."
_FLAGS = {"true": True, "false": False}


def ledger_step(function: Callable[..., Any], owner: str, name: str) -> Step[..., Any]:
    return Step(function, f"{owner}:{name}").variant(Kind.STEP, name, effect="idempotent", retries=2)


def fingerprint(spec: Spec, task: str | None) -> str | None:
    """A digest of what identifies an agent. None while a server is down, since its tools are then unknown.

    Ledgers store it, so what it gives for an agent of today must never change: every group would start over.
    """
    if spec.get("down"):
        return None
    tools = {tool["name"]: [tool["description"], tool["parameters"]] for tool in spec["tools"]}
    if "memory" in spec:  # its tool is offered only to a conversation that has a user
        tools[SAVE_FACT] = []
    guard = [spec["pii"], spec["bias"], spec["judge"] and spec["judge"]["model"]]
    models = sorted(model["model"] for model in spec["models"]), spec["models"][0]["model"], spec["temperature"]
    return codec.loose_digest([list(models), spec["instructions"], task, tools, spec["output"], guard])[:16]


def open_case(rules: Rules, agent: str | None, task: str, given: Mapping[str, Any], draw: float, at: float) -> Ticket:
    """Choose how a new case is decided. `at` is when the caller's definition was current."""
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


def case_of(ticket: Ticket, proposal: str | None, verdict: str, by: str | None) -> Case:
    return Case(
        agent=ticket["agent"],
        rung=ticket["rung"],
        route=ticket["route"],
        task=ticket["task"],
        values=ticket["values"],
        proposal=proposal,
        confidence=None,
        verdict=verdict,
        by=by,
        dangerous=None,
    )


def record_case(ticket: Ticket, case: Case) -> str | None:
    """Write a case to the ledger. Returns why its proposal may not stand alone, or why it could not be written."""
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
    return _FLAGS.get(str(value).strip().lower()) if kind == "flag" else as_text(value)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _settle_climb(decision: str, group: str, approved: bool, by: str) -> str:
    step = current_step()
    change = guarded(lambda standing: standing.settle_climb(step.run, approved, by))
    found = step.store(Ledgers).update(decision, group, change)
    return "void" if isinstance(found, BrokenLedger) else found


_APPROVE_CLIMB = ledger_step(lambda **request: None, "ripstop", "climb")
_SETTLE_CLIMB = ledger_step(_settle_climb, "ripstop", "settle_climb")


async def _climb(ctx: Context, request: dict[str, Any], role: str | None = None) -> str:
    """Waits for a climb's approver. Only the run that the ledger itself started can move a group."""
    command = extension.internal_command(ctx, _APPROVE_CLIMB, request)
    reason = f"May {request['decision']} climb from {request['rung']} to {request['to']} ({request['mode']})?"
    command.request = replace(make_request(role, None), reason=reason)
    approval = extension.issue_comparing(ctx, command, None)
    try:
        await approval
    except Rejected:
        approved = False
    else:
        approved = True
    made = {"decision": request["decision"], "group": request["group"], "approved": approved}
    return str(await extension.call_checked(ctx, _SETTLE_CLIMB, made | {"by": (approval.decision or {}).get("by", "")}))


_CLIMB = Workflow(_climb, CLIMB)


def register_climbing(registry: Registry) -> None:
    registry.built_in[CLIMB] = {_CLIMB.version: _CLIMB}
    registry.add_step(_APPROVE_CLIMB)
    registry.add_step(_SETTLE_CLIMB)
