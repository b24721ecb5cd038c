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
    """What a person does, `after` so many seconds from being asked."""

    act: Callable[[Client, str], None]
    after: float


Decisions = (
    Mapping[str, ScriptedDecision | Sequence[ScriptedDecision]] | Callable[[ApprovalInfo], ScriptedDecision | None]
)


def approve(
    *, edit: Mapping[str, Any] | None = None, by: str = _BY, comment: str | None = None, after: Duration = 0
) -> ScriptedDecision:
    """Let the step run, with `edit` in place of some of its arguments."""
    return ScriptedDecision(
        lambda client, id: client.approve(id, by=by, edit=edit, comment=comment), seconds(after, "after")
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
    """Carries out a script through the real client. The script is consulted once for each approval."""

    def __init__(self, script: Decisions, client: Client) -> None:
        self._script, self._client = script, client
        self._chosen: dict[str, ScriptedDecision | None] = {}
        self._made: set[str] = set()
        self._used: Counter[str] = Counter()

    def decide(self, now: float) -> bool:
        """Make the decisions whose time has come. Gives whether there were any."""
        due = [(approval, decision) for approval, decision, at in self._planned() if at <= now]
        for approval, decision in due:
            if approval.id in self._made:
                raise InvalidValue(f"The scripted edit of {approval.step} was sent back: {approval.problem}")
            decision.act(self._client, approval.id)
            self._made.add(approval.id)
        return bool(due)

    def times(self) -> list[float]:
        """When the decisions that are still to come will be made."""
        return [at for _, _, at in self._planned() if at < math.inf]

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
            if approval.id not in self._chosen:
                if not isinstance(chosen := self._choose(approval), ScriptedDecision | None):
                    raise UsageError(
                        f"The decision for {approval.step} is {chosen!r:.80}. "
                        "Write approve(), reject(), answer(value) or expire()."
                    )
                self._chosen[approval.id] = chosen
        return [(approval, self._chosen[approval.id]) for approval in approvals]

    def _choose(self, approval: ApprovalInfo) -> ScriptedDecision | None:
        if callable(self._script):
            return self._script(approval)
        for name in (approval.step, approval.question, approval.name):
            if name is not None and name in self._script:
                if not isinstance(scripted := self._script[name], list | tuple):
                    return scripted  # type: ignore[return-value]
                self._used[name] += 1
                return next(iter(scripted[self._used[name] - 1 :]), None)
        return None


def no_decision_for(approval: ApprovalInfo) -> Unscripted:
    if approval.kind == "approval":
        need, example = f"approval of {approval.step} with {approval.arguments!r:.300}", f"{approval.name!r}: approve()"
    else:
        need, example = f"an answer to {approval.question!r:.300}", f"{approval.step!r}: answer(...)"
    return Unscripted(
        f"Run {approval.run} waits for {need}, and no decision is scripted. "
        f"Pass decisions={{{example}}}, or reject() or expire(), or decide it through harness.client."
    )
