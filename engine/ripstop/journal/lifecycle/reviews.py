"""A review: a run's code looks at what a person has given, before that counts. A client has none of the code.

Only the run's execution has a question's type, or the rule of one call. So the run stays due until an advance has
asked the code. The step waits for `review` meanwhile, unless it is known to need more approvers, and so stays held.
"""

from typing import Unpack

from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.lifecycle import edits, entries, moves, reminders, runs, steps, unknown_outcomes
from ripstop.journal.lifecycle.moves import Changes, Move
from ripstop.journal.lifecycle.tallies import Tally
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import Kind, Proposal, Review, error_text
from ripstop.kernel.shapes import Packed
from ripstop.kernel.states import StepStatus, Wait

_WAITING = """
    SELECT key, status, waits_for, input, result, request, tally FROM ripstop_steps
    WHERE run_id = :run AND (waits_for = 'review' OR status = 'held' AND tally IS NOT NULL) ORDER BY position"""
_ASK = """
    UPDATE ripstop_runs
    SET has_reviews = TRUE, due_at = CASE WHEN due_at < {now} + :grace THEN due_at ELSE {now} + :grace END
    WHERE id = :run"""


def ask_for(tx: Transaction, step: StepRow, **changes: Unpack[Changes]) -> Move:
    _wake(tx, step)
    return moves.to(step, Wait.REVIEW, **changes)


def _wake(tx: Transaction, step: StepRow) -> None:
    tx.run(_ASK, run=step.run_id, grace=tx.grace)
    tx.news.hints.append(runs.hint(tx.runs[step.run_id]))


def move_by(tx: Transaction, step: StepRow, tally: Tally, /, **changes: Unpack[Changes]) -> Move:
    """The move of a call whose tally has changed."""
    if tally.is_complete:
        return let_go(tx, step, tally, **changes)
    changes["tally"] = tally.text()
    if not tally.is_reviewed:
        if tally.approvals and not tally.lacks_approvers:
            return ask_for(tx, step, **changes)
        _wake(tx, step)
    return reminders.hold(tx, step, **changes)


def let_go(tx: Transaction, step: StepRow, tally: Tally, /, **changes: Unpack[Changes]) -> Move:
    """The move of a call that has all its approvals."""
    last, edit = tally.approvals[-1], edits.changes(step, tally.edit)  # one edit may have undone another
    made = {"decision": "approve", "by": last["by"]} | ({"edit": edit.plain} if edit.plain else {})
    made |= {"comment": last["comment"], "at": last["at"]}
    if len(tally.approvals) > 1 or last.get("edit") != made.get("edit"):
        made["approvals"] = tally.approvals
    changes |= Changes(decision=codec.dumps_typed(made, edit.types), error=None)
    # It may have been held for another reason than its rule, whose role it still takes to resolve it.
    if step.standby and (declared := codec.loads(step.standby)["role"]):
        changes["role"] = declared
    return moves.go_on(tx, step, **changes)


def is_awaited(step: StepRow) -> bool:
    if step.status == StepStatus.HELD:
        return not Tally.of(step).is_reviewed
    return step.waits_for == Wait.REVIEW


def _waiting(tx: Transaction, run: str) -> list[Proposal]:
    return [_proposal(step) for step in tx.all(StepRow, _WAITING, run=run) if is_awaited(step)]


waiting = query(_waiting)


def _proposal(step: StepRow) -> Proposal:
    if step.result is not None:
        return Proposal(step.key, step.input, result=step.result)
    plain, types = Tally.of(step).edit
    return Proposal(step.key, step.input, edit=codec.dumps_typed(plain, types))


@transaction
def store(tx: Transaction, id: str, reviewed: list[tuple[Proposal, Review]]) -> None:
    """A review counts only if its step still waits with the very thing that the code saw."""
    runs.lock(tx, id)
    locked, made = steps.lock_all(tx, [(id, proposal.key) for proposal, _ in reviewed]), []
    for proposal, review in reviewed:
        step = locked.get((id, proposal.key))
        if step and is_awaited(step) and _proposal(step) == proposal:
            made.append(_refused(tx, step, review.problem) if review.problem else _passed(tx, step, review))
    moves.apply(tx, made, wake=False)
    if not _waiting(tx, id):
        tx.run("UPDATE ripstop_runs SET has_reviews = FALSE WHERE id = :run", run=id)


def _passed(tx: Transaction, step: StepRow, review: Review) -> Move:
    if step.result is not None:
        return moves.to(step, StepStatus.SUCCEEDED, result=step.result)
    tally, request = Tally.of(step), codec.loads(step.request)
    tally.is_reviewed, tally.undo = True, tally.undo[-1:]  # the step's own worker may yet refuse it
    voided = tally.complete(Packed.of(review.edit)) if review.edit else []
    if request["recounts"] and review.rule_failure is None:
        tally.approvers = review.approvers if review.is_counted else _at_least(request["approvers"], review.approvers)
    if step.waits_for == Wait.REVIEW or request["recounts"] or voided:
        counted = {"approvers": tally.approvers, "approved_by": tally.names} | ({"voids": voided} if voided else {})
        entries.append(tx, step.run_id, step.key, "recount", **counted)
    error = error_text("RuleFailed", review.rule_failure) if review.rule_failure and request["recounts"] else step.error
    return move_by(tx, step, tally, tally=tally.text(), error=error)


def _at_least(stored: int | None, fixed: int | None) -> int | None:
    """A deploy has taken the rule's function away. The stored request still binds."""
    return max(filter(None, (stored, fixed)), default=None)


def _refused(tx: Transaction, step: StepRow, problem: str) -> Move:
    if step.result is None or step.kind == Kind.QUESTION:
        return open_again(tx, step, problem)
    entries.append(tx, step.run_id, step.key, "bad_edit", problem=problem, of="result")
    decision = codec.loads(step.decision)
    message = f"{decision.pop('resolved_by')} says that it happened, but the result is refused: {problem}"
    del decision["resolved"]
    changes = Changes(result=None, error=unknown_outcomes.with_news(step, "InvalidResult", message, refusal=message))
    changes["decision"] = codec.dumps_typed(decision, codec.types_of(step.decision)) if decision else None
    # Reconcile is not asked again: if it found nothing, it would overrule the person and have the call made.
    return unknown_outcomes.leave_to_person(tx, step, **changes)


def open_again(tx: Transaction, step: StepRow, problem: str, **changes: Unpack[Changes]) -> Move:
    """The code refuses an edit or an answer. The request is as it was before, with any earlier approver's edit."""
    what, type = ("answer", "InvalidAnswer") if step.kind == Kind.QUESTION else ("edit", "InvalidEdit")
    entries.append(tx, step.run_id, step.key, "bad_edit", problem=problem, of=what)
    changes |= Changes(decision=None, result=None, error=error_text(type, problem))
    changes["role"] = codec.loads(step.request)["role"]
    if before := Tally.of(step).without_last_edit():
        return move_by(tx, step, before, **changes)
    return reminders.hold(tx, step, **changes | Changes(tally=None))
