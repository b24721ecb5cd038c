"""A review: a run's code looks at what a person has given, before that counts. A client has none of the code.

Only the run's execution has a question's type, or the rule of one call. So the step waits for `review`, and its run
stays due until an advance has asked the code about it.
"""

from typing import Unpack

from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.lifecycle import entries, moves, reminders, runs, steps, unknown_outcomes
from ripstop.journal.lifecycle.moves import Changes, Move
from ripstop.journal.lifecycle.tallies import Tally
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import Kind, Proposal, Review, error_text
from ripstop.kernel.states import StepStatus, Wait

_WAITING = "FROM ripstop_steps WHERE run_id = :run AND waits_for = 'review'"
_ASK = """
    UPDATE ripstop_runs
    SET has_reviews = TRUE, due_at = CASE WHEN due_at < {now} + :grace THEN due_at ELSE {now} + :grace END
    WHERE id = :run"""
_DONE = f"UPDATE ripstop_runs SET has_reviews = FALSE WHERE id = :run AND NOT EXISTS (SELECT 1 {_WAITING})"


def ask_for(tx: Transaction, run: RunRow, step: StepRow, **changes: Unpack[Changes]) -> Move:
    tx.run(_ASK, run=run.id, grace=tx.grace)
    tx.news.hints.append(runs.hint(run))
    return moves.to(step, Wait.REVIEW, **changes)


@query
def waiting(tx: Transaction, run: str) -> list[Proposal]:
    sql = f"SELECT key, input, result, request, tally {_WAITING} ORDER BY position"
    return [_proposal(step) for step in tx.all(StepRow, sql, run=run)]


def _proposal(step: StepRow) -> Proposal:
    if step.result is not None:
        return Proposal(step.key, step.input, result=step.result)
    plain, types = Tally.of(step).edit
    return Proposal(step.key, step.input, edit=codec.with_types(codec.dumps(plain), types))


@transaction
def store(tx: Transaction, id: str, reviewed: list[tuple[Proposal, Review]]) -> None:
    """A review counts only if its step still waits with the very thing that the code saw."""
    runs.lock(tx, id)
    locked, made = steps.lock_all(tx, [(id, proposal.key) for proposal, _ in reviewed]), []
    for proposal, review in reviewed:
        step = locked.get((id, proposal.key))
        if step and step.waits_for == Wait.REVIEW and _proposal(step) == proposal:
            made.append(_refused(tx, step, review.problem) if review.problem else _passed(tx, step, review))
    moves.apply(tx, made, wake=False)
    tx.run(_DONE, run=id)


def _passed(tx: Transaction, step: StepRow, review: Review) -> Move:
    if step.result is not None:
        return moves.to(step, StepStatus.SUCCEEDED, result=step.result)
    tally = Tally.of(step)
    if review.rule_failure is None:  # if a deploy has removed the rule, the stored request still binds
        tally.approvers = review.approvers or codec.loads(step.request)["approvers"]
    entries.append(tx, step.run_id, step.key, "recount", approvers=tally.approvers, approved_by=tally.names)
    if tally.is_complete:
        return tally.let_go(tx, step, tally=tally.text())
    error = review.rule_failure and error_text("RuleFailed", review.rule_failure)
    return reminders.hold(tx, step, tally=tally.text(), error=error)


def _refused(tx: Transaction, step: StepRow, problem: str) -> Move:
    if step.result is None or step.kind == Kind.QUESTION:
        return open_again(tx, step, problem)
    entries.append(tx, step.run_id, step.key, "bad_edit", problem=problem, of="result")
    decision = codec.loads(step.decision)
    message = f"{decision.pop('resolved_by')} says that it happened, but the result is refused: {problem}"
    del decision["resolved"]
    changes = Changes(result=None, error=unknown_outcomes.with_news(step, "InvalidResult", message))
    changes["decision"] = codec.with_types(codec.dumps(decision), codec.types_of(step.decision)) if decision else None
    # Reconcile is not asked again: if it found nothing, it would overrule the person and have the call made.
    return unknown_outcomes.leave_to_person(tx, step, **changes)


def open_again(tx: Transaction, step: StepRow, problem: str, **changes: Unpack[Changes]) -> Move:
    """The code refuses an edit or an answer. The request is as it was first made."""
    what, type = ("answer", "InvalidAnswer") if step.kind == Kind.QUESTION else ("edit", "InvalidEdit")
    entries.append(tx, step.run_id, step.key, "bad_edit", problem=problem, of=what)
    changes |= Changes(decision=None, tally=None, result=None, error=error_text(type, problem))
    return reminders.hold(tx, step, **changes | Changes(role=codec.loads(step.request)["role"]))
