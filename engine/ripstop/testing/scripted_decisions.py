"""Scripted stand-ins for the people who approve steps and answer questions."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ripstop.base.durations import Duration, seconds
from ripstop.client import ApprovalInfo, Client
from ripstop.errors import InvalidValue, UsageError

_BY = "script"
_MOST_OPEN = 10_000


class Unscripted(AssertionError):
    """A run waits for something that the test does not provide."""


@dataclass(frozen=True)
class ScriptedDecision:
    """What a person does, `after` so many seconds from the request. `then` follows if the request stays open."""

    act: Callable[[Client, str], None]
    after: float
    then: "ScriptedDecision | None" = None


Decisions = (
    Mapping[str, ScriptedDecision | Sequence[ScriptedDecision]] | Callable[[ApprovalInfo], ScriptedDecision | None]
)


def approve(
    *,
    edit: Mapping[str, Any] | None = None,
    by: str | Sequence[str] = _BY,
    comment: str | None = None,
    after: Duration = 0,
) -> ScriptedDecision:
    """Let the step run, with `edit` in place of some of its arguments.

    Of several people, as many approve in turn as the call needs. The first makes the edit.
    """
    if not (people := [by] if isinstance(by, str) else list(by)):
        raise UsageError("by= of approve names nobody.")
    return ScriptedDecision(
        lambda client, id: client.approve(id, by=people[0], edit=edit, comment=comment),
        seconds(after, "after"),
        approve(by=people[1:], comment=comment, after=after) if people[1:] else None,
    )


def reject(comment: str | None = None, *, by: str = _BY, after: Duration = 0) -> ScriptedDecision:
    """Refuse the step or the question."""
    return ScriptedDecision(lambda client, id: client.reject(id, by=by, comment=comment), seconds(after, "after"))


def answer(value: Any, *, by: str = _BY, comment: str | None = None, after: Duration = 0) -> ScriptedDecision:
    """Answer the question."""
    return ScriptedDecision(
        lambda client, id: client.answer(id, value, by=by, comment=comment), seconds(after, "after")
    )


def expire() -> ScriptedDecision:
    """Never decide, and let time pass."""
    return ScriptedDecision(lambda client, id: None, math.inf)


class Decider:
    """Carries out a script through the real client. It is consulted for each person whom an approval needs."""

    def __init__(self, script: Decisions, client: Client) -> None:
        self._script, self._client = script, client
        self._coming: dict[str, ScriptedDecision] = {}
        self._made: dict[str, ScriptedDecision] = {}  # the latest for each approval
        self._asked_at: dict[str, object] = {}  # how each approval stood when the script was last consulted
        self._used: Counter[str] = Counter()

    def decide(self, now: float) -> bool:
        """Make the decisions whose time has come. Gives whether there were any."""
        due = [(approval, decision) for approval, decision, at in self._planned() if at <= now]
        for approval, decision in due:
            decision.act(self._client, approval.id)
            self._made[approval.id], self._asked_at[approval.id] = self._coming.pop(approval.id), _standing(approval)
        return bool(due)

    def times(self) -> list[float]:
        """When the decisions that are still to come will be made."""
        return [at for _, _, at in self._planned() if at < math.inf]

    def expiries(self) -> list[float]:
        return [approval.expires_at.timestamp() for approval, _ in self._open() if approval.expires_at]

    def unscripted(self) -> list[ApprovalInfo]:
        return [approval for approval, decision in self._open() if decision is None]

    def _planned(self) -> list[tuple[ApprovalInfo, ScriptedDecision, float]]:
        """The open approvals with their decisions and times, except decisions that would come after the expiry."""
        planned = [
            (each, chosen, each.created_at.timestamp() + chosen.after) for each, chosen in self._open() if chosen
        ]
        return [plan for plan in planned if not (ends := plan[0].expires_at) or plan[2] < ends.timestamp()]

    def _open(self) -> list[tuple[ApprovalInfo, ScriptedDecision | None]]:
        approvals = self._client.approvals(limit=_MOST_OPEN)
        for approval in approvals:
            if approval.id not in self._coming and (chosen := self._next(approval)):
                self._coming[approval.id] = chosen
        return [(approval, self._coming.get(approval.id)) for approval in approvals]

    def _next(self, approval: ApprovalInfo) -> ScriptedDecision | None:
        last = self._made.get(approval.id)
        if last and approval.problem:
            what = "edit of" if approval.kind == "approval" else "answer to"
            raise InvalidValue(f"The scripted {what} {approval.step} was sent back: {approval.problem}")
        if last and last.then:
            return last.then
        if self._asked_at.get(approval.id) == (standing := _standing(approval)):
            return None  # the script had nobody, or the same person again
        self._asked_at[approval.id] = standing
        if not isinstance(chosen := self._choose(approval, is_first=last is None), ScriptedDecision | None):
            raise UsageError(
                f"The decision for {approval.step} is {chosen!r:.80}. "
                "Write approve(), reject(), answer(value) or expire()."
            )
        return chosen

    def _choose(self, approval: ApprovalInfo, is_first: bool) -> ScriptedDecision | None:
        if callable(self._script):
            return self._script(approval)
        for name in (approval.step, approval.question, approval.name):
            if name is not None and name in self._script:
                if not isinstance(scripted := self._script[name], list | tuple):
                    return scripted if is_first else None  # type: ignore[return-value]
                self._used[name] += 1
                return next(iter(scripted[self._used[name] - 1 :]), None)
        return None


def _standing(approval: ApprovalInfo) -> object:
    return approval.revision, tuple(approval.approved_by)


def no_decision_for(approval: ApprovalInfo) -> Unscripted:
    if approval.kind == "approval":
        need, example = f"approval of {approval.step} with {approval.arguments!r:.300}", f"{approval.name!r}: approve()"
    else:
        need, example = f"an answer to {approval.question!r:.300}", f"{approval.step!r}: answer(...)"
    lack = "no decision is scripted"
    if approval.approvers is None and approval.kind == "approval":
        lack = "its rule cannot say how many approvers it needs"
    elif (approval.approvers or 1) > 1:
        so_far = ", ".join(approval.approved_by) or "nobody"
        lack = f"too few people are scripted: it needs {approval.approvers} different ones, and has {so_far}"
        example = f'{approval.name!r}: approve(by=["ann", "bob"])'
    return Unscripted(
        f"Run {approval.run} waits for {need}, and {lack}. "
        f"Pass decisions={{{example}}}, or reject() or expire(), or decide it through harness.client."
    )
