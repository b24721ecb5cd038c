"""Recording how an attempt ended: by its own report, by its deadline, or by its worker's silence."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from ripstop.base.durations import describe
from ripstop.errors import NotFound
from ripstop.journal.db.transactions import Journal, Row, Transaction, transaction
from ripstop.journal.lifecycle import entries, group_commit, late_effects, runs, steps, unknown_outcomes
from ripstop.journal.records import Absent, Claim, Failed, Inquiry, NotStarted, Outcome, Settled, Succeeded, Unknown
from ripstop.kernel import codec
from ripstop.kernel.records import error_text
from ripstop.kernel.states import StepStatus

POISONED_AFTER = 3  # crashes of the call itself
_LONGEST_BACKOFF = 300.0
_MISFIT_PAUSE = 5.0


def record(journal: Journal, claim: Claim, outcome: Outcome) -> Settled | None:
    """Store the outcome of an attempt or inquiry, if it still counts. Gives the settlement, if there is one."""
    shares_nothing = claim.business_key is None and claim.policy.concurrency is None
    if isinstance(outcome, Succeeded) and shares_nothing and claim.inquiry is None:
        return group_commit.succeed(journal, (claim, outcome)) or _record(journal, claim, outcome)
    return _record(journal, claim, outcome)


@transaction
def _record(tx: Transaction, claim: Claim, outcome: Outcome) -> Settled | None:
    if (claimed := _lock_claimed(tx, claim)) is None:
        return None
    run, step = claimed
    result = outcome.result if isinstance(outcome, Succeeded) else None
    if not _counts(step, claim, outcome):
        if claim.policy.effect == "once" and claim.inquiry is None and _happened(outcome):
            late_effects.note_late_effect(tx, run, step, claim.attempt, result)
        if run.settled > run.applied and run.ended_at is None:  # perhaps by this very call, whose reply was lost
            tx.news.hints.append(runs.hint(run))
        return None
    if claim.inquiry and _happened(outcome):
        entries.append(tx, run.id, step.key, "reconciled", attempt=claim.attempt)
    elif claim.attempt != step.attempt:
        late_effects.note_settled_by(tx, step, claim.attempt, result)
    match outcome:
        case Succeeded():
            return steps.settle(tx, run, step, StepStatus.SUCCEEDED, result=outcome.result, usage=outcome.usage)
        case Failed():
            return _fail(tx, run, step, outcome, step.failures < claim.policy.retries)
        case Absent():
            assert claim.inquiry
            return _after_empty_lookup(tx, run, step, claim.inquiry, outcome)
        case Unknown() if claim.inquiry:
            unknown_outcomes.ask_again_after_failure(tx, run, step, outcome.error)
        case Unknown():
            # A call that this attempt did not make ended before the restore, or at the latest by now.
            ended = run.restored_at if not outcome.called and not claim.unsure else run.now
            asks = outcome.reconciles or claim.policy.reconciles
            unknown_outcomes.begin(tx, run, step, outcome.error, "unknown", asks=asks, called_until=ended or run.now)
        case NotStarted():
            return _give_back(tx, run, step, outcome)
    return None


def _lock_claimed(tx: Transaction, claim: Claim) -> tuple[Row, Row] | None:
    """The claim's run and step, or None if they were pruned. Another run may have their id and key by now."""
    with suppress(NotFound):
        run = runs.lock(tx, claim.run)
        if (step := steps.lock(tx, run, claim.key)).idempotency_key == claim.idempotency_key:
            return run, step
    return None


def _counts(step: Row, claim: Claim, outcome: Outcome) -> bool:
    # That a `once` effect happened is news from any attempt. A later one that has not yet called finds its lease gone.
    if claim.policy.effect == "once" and _happened(outcome):
        return step.seq is None
    if claim.inquiry:
        return unknown_outcomes.is_current(step, claim)
    return step.attempt == claim.attempt and (step.status == StepStatus.RUNNING or steps.is_unknown(step))


def _happened(outcome: Outcome) -> bool:
    return isinstance(outcome, Succeeded) or (isinstance(outcome, Failed) and outcome.happened)


def _after_empty_lookup(tx: Transaction, run: Row, step: Row, inquiry: Inquiry, absent: Absent) -> Settled | None:
    """It is proof only if it began when the request could no longer arrive."""
    if inquiry.began_at < (in_flight_until := step.called_until + absent.in_flight):
        unknown_outcomes.ask_again(tx, run, step, in_flight_until=in_flight_until)
        return None
    if step.withdrawn:
        return steps.settle(tx, run, step, StepStatus.CANCELLED, unsure=False)
    error = codec.loads(unknown_outcomes.first_error(step))
    if (raised := error["details"].get("raised")) is not None:
        failure = Failed(error_text(error["type"], error["message"], **raised))
        return _fail(tx, run, step, failure, step.failures < steps.policy_of(step.policy).retries, noted=True)
    if error["type"] == "Poisoned":
        return _fail(tx, run, step, Failed(error_text("Poisoned", error["message"])), may_retry=False)
    steps.make_ready(tx, run, step, unsure=False, error=None)
    return None


def _fail(
    tx: Transaction, run: Row, step: Row, failure: Failed, may_retry: bool, *, noted: bool = False
) -> Settled | None:
    """`noted` says that the attempt is in the history already."""
    policy = steps.policy_of(step.policy)
    if step.withdrawn and policy.effect == "read":  # it was awaited only for its seat
        return steps.settle(tx, run, step, StepStatus.CANCELLED)
    # A later attempt at an idempotent step says nothing about an earlier one.
    unsure = policy.effect != "read" and bool(failure.unsure or (policy.effect == "idempotent" and step.unsure))
    if unsure:
        error = codec.loads(failure.error)
        failure = replace(failure, error=codec.dumps(error | {"details": error["details"] | {"unsure": True}}))
    if failure.final or not may_retry or (step.withdrawn and not unsure):
        return steps.settle(tx, run, step, StepStatus.FAILED, error=failure.error, unsure=unsure)
    if not noted:
        entries.append_attempt(tx, step, "failed", failure.error)
    columns = {"error": failure.error, "failures": step.failures + 1, "unsure": unsure}
    if pause := steps.backoff(step, policy.backoff, step.failures, _LONGEST_BACKOFF):
        steps.wait(tx, run, step, "retry", run.now + pause, **columns)
    else:
        steps.make_ready(tx, run, step, **columns)
    return None


def _give_back(tx: Transaction, run: Row, step: Row, outcome: NotStarted) -> Settled | None:
    if step.withdrawn and not outcome.still_unsure:
        return steps.settle(tx, run, step, StepStatus.CANCELLED, unsure=False)
    if outcome.misfit is not None:
        # It was no attempt, and may recur for as long as this code is deployed. A replay will show the run as stuck.
        steps.wait(tx, run, step, "code", run.now + _MISFIT_PAUSE, error=error_text("CodeChanged", outcome.misfit))
        tx.news.hints.append(runs.hint(run))
        return None
    entries.append_attempt(tx, step, "not_started", None)
    if outcome.bad_edit is None:
        completed = {} if outcome.input is None else {"input": outcome.input}
        steps.make_ready(tx, run, step, unsure=outcome.still_unsure, error=None, **completed)
    else:
        entries.append(tx, run.id, step.key, "bad_edit", problem=outcome.bad_edit)
        error = error_text("InvalidEdit", outcome.bad_edit)
        steps.change(tx, run, step, status="held", decision=None, due_at=step.expires_at, error=error, unsure=False)
    return None


@transaction
def overrun(tx: Transaction, claim: Claim, result_schema: dict[str, Any]) -> None:
    """An attempt or inquiry is still going at its deadline."""
    if (claimed := _lock_claimed(tx, claim)) is None:
        return
    run, step = claimed
    deadline = describe(claim.timeout or 0)
    if claim.inquiry:
        if unknown_outcomes.is_current(step, claim):
            late = error_text("TimeoutError", f"its reconcile function gave no answer in {deadline}")
            unknown_outcomes.ask_again_after_failure(tx, run, step, late)
        return
    if step.attempt != claim.attempt or step.status != StepStatus.RUNNING:
        return
    message = f"it was still running at its deadline of {deadline}"
    if claim.policy.effect == "once":
        # It keeps its lease: reconcile must not be asked while the call may yet have its effect.
        error = error_text("TimeoutError", message, result_schema=result_schema)
        entries.append_attempt(tx, step, "unknown", error)
        steps.change(tx, run, step, status="in_doubt", error=error, unsure=True, asks=0, called_until=run.now)
        return
    details = {} if claim.policy.reruns else {"interrupted": True}
    failure = Failed(error_text("TimeoutError", message, **details), unsure=True)
    if _fail(tx, run, step, failure, may_retry=claim.policy.reruns and step.failures < max(claim.policy.retries, 1)):
        tx.news.hints.append(runs.hint(run))


def reap(tx: Transaction, run: Row, step: Row, result_schema: dict[str, Any]) -> None:
    """The lease of an attempt or inquiry has run out, so its worker is taken for dead."""
    policy, crashes = steps.policy_of(step.policy), step.crashes + 1
    if step.ask_at is not None:
        _reap_inquiry(tx, run, step, crashes)
        return
    poisoned = (call_crashes := crashes - step.inquiry_crashes) >= POISONED_AFTER
    cause, message = "WorkerLost", f"its worker {entries.worker_of(step.holder)} stopped while running it"
    if poisoned:
        cause, message = "Poisoned", f"a worker stopped {call_crashes} times while running it"
    if policy.effect == "once":
        error = error_text(cause, message, result_schema=result_schema)
        word = "crashed" if policy.reconciles else "unknown"
        unknown_outcomes.begin(
            tx, run, step, error, word, asks=policy.reconciles, crashes=crashes, called_until=run.now
        )
    elif poisoned or not policy.reruns or (step.withdrawn and policy.effect == "read"):
        error = error_text(cause, message) if poisoned else error_text(cause, message, interrupted=True)
        steps.change(tx, run, step, crashes=crashes)
        _fail(tx, run, step, Failed(error, unsure=True), may_retry=False)
        tx.news.hints.append(runs.hint(run))
    else:
        entries.append_attempt(tx, step, "crashed", error_text(cause, message))
        steps.make_ready(tx, run, step, crashes=crashes, unsure=True)


def _reap_inquiry(tx: Transaction, run: Row, step: Row, crashes: int) -> None:
    """A reconcile function that keeps killing its worker is given up, for the sake of the worker's other steps."""
    counts = {"crashes": crashes, "inquiry_crashes": step.inquiry_crashes + 1}
    if crashes < 2 * POISONED_AFTER:
        steps.change(tx, run, step, due_at=None, ask_at=run.now, **counts)
        return
    message = f"a worker stopped {crashes} times while running it or its reconcile function"
    error = error_text("Poisoned", message, result_schema=codec.loads(step.error)["details"].get("result_schema", {}))
    unknown_outcomes.leave_to_person(tx, run, step, error=error, **counts)
