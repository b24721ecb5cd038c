"""The record and the reap: how an attempt ended, by its own report, by its deadline or by its worker's silence."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from typing import Any

from ripstop.base.durations import describe
from ripstop.journal.db.transactions import Journal, Transaction, transaction
from ripstop.journal.lifecycle import (
    business_keys,
    entries,
    late_effects,
    moves,
    reviews,
    runs,
    steps,
    unknown_outcomes,
)
from ripstop.journal.lifecycle.moves import Changes, Move
from ripstop.journal.records import Absent, Claim, Failed, Inquiry, NotStarted, Outcome, Settled, Succeeded, Unknown
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import Traceback, error_text, stored_traceback, with_traceback
from ripstop.kernel.states import Alibi, StepStatus, Wait

POISONED_AFTER = 3  # crashes of the call itself
_LONGEST_BACKOFF = 300.0
_MISFIT_PAUSE = 5.0


def record(journal: Journal, claim: Claim, outcome: Outcome) -> Settled | None:
    """Store the outcome of an attempt or inquiry, if it still counts. Gives the settlement, if there is one."""
    # An attempt's success depends on nothing that can change while it runs, so its row need not be read again.
    succeeded = isinstance(outcome, Succeeded) and claim.inquiry is None
    one_statement = succeeded and (claim.step.business_key is None or business_keys.is_as_asked(claim.step))
    return journal.transition(record_all, (claim, outcome), in_batch=one_statement, in_lane=claim.step.seated)


def record_all(tx: Transaction, reports: list[tuple[Claim, Outcome]]) -> dict[int, Settled]:
    claims = [claim for claim, _ in reports]
    rows = [claim.step for claim in claims] if tx.is_batch else _lock_claimed(tx, claims)
    judged = [(n, move) for n, step in enumerate(rows) if step and (move := _judge(tx, step, *reports[n]))]
    settled = moves.apply(tx, [move for _, move in judged], wake=False)
    return {judged[index][0]: each for index, each in settled.items()}


def _lock_claimed(tx: Transaction, claims: list[Claim]) -> list[StepRow | None]:
    """Each claim's step, or None if it was pruned. Another run may have its id and key by now."""
    locked = steps.lock_all(tx, [(claim.run, claim.key) for claim in claims])
    found = [(locked.get((claim.run, claim.key)), claim) for claim in claims]
    return [
        step if step and step.idempotency_key == claim.idempotency_key else steps.lock_successor(tx, claim)
        for step, claim in found
    ]


def _judge(tx: Transaction, step: StepRow, claim: Claim, outcome: Outcome) -> Move | None:
    attempt, result = claim.step.attempt, outcome.result if isinstance(outcome, Succeeded) else None
    if not _counts(step, claim, outcome):
        run = tx.runs[step.run_id]
        if claim.policy.effect == "once" and claim.inquiry is None and _happened(outcome):
            late_effects.note_late_effect(tx, run, step, attempt, result)
        if run.settled > run.applied and run.ended_at is None:  # perhaps by this very call, whose reply was lost
            tx.news.hints.append(runs.hint(run))
        return None
    if claim.inquiry and _happened(outcome):
        entries.append(tx, step.run_id, step.key, "reconciled", attempt=attempt)
    elif attempt != step.attempt:
        late_effects.note_settled_by(tx, step, attempt, result)
    match outcome:
        case Succeeded():
            return moves.to(step, StepStatus.SUCCEEDED, result=outcome.result, usage=outcome.usage)
        case Failed():
            return _fail(tx, step, outcome, step.failures < claim.policy.retries)
        case Absent():
            assert claim.inquiry
            return _after_empty_lookup(tx, step, claim.inquiry, outcome)
        case Unknown() if claim.inquiry:
            return unknown_outcomes.ask_again_after_failure(tx, step, outcome.error)
        case Unknown():
            # A call that this attempt did not make ended before the restore, or at the latest by now.
            ended = tx.runs[step.run_id].restored_at if not outcome.called and not claim.step.unsure else None
            changes = Changes(error=outcome.error, called_until=ended or tx.now)
            reconciles = claim.policy.reconciles is not None and (outcome.reconciles or claim.policy.reconciles)
            return unknown_outcomes.begin(tx, step, "unknown", reconciles=reconciles, **changes)
        case NotStarted():
            return _give_back(tx, step, outcome)


def _counts(step: StepRow, claim: Claim, outcome: Outcome) -> bool:
    # That a `once` effect happened is news from any attempt. A later one that has not yet called finds its lease gone.
    if claim.policy.effect == "once" and _happened(outcome):
        return step.seq is None
    if claim.inquiry:
        return unknown_outcomes.is_current(step, claim)
    return step.attempt == claim.step.attempt and (step.status == StepStatus.RUNNING or steps.is_unknown(step))


def _happened(outcome: Outcome) -> bool:
    return isinstance(outcome, Succeeded) or (isinstance(outcome, Failed) and outcome.happened)


def _after_empty_lookup(tx: Transaction, step: StepRow, inquiry: Inquiry, absent: Absent) -> Move:
    """It is proof only if it began when the request could no longer arrive."""
    assert step.called_until is not None
    if inquiry.began_at < (in_flight_until := step.called_until + absent.in_flight):
        return unknown_outcomes.ask_again(tx, step, in_flight_until=in_flight_until)
    error = codec.loads(first := unknown_outcomes.first_error(step))
    if not step.withdrawn and (raised := error["details"].get("raised")) is not None:
        failure = Failed(with_traceback(error_text(error["type"], error["message"], **raised), stored_traceback(first)))
        return _fail(tx, step, failure, step.failures < steps.policy_of(step.policy).retries, noted=True)
    if not step.withdrawn and error["type"] == "Poisoned":
        return _fail(tx, step, Failed(error_text("Poisoned", error["message"])), may_retry=False)
    return unknown_outcomes.not_done(tx, step)


def _fail(tx: Transaction, step: StepRow, failure: Failed, may_retry: bool, *, noted: bool = False) -> Move:
    """`noted` says that the attempt is in the history already."""
    policy = steps.policy_of(step.policy)
    if step.withdrawn and policy.effect == "read":  # it was awaited only for its seat
        return moves.to(step, StepStatus.CANCELLED)
    # A later attempt at an idempotent step says nothing about an earlier one.
    unsure = policy.effect != "read" and bool(failure.unsure or (policy.effect == "idempotent" and step.unsure))
    if unsure:
        error = codec.loads(failure.error)
        failure = replace(failure, error=codec.dumps(error | {"details": error["details"] | {"unsure": True}}))
    if failure.final or not may_retry or (step.withdrawn and not unsure):
        return moves.to(step, StepStatus.FAILED, error=failure.error, unsure=unsure)
    if not noted:
        entries.append_attempt(tx, step, "failed", failure.error)
    changes = Changes(error=failure.error, failures=step.failures + 1, unsure=unsure)
    pause = steps.backoff(step, policy.backoff, step.failures, _LONGEST_BACKOFF)
    return moves.to(step, Wait.RETRY, tx.now + pause, **changes) if pause else moves.go_on(tx, step, **changes)


def _give_back(tx: Transaction, step: StepRow, outcome: NotStarted) -> Move:
    if step.withdrawn and not outcome.still_unsure:
        return moves.to(step, StepStatus.CANCELLED, unsure=False)
    if outcome.misfit is not None:
        # It was no attempt, and may recur for as long as this code is deployed. A replay will show the run as stuck.
        tx.news.hints.append(runs.hint(tx.runs[step.run_id])._replace(review=True))
        return moves.to(step, Wait.CODE, tx.now + _MISFIT_PAUSE, error=error_text("CodeChanged", outcome.misfit))
    entries.append_attempt(tx, step, "not_started", None)
    if outcome.bad_edit is None:
        return moves.go_on(tx, step, unsure=outcome.still_unsure, error=None, input=outcome.input or step.input)
    return reviews.open_again(tx, step, outcome.bad_edit, unsure=False)


@transaction
def overrun(tx: Transaction, claim: Claim, result_schema: dict[str, Any], at: Traceback | None = None) -> bool:
    """An attempt or inquiry is still going at its deadline, and `at` says where. False if it no longer counts."""
    (step,) = _lock_claimed(tx, [claim])
    if move := _overrun(tx, step, claim, result_schema, at) if step else None:
        moves.apply(tx, [move])
    return move is not None


def _overrun(
    tx: Transaction, step: StepRow, claim: Claim, result_schema: dict[str, Any], at: Traceback | None
) -> Move | None:
    deadline = describe(claim.timeout or 0)
    if claim.inquiry:
        late = with_traceback(error_text("TimeoutError", f"its reconcile function gave no answer in {deadline}"), at)
        is_current = unknown_outcomes.is_current(step, claim)
        return unknown_outcomes.ask_again_after_failure(tx, step, late) if is_current else None
    if step.attempt != claim.step.attempt or step.status != StepStatus.RUNNING:
        return None
    message = f"it was still running at its deadline of {deadline}"
    if claim.policy.effect == "once":
        # It keeps its lease: reconcile must not be asked while the call may yet have its effect.
        error = with_traceback(error_text("TimeoutError", message, result_schema=result_schema), at)
        entries.append_attempt(tx, step, "unknown", error)
        return moves.to(step, StepStatus.IN_DOUBT, step.due_at, error=error, unsure=True, asks=0, called_until=tx.now)
    details = {} if claim.policy.reruns else {"interrupted": True}
    failure = Failed(with_traceback(error_text("TimeoutError", message, **details), at), unsure=True)
    return _fail(tx, step, failure, may_retry=claim.policy.reruns and step.failures < max(claim.policy.retries, 1))


@transaction
def reap(
    tx: Transaction, names: Iterable[tuple[str, str]], result_schema: Callable[[str], dict[str, Any]]
) -> list[StepRow]:
    """Take for dead the workers of those steps, by run and key, whose leases have run out. Gives them as they were."""
    rows = steps.lock_all(tx, names).values()
    leased = [step for step in rows if step.status == StepStatus.RUNNING or steps.is_unknown(step)]
    dead = [step for step in leased if step.due_at is not None and step.due_at <= tx.now]
    moves.apply(tx, [_reaped(tx, copy(step), result_schema(step.handler or "")) for step in dead])
    return dead


def _reaped(tx: Transaction, step: StepRow, result_schema: dict[str, Any]) -> Move:
    policy, crashes = steps.policy_of(step.policy), step.crashes + 1
    if step.ask_at is not None:
        return _reaped_inquiry(tx, step, crashes)
    alibi = step.alibi if step.crashes >= steps.SUSPECT_AFTER else None  # only a suspect's is kept up to date
    counts = Changes(crashes=crashes, inquiry_crashes=step.inquiry_crashes + (alibi == Alibi.CLAIMED))
    call_crashes = crashes - counts["inquiry_crashes"]
    poisoned = alibi != Alibi.CLAIMED and call_crashes >= POISONED_AFTER * (2 if alibi else 1)
    cause, message = "WorkerLost", f"its worker {entries.worker_of(step.holder)} stopped while running it"
    if poisoned:
        cause, message = "Poisoned", f"a worker stopped {call_crashes} times while running it"
    if policy.effect == "once":
        error = error_text(cause, message, result_schema=result_schema)
        changes = counts | Changes(error=error, called_until=tx.now)
        word = "crashed" if policy.reconciles else "unknown"
        return unknown_outcomes.begin(tx, step, word, reconciles=policy.reconciles, **changes)
    if poisoned or not policy.reruns or (step.withdrawn and policy.effect == "read"):
        error = error_text(cause, message) if poisoned else error_text(cause, message, interrupted=True)
        move = _fail(tx, step, Failed(error, unsure=True), may_retry=False)
        move.changes["crashes"] = crashes
        return move
    entries.append_attempt(tx, step, "crashed", error_text(cause, message))
    return moves.go_on(tx, step, **counts | Changes(unsure=True))


def _reaped_inquiry(tx: Transaction, step: StepRow, crashes: int) -> Move:
    """A reconcile function that keeps killing its worker is given up, for the sake of the worker's other steps."""
    counts = Changes(crashes=crashes, inquiry_crashes=step.inquiry_crashes + 1)
    if crashes < 2 * POISONED_AFTER:
        return moves.stay(step, None, **counts | Changes(ask_at=tx.now))
    message = f"a worker stopped {crashes} times while running it or its reconcile function"
    error = error_text("Poisoned", message, result_schema=codec.loads(step.error)["details"].get("result_schema", {}))
    return unknown_outcomes.leave_to_person(tx, step, **counts | Changes(error=error))
