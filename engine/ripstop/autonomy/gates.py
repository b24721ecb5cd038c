"""A ladder in front of an agent's tool. The call is the proposal, and the approver's decision is the verdict."""

import asyncio
import json
from decimal import Decimal
from typing import Any

from ripstop.agents.agent import Agent
from ripstop.agents.records import Admission
from ripstop.agents.transcript import Records
from ripstop.autonomy import cases
from ripstop.autonomy.calculator import as_number
from ripstop.autonomy.ladders import rules_of
from ripstop.autonomy.records import Rules
from ripstop.errors import StepFailed
from ripstop.kernel import codec, extension
from ripstop.kernel.context import Context
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry
from ripstop.tools.source import StepTool, Tool

APPROVE, EDIT, REJECT = "approve", "edit", "reject"
_LONGEST_TASK = 2000


class ToolGate:
    """The ladders of an agent's tools. Every agent has one, so a run still replays after a deploy removes a ladder."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._governed: dict[str, tuple[Step[..., Any], Rules]] = {}
        for source in agent._code.toolbox.sources.values():
            if isinstance(source, StepTool) and (rule := source.step.approval) and rule.ladder is not None:
                rules = rules_of(
                    f"{agent.name}.{source.id}",
                    [APPROVE, EDIT, REJECT],
                    rule.ladder,
                    group_by=rule.group_by,
                    remember=rule.remember,
                    dangerous=[(APPROVE, REJECT)],
                    ask=rule.role,
                )
                self._governed[source.id] = source.step, rules
        self.sources = list(self._governed)
        self.keyed = [source for source, (step, _) in self._governed.items() if "key" in step.templates]

        def open(setup: str, source: str, arguments: Any, unsure: bool, draw: float, at: float) -> Any:
            return self._open(setup, source, arguments, unsure, draw, at)

        self._open_step = cases.ledger_step(open, agent.name, "open_call")

    def register(self, registry: Registry) -> None:
        self._agent._handle.steps.gate = self
        cases.register_climbing(registry)
        registry.add_step(self._open_step)
        registry.add_step(_RECORD)

    async def admit(
        self, ctx: Context, setup: str, began: float, tool: Tool, arguments: Arguments, unsure: bool
    ) -> Admission:
        asked = {"setup": setup, "source": tool["source"], "arguments": arguments, "unsure": unsure}
        asked |= {"draw": ctx.random(), "at": began}
        try:
            admission: Admission = await extension.call(ctx, self._open_step, asked, tool["name"])
        except StepFailed:
            return Admission(alone=False, why=cases.UNREADABLE, ticket=None)
        return admission

    async def record(self, ctx: Context, admission: Admission, arguments: Arguments, call: StepFuture) -> None:
        ticket, asked_at = admission["ticket"], extension.now(ctx)
        await asyncio.wait([call])
        if (made := call.decision or {}).get("decision") not in (APPROVE, REJECT) or made["at"] < asked_at:
            return  # it expired, was withdrawn or reused an earlier result, so nobody judged it
        if "key" in ticket and made["decision"] == APPROVE:  # calls that waited for one key share one approval
            ticket = ticket | {"id": codec.digest([ticket["key"], made["at"]])[:20]}
        edited = any(arguments.get(name) != value for name, value in (made.get("edit") or {}).items())
        by = ", ".join(call.approved_by) or made["by"]  # several approvers judge one case
        facts = {"ticket": ticket, "verdict": EDIT if edited else made["decision"], "by": by}
        try:
            problem = await extension.call(ctx, _RECORD, facts)
        except StepFailed:
            problem = cases.UNWRITABLE
        if problem:
            ctx.log.warning("The decision on %s was not recorded. %s", call.key, problem)

    def _open(self, setup: str, source: str, arguments: Arguments, unsure: bool, draw: float, at: float) -> Admission:
        """Runs in a step. A call that may go alone is recorded here, before it is made."""
        step, rules = self._governed.get(source, (None, None))
        if step is None or rules is None or (rule := step.rule()) is None:
            return Admission(alone=False, why=None, ticket=None)
        if not rule.applies(checked := step.code.signature.admit(arguments)):
            return Admission(alone=False, why=None, ticket=None)
        plain = step.code.signature.dump(checked)
        # A number that conditions cannot compare becomes None, and such a case never goes alone.
        numbers = {name for name, value in checked.items() if type(value) in (int, float, Decimal)}
        values = plain | {name: as_number(plain[name]) for name in numbers - {rules["group_by"]}}
        agent = cases.fingerprint(Records(setup).spec | {"output": self._agent._code.output.schema}, None)
        task = f"{step.name}({json.dumps(plain, ensure_ascii=False)})"[:_LONGEST_TASK]
        ticket = cases.open_case(rules, agent, task, values, draw, at)
        if key := step.templates.get("key"):
            ticket["key"] = codec.digest([key.fill(checked)])
        if ticket["route"] == "autonomous":
            is_held = unsure or rule.count(checked).approvers != 1  # a record stands in for one person at most
            if not is_held and (objection := _record(ticket, APPROVE, None)) is None:
                return Admission(alone=True, why=None, ticket=None)
            ticket["route"], ticket["why"] = "confirm", None if is_held else objection
        elif ticket["why"] is None:
            ticket["route"] = "blind"  # a person is asked regardless, so it is a fair sample of the agent's calls
        return Admission(alone=False, why=ticket["why"], ticket=ticket)


def _record(ticket: Any, verdict: str, by: str | None) -> str | None:
    return cases.record_case(ticket, cases.case_of(ticket, APPROVE, verdict, by) | {"edited": verdict == EDIT})


_RECORD = cases.ledger_step(_record, "ripstop", "record_call")
