"""An approval or a question as one reader finds it: what it says, and what they may do about it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from string import Formatter
from typing import Any, NamedTuple

from ripstop.client import ApprovalInfo, reviews
from ripstop.journal.api_tokens import Bearer
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import causes, inbox
from ripstop.journal.reads.readers import Reader
from ripstop.journal.tables import RunRow
from ripstop.kernel import codec, summaries
from ripstop.kernel.decisions import same_person
from ripstop.kernel.records import Kind
from ripstop.web import actions
from ripstop.web.console import amounts
from ripstop.web.console.filters import hides

LONGEST_IN_A_SELECTION = 2000  # characters of one call


class Part(NamedTuple):
    """A summary's own words, or the value at a dotted path. `is_whole` says that the value is all of an argument."""

    text: Any
    argument: str | None = None
    is_whole: bool = False


@dataclass(frozen=True)
class Call:
    """`barred` says why the reader may not decide it at all. `order` is its place in the inbox.

    `is_their_decision` says that the reader has approved, rejected or answered it.
    """

    approval: ApprovalInfo
    run: RunRow
    status: str
    is_top_up: bool
    has_role: bool
    barred: str | None
    has_approved: bool
    is_their_decision: bool
    request: str | None
    order: tuple[Any, ...]

    def seconds_left(self, now: float) -> float | None:
        return self.approval.expires_at.timestamp() - now if self.approval.expires_at else None

    def is_open(self, now: float) -> bool:
        return self.approval.open and ((left := self.seconds_left(now)) is None or left > 0)

    @property
    def refusal(self) -> str | None:
        """Why it does not wait for this reader."""
        return self.barred or ("You have approved it. It waits for another person." if self.has_approved else None)

    @property
    def decided(self) -> dict[str, Any] | None:
        decision = self.approval.decision
        return decision if decision and "decision" in decision else None

    @property
    def state(self) -> str:
        """It differs whenever a page that shows the call is out of date."""
        it = self.approval
        return f"{it.id}:{it.revision}:{it.open}:{it.in_review}:{len(it.approvals)}/{it.approvers}"

    @property
    def replaced(self) -> dict[str, Any]:
        """What the workflow asked for, of each argument that an edit has changed."""
        asked, shown = self.approval.asked, self._with_figures(self.approval.asked)
        return {name: shown.get(name) for name, value in self.arguments.items() if asked.get(name) != value}

    @property
    def recounts(self) -> bool:
        """Whether an edit may change how many must approve."""
        return bool(codec.loads(self.request).get("recounts"))

    @property
    def arguments(self) -> dict[str, Any]:
        """As they stand, with any edit. Those of a top-up are the amounts that it adds."""
        it = self.approval
        arguments = it.arguments | ((self.decided or {}).get("edit") or {})
        return {name: arguments[name] for name in it.editable} if self.is_top_up else arguments

    @cached_property
    def shown(self) -> dict[str, Any]:
        """The arguments, with their amounts written for people."""
        return self._with_figures(self.arguments)

    @cached_property
    def amount_paths(self) -> set[amounts.Path]:
        return {each.path for each in amounts.find(self.arguments, self.approval.amounts)}

    def _with_figures(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: amounts.with_figures(value, self.amount_paths, (name,)) for name, value in arguments.items()}

    @property
    def words(self) -> list[dict[str, Any]]:
        """What each person has said, in order."""
        said = [each | {"decision": "approve"} for each in self.approval.approvals]
        return [*said, self.decided] if self.decided and self.decided["decision"] != "approve" else said

    @cached_property
    def summary(self) -> list[Part]:
        template, arguments = self.approval.summary_template or "", self.approval.arguments
        fields = iter([(field, spec) for _, field, spec, _ in Formatter().parse(template) if field is not None])
        return [
            self._value(part.text, *next(fields)) if part.is_value else Part(part.text)
            for part in summaries.parts(template, arguments)
        ]

    def _value(self, text: str, field: str, spec: str | None) -> Part:
        if field in self.shown and not spec:
            return Part(self.shown[field], field, True)
        path = ".".join(re.findall(r"\w+", field))
        is_amount = any(".".join(map(str, each)) == path for each in self.amount_paths)
        return Part(amounts.figure(text) if is_amount else text, path, field in self.shown and not text.endswith("…"))

    @property
    def unsaid(self) -> dict[str, Any]:
        """The arguments that the summary does not give in full."""
        said = {part.argument for part in self.summary if part.is_whole}
        return {name: value for name, value in self.shown.items() if name not in said}

    @cached_property
    def hides(self) -> bool:
        return hides([self.approval.arguments, self.approval.question, self.approval.reason])

    @cached_property
    def why_alone(self) -> str | None:
        """Why it cannot be approved as one of a selection."""
        it = self.approval
        if it.kind == "question":
            return "A question needs an answer of its own."
        if self.is_top_up:
            return "A budget is topped up on its own page."
        if it.insists:
            return "It must be read on its own page."
        if it.problem:
            return "It was sent back with a problem. Read that on its own page."
        if self.hides:
            return "It holds hidden characters. Read it on its own page."
        if len(codec.dumps([it.arguments, it.question, it.reason])) > LONGEST_IN_A_SELECTION:
            return "It is too long for a list. Read it on its own page."
        return None


def read(journal: Journal, reader: Bearer, ids: Sequence[str]) -> list[Call]:
    """Those of the approvals that are in the reader's tenant, in the order of `ids`."""
    if not ids:
        return []
    found, rows = {}, inbox.approvals(journal, Reader(reader.tenant), list(ids))
    caused = causes.read(journal, reader.name, [run.id for _, run in rows])
    for step, run in rows:
        approval = ApprovalInfo.of(step)
        cause = caused.of(causes.Asked(run.id, step.created_at, run.started_by, run.user_id, step.for_user))
        has_approved = reviews.has_approved(reader.name, approval)
        found[approval.id] = Call(
            approval=approval,
            run=run,
            status=step.status,
            is_top_up=step.kind == Kind.BUDGET,
            has_role=actions.has_role(reader, approval),
            barred=actions.cannot_decide(reader, approval, cause),
            has_approved=has_approved,
            is_their_decision=has_approved or same_person(reader.name, (approval.decision or {}).get("by") or ""),
            request=step.request,
            order=(step.created_at, step.run_id, step.position),
        )
    return [found[id] for id in ids if id in found]
