"""Lays a script's approvals over a call's own rule. They can only tighten it. It is workflow code."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from ripstop.errors import RipstopError
from ripstop.kernel import codec
from ripstop.kernel.approvals import NAMES_A_SUM, description_of
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.records import Command, Proposal, Request, Review
from ripstop.kernel.steps import Step
from ripstop.loom.declarations.approvals import ScriptRule
from ripstop.loom.running import conditions
from ripstop.loom.running.limits import Meter
from ripstop.loom.running.values import UNSET, as_number
from ripstop.loom.running.variables import Variables
from ripstop.loom.syntax.values import Condition

# What a script reads as `_approved_by`. Each parallel branch is a task, and so has its own.
APPROVED_BY: ContextVar[Sequence[str]] = ContextVar("approved_by", default=())


async def noting_approvers(call: StepFuture) -> Any:
    try:
        return await call
    finally:
        APPROVED_BY.set(call.approved_by)


def tighten(command: Command, rules: Sequence[ScriptRule], approve: str | None, description: str | None) -> None:
    """`approve` holds this call whatever the rules say, and is the question, which may be empty."""
    if not rules and approve is None:
        return
    arguments, is_held = codec.loads(command.input), command.request is not None
    terms = command.standby or Request(description=description_of(description), amounts=_sums(arguments, rules))
    held_for = terms.held_for if is_held else None
    for rule in rules:
        terms = _stricter(terms, rule, arguments)
        if not is_held and (rule.when is None or _holds(rule.when, arguments)):
            is_held, held_for = True, rule.when.path.parts[:1] if rule.when else None
    command.standby = replace(terms, question=approve, held_for=held_for)
    command.request = command.standby if is_held or approve is not None else None
    if rules and isinstance(command.reviewer, Step):
        command.reviewer = _Recount(command.reviewer, rules)


def _stricter(terms: Request, rule: ScriptRule, arguments: dict[str, Any]) -> Request:
    # Another role, or an escalation, would let in people whom the rule so far keeps out.
    if terms.role is None and terms.escalate_to is None:
        terms = replace(terms, escalate_after=rule.escalate_after, escalate_to=rule.escalate_to)
    return replace(
        terms,
        role=terms.role or rule.role,
        approvers=terms.approvers and max(terms.approvers, _count(rule, arguments)),
        recounts=terms.recounts or bool(rule.more),
        summary=terms.summary or rule.summary,
        remind=_sooner(terms.remind, rule.remind),
        expires=_sooner(terms.expires, rule.expires),
    )


def _sums(arguments: dict[str, Any], rules: Sequence[ScriptRule]) -> list[str]:
    limited = {each.path.text for rule in rules for each in rule.conditions if each.operator in conditions.ORDERS}
    numbers = (name for name, value in arguments.items() if as_number(value) is not None)
    return [name for name in numbers if name in limited or NAMES_A_SUM.search(name)]


def _sooner(*times: float | None) -> float | None:
    return min((each for each in times if each is not None), default=None)


def _count(rule: ScriptRule, arguments: dict[str, Any]) -> int:
    return max([rule.approvers, *(count for count, condition in rule.more if _holds(condition, arguments))])


def _holds(condition: Condition, arguments: dict[str, Any]) -> bool:
    """A condition that cannot be evaluated holds, so that a missing or odd argument never spares an approver."""
    variables = Variables(arguments, {}, Meter(lambda: 0))
    try:
        return variables.find(condition.path.text) is UNSET or conditions.holds(condition, variables)
    except RipstopError:
        return True


@dataclass(frozen=True)
class _Recount:
    """After an edit, asks the script's rules as well as the step's."""

    step: Step[..., Any]
    rules: Sequence[ScriptRule]

    def review(self, proposal: Proposal) -> Review:
        review = self.step.review(proposal)
        if review.edit is None or review.rule_failure:
            return review
        edited = codec.loads(proposal.input) | codec.loads(review.edit)
        counts = (_count(rule, edited) for rule in self.rules)
        is_counted = review.is_counted or any(rule.more for rule in self.rules)
        return review._replace(approvers=max(review.approvers or 1, *counts), is_counted=is_counted)
