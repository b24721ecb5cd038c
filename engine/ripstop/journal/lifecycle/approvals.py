"""What people decide about a held step: approvals, rejections and answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ripstop.errors import AlreadyDecided, Conflict, Expired, InvalidValue, NotFound
from ripstop.journal.db.transactions import Transaction, transaction
from ripstop.journal.lifecycle import edits, entries, moves, reviews, runs, steps
from ripstop.journal.lifecycle.moves import Changes, Move
from ripstop.journal.lifecycle.tallies import Tally, revision_of
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.decisions import approvals_in, same_person
from ripstop.kernel.records import Kind
from ripstop.kernel.shapes import Packed
from ripstop.kernel.states import StepStatus, Wait

Verdict = Literal["approve", "reject", "answer"]
# From a JSON value, its JSON Schema, its name and its types, the form to store. It refuses what does not fit.
Fit = Callable[[Any, dict[str, Any], str, Any], Any]


@dataclass(frozen=True)
class HumanDecision:
    verdict: Verdict
    by: str
    comment: str | None = None
    edit: dict[str, Any] | None = None
    value: Any = None
    types: Any = None  # of the edit or the value, as `codec.with_types` takes them
    revision: str | None = None  # of the call that the person saw
    anonymous: bool = False  # `by` names no person, so it cannot be told from another approver


@transaction
def decide(tx: Transaction, id: str, tenant: str | None, decision: HumanDecision, fit: Fit) -> None:
    """Store one person's decision, and wake the run if that settles it, as one. They may repeat the same decision."""
    found = tx.first(StepRow, "SELECT run_id, key FROM ripstop_steps WHERE approval_id = :id", id=id)
    run = runs.lock(tx, found.run_id) if found else None
    if found is None or run is None or tenant not in (None, run.tenant):
        raise NotFound(f"There is no approval {id!r}. List the open ones with: ripstop approvals")
    step = steps.lock(tx, run, found.key)
    if (first := codec.loads(step.decision)) and "decision" in first:
        if not _repeats(first, step, decision, fit):
            raise AlreadyDecided(id, first["decision"], first["by"])
        return
    if step.status == StepStatus.EXPIRED or (is_open(step) and (step.expires_at or 1e99) <= tx.now):
        raise Expired(f"Approval {id} expired before this decision. Nothing was done.")
    if not is_open(step):
        raise Conflict(f"Approval {id} is not open: its step is {step.status}.")

    ballot = _Ballot(tx, run, step, decision, _checked(step, decision, fit))
    if decision.verdict == "reject":
        move: Move | None = ballot.reject()
    elif step.kind == Kind.BUDGET:
        move = ballot.top_up()
    else:
        move = ballot.approve() if decision.verdict == "approve" else ballot.answer()
    moves.apply(tx, [move] if move else [])


def is_open(step: StepRow) -> bool:
    """While an edit is reviewed, it is not known whether the call needs more approvers, so it takes them."""
    return step.status == StepStatus.HELD or (step.waits_for == Wait.REVIEW and step.decision is None)


class _Ballot:
    """One person's decision on an open request."""

    def __init__(
        self, tx: Transaction, run: RunRow, step: StepRow, decision: HumanDecision, checked: dict[str, Any]
    ) -> None:
        self.tx, self.run, self.step, self.decision = tx, run, step, decision
        self.made: dict[str, Any] = checked | {"comment": decision.comment, "at": tx.now}
        self.request, self.tally = codec.loads(step.request), Tally.of(step)
        self.arguments = self.tally.arguments(step)
        sent = Packed(checked.get("edit", {}), None if self.request.get("takes_json") else decision.types)
        self.changes = self._changes(sent)
        # To say an earlier approver's edit again is to stand behind it, which counts if a review completes it.
        meant = {*self.changes.plain, *edits.changes(step, sent).plain}
        if edit := {name: value for name, value in self.made.pop("edit", {}).items() if name in meant}:
            self.made["edit"] = edit

    def reject(self) -> Move:
        self._record()
        return moves.to(self.step, StepStatus.REJECTED, decision=codec.dumps(self.made))

    def top_up(self) -> Move:
        self._record()
        offered = {unit: self.arguments[unit] for unit in self.request["schema"]["properties"]}
        result = codec.dumps(offered | self.made.get("edit", {}))
        return moves.to(self.step, StepStatus.SUCCEEDED, decision=codec.dumps(self.made), result=result)

    def answer(self) -> Move:
        self._record()
        result = codec.dumps_typed(self.made["value"], self.decision.types)
        changes = Changes(decision=codec.dumps(self.made), result=result, error=None)
        if self.request.get("needs_review", True):  # format 1 did not say
            return reviews.ask_for(self.tx, self.step, **changes)
        return moves.to(self.step, StepStatus.SUCCEEDED, **changes)

    def approve(self) -> Move | None:
        step, tally, changes_the_call = self.step, self.tally, bool(self.changes.plain)
        if not changes_the_call and (own := tally.approval_of(self.decision.by)):
            return self._again(own)
        recounts = changes_the_call and self.request.get("recounts", False)
        if self.decision.anonymous and (tally.approvers != 1 or recounts):
            raise Conflict("This may need several approvers, and a link does not say who you are. Log in to approve.")
        voided = tally.names if changes_the_call else []
        if changes_the_call:
            tally.void()
            tally.approvers = None if recounts else tally.approvers
        # The next approver must see the edit as the step will get it, with the defaults of its type.
        if tally.approvers is None or (changes_the_call and tally.approvers > 1):
            tally.is_reviewed = False
        names = [*tally.names, self.decision.by]
        is_known = tally.is_reviewed or len(names) < (tally.approvers or 0)  # else the review says if they are enough
        self._record(approvers=tally.approvers if is_known else None, approved_by=names, voids=voided)
        if changes_the_call:
            tally.add_edit(self.changes)
            tally.edited_by = self.decision.by
        tally.approvals.append({name: value for name, value in self.made.items() if name != "decision"})
        return reviews.move_by(self.tx, step, tally, error=None)

    def _changes(self, sent: Packed) -> Packed:
        """What it changes of the call as it stands. An earlier edit counts as it was typed, and as it was completed."""
        news = edits.changes(self.step, sent, self.tally.edit)
        return edits.changes(self.step, news, Packed(self.tally.edit.plain | self.tally.typed, self.tally.edit.types))

    def _again(self, own: dict[str, Any]) -> Move | None:
        if self.decision.comment not in (None, own["comment"]):
            raise Conflict(
                f"{own['by']} has already approved {self.step.approval_id}, and each approver is a different person. "
                "This comment was not stored."
            )
        if self.tally.approvers is not None:
            return None
        self.tally.is_reviewed = False  # its rule failed, and may have been mended
        return reviews.move_by(self.tx, self.step, self.tally, error=None)

    def _record(self, **more: Any) -> None:
        step, editor = self.step, self.tally.edited_by
        if self.decision.revision not in (None, revision_of(self.arguments)):
            changed = f"was edited by {editor}" if editor else "has changed"
            raise Conflict(f"The call {changed} since you saw it. Nothing was done. Read it again, then decide.")
        seen = {"name": step.name, "arguments": self.arguments, "role": step.role}
        entries.append(
            self.tx, self.run.id, step.key, "decision", approval=step.approval_id, seen=seen, **self.made, **more
        )


def _checked(step: StepRow, decision: HumanDecision, fit: Fit) -> dict[str, Any]:
    """The parts of a decision that make it the same as another."""
    made: dict[str, Any] = {"decision": decision.verdict, "by": decision.by}
    schema, is_question = codec.loads(step.request)["schema"], step.kind == Kind.QUESTION
    if decision.verdict == "answer" and step.kind == Kind.BUDGET:
        return made | {"edit": fit(_amounts(decision.value, list(schema["properties"])), schema, "The top-up", None)}
    if decision.verdict == "approve" and is_question:
        raise InvalidValue(f"{step.approval_id} is a question. Answer it or reject it.")
    if decision.verdict == "answer" and not is_question:
        raise InvalidValue(f"{step.approval_id} is an approval, not a question. Approve it or reject it.")
    if decision.verdict == "answer":
        made["value"] = fit(decision.value, schema, "The answer", decision.types)
    elif decision.edit:
        editable = schema["properties"] if schema else {}
        if forbidden := [name for name in decision.edit if name not in editable]:
            allowed = f"Only {', '.join(editable)} can be." if editable else "No argument of this step can be."
            raise InvalidValue(f"{forbidden[0]!r:.80} cannot be edited. {allowed}")
        made["edit"] = fit(decision.edit, schema | {"required": []}, "The edit", decision.types)
    return made


def _amounts(answer: Any, units: list[str]) -> Any:
    """A top-up of a budget with one limit may be a bare amount."""
    if isinstance(answer, dict) or (isinstance(answer, str) and answer.lstrip().startswith("{")):
        return answer
    if len(units) > 1:
        raise InvalidValue(f'This budget limits {" and ".join(units)}. Name the amounts, as in {{"{units[0]}": 100}}.')
    return {units[0]: answer.strip().removeprefix("$") if isinstance(answer, str) and units == ["usd"] else answer}


def _repeats(first: dict[str, Any], step: StepRow, decision: HumanDecision, fit: Fit) -> bool:
    """Whether it adds nothing to what that person has decided. Another comment would be lost."""
    try:
        again = _checked(step, decision, fit)
    except InvalidValue:
        return False

    def said(made: dict[str, Any]) -> str:
        return codec.digest([edits.changes(step, Packed(made.get("edit") or {}, None)).plain, made.get("value")])

    return first["decision"] == again["decision"] and any(
        same_person(own["by"], again["by"])
        and said(own) == said(again)
        and decision.comment in (None, own.get("comment"))
        for own in approvals_in(first) or [first]
    )
