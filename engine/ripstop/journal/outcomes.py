"""Recording how an attempt ended: by its own report, by its deadline, or by its worker's silence."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from ripstop.durations import describe
from ripstop.errors import NotFound
from ripstop.journal import entries, group_commit, keys, runs, steps
from ripstop.journal.records import Claim, Failed, NotStarted, Outcome, Settled, Succeeded, Unknown
from ripstop.journal.transactions import Journal, Row, Transaction, transaction
from ripstop.kernel import codec
from ripstop.kernel.records import StepStatus, error_text

POISONED_AFTER = 3  # crashes
_LONGEST_BACKOFF = 300.0
_MISFIT_PAUSE = 5.0


def record(journal: Journal, claim: Claim, outcome: Outcome) -> Settled | None:
    """Store an attempt's outcome, if the attempt still counts. Gives the settlement, if there is one."""
    shares_nothing = claim.business_key is None and claim.policy.concurrency is None
    if isinstance(outcome, Succeeded) and shares_nothing and not outcome.reconciled:
        return group_commit.succeed(journal, (claim, outcome)) or _record(journal, claim, outcome)
    return _record(journal, claim, outcome)


@transaction
def _record(tx: Transaction, claim: Claim, outcome: Outcome) -> Settled | None:
    if (claimed := _lock_claimed(tx, claim)) is None:
        return None
    run, step = claimed
    if not _counts(step, claim, outcome):
        _note_if_late(tx, run, step, claim, outcome)
        if run.settled > run.applied and run.ended_at is None:  # perhaps by this very call, whose reply was lost
            tx.news.hints.append(runs.hint(run))
        return None
    match outcome:
        case Succeeded():
            if outcome.reconciled:
                entries.append(tx, run.id, step.key, "reconciled", attempt=claim.attempt)
            return steps.settle(tx, run, step, StepStatus.SUCCEEDED, result=outcome.result, usage=outcome.usage)
        case Failed():
            return _fail(tx, run, step, outcome, step.failures < claim.policy.retries)
        case Unknown():
            _doubt(tx, run, step, outcome.error)
            return None
        case NotStarted():
            return _give_back(tx, run, step, outcome)


def _lock_claimed(tx: Transaction, claim: Claim) -> tuple[Row, Row] | None:
    """The claim's run and step, or None if they were pruned. Another run may have their id and key by now."""
    with suppress(NotFound):
        run = runs.lock(tx, claim.run)
        if (step := steps.lock(tx, run, claim.key)).idempotency_key == claim.idempotency_key:
            return run, step
    return None


def _counts(step: Row, claim: Claim, outcome: Outcome) -> bool:
    if step.attempt == claim.attempt and step.status in (StepStatus.RUNNING, StepStatus.IN_DOUBT):
        return True
    # That a `once` effect happened is news from any attempt. A later one that has not yet called finds its lease gone.
    return claim.policy.effect == "once" and _happened(outcome) and step.seq is None


def _happened(outcome: Outcome) -> bool:
    return isinstance(outcome, Succeeded) or (isinstance(outcome, Failed) and outcome.happened)


def _note_if_late(tx: Transaction, run: Row, step: Row, claim: Claim, outcome: Outcome) -> None:
    """An effect that the step's row does not show must still reach the audit."""
    if claim.policy.effect == "once" and isinstance(outcome, Succeeded):
        repeated = step.attempt == claim.attempt and step.result == outcome.result
        if not repeated:
            result = codec.loads(outcome.result)
            entries.append(tx, claim.run, claim.key, "late_result", attempt=claim.attempt, result=result)
            keys.note_late_effect(tx, run, step, outcome.result)


def _fail(tx: Transaction, run: Row, step: Row, failure: Failed, may_retry: bool) -> Settled | None:
    policy = steps.policy_of(step.policy)
    if step.withdrawn and policy.effect == "read":  # it was awaited only for its seat
        return steps.settle(tx, run, step, StepStatus.CANCELLED)
    # A `once` step fails only if it, or its reconcile, said that nothing happened. An idempotent one cannot tell.
    unsure = policy.effect == "idempotent" and bool(failure.unsure or step.unsure)
    in_flight = policy.effect == "once" and failure.unsure
    error = codec.loads(failure.error)
    error["details"] |= {flag: True for flag, holds in (("unsure", unsure), ("in_flight", in_flight)) if holds}
    failure = replace(failure, error=codec.dumps(error))
    if failure.final or not may_retry or (step.withdrawn and not unsure):
        return steps.settle(tx, run, step, StepStatus.FAILED, error=failure.error, unsure=unsure)
    entries.append_attempt(tx, step, "failed", failure.error)
    columns = {"error": failure.error, "failures": step.failures + 1, "unsure": unsure or in_flight}
    if pause := _backoff(policy.backoff, step):
        steps.wait(tx, run, step, "retry", run.now + pause, **columns)
    else:
        steps.make_ready(tx, run, step, **columns)
    return None


def _backoff(first: float, step: Row) -> float:
    """Doubles each time. Steps that failed together are spread by up to a quarter, by their own random keys."""
    spread = 1 + int(step.idempotency_key[:2], 16) / 1024
    return float(min(first * 2 ** min(step.failures, 30), max(first, _LONGEST_BACKOFF)) * spread)


def _doubt(tx: Transaction, run: Row, step: Row, error: str, **columns: Any) -> None:
    if step.status != StepStatus.IN_DOUBT:
        entries.append_attempt(tx, step, "unknown", error)
    steps.change(tx, run, step, **{"status": "in_doubt", "error": error, "unsure": True, "due_at": None, **columns})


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
        steps.make_ready(tx, run, step, unsure=outcome.still_unsure, error=None)
    else:
        entries.append(tx, run.id, step.key, "bad_edit", problem=outcome.bad_edit)
        error = error_text("InvalidEdit", outcome.bad_edit)
        steps.change(tx, run, step, status="held", decision=None, due_at=step.expires_at, error=error, unsure=False)
    return None


@transaction
def overrun(tx: Transaction, claim: Claim, result_schema: dict[str, Any]) -> None:
    """An attempt is still going at its deadline."""
    if (claimed := _lock_claimed(tx, claim)) is None:
        return
    run, step = claimed
    if step.attempt != claim.attempt or step.status != StepStatus.RUNNING:
        return
    message = f"it was still running at its deadline of {describe(claim.policy.timeout or 0)}"
    if claim.policy.effect == "once":
        # It keeps its lease: reconcile must not be asked while the call may yet have its effect.
        _doubt(tx, run, step, error_text("TimeoutError", message, result_schema=result_schema), due_at=step.due_at)
        return
    details = {} if claim.policy.reruns else {"interrupted": True}
    failure = Failed(error_text("TimeoutError", message, **details), unsure=True)
    if _fail(tx, run, step, failure, may_retry=claim.policy.reruns and step.failures < max(claim.policy.retries, 1)):
        tx.news.hints.append(runs.hint(run))


def reap(tx: Transaction, run: Row, step: Row, result_schema: dict[str, Any]) -> None:
    """An attempt's lease has run out, so its worker is taken for dead."""
    policy, crashes = steps.policy_of(step.policy), step.crashes + 1
    poisoned = crashes >= POISONED_AFTER
    message = f"its worker {entries.worker_of(step.holder)} stopped while running it"
    if poisoned:
        message = f"a worker stopped {crashes} times while running it"
    if policy.effect == "once" and (poisoned or not policy.reconciles):
        _doubt(tx, run, step, error_text("WorkerLost", message, result_schema=result_schema), crashes=crashes)
    elif poisoned or not policy.reruns or (step.withdrawn and policy.effect == "read"):
        error = error_text("Poisoned", message) if poisoned else error_text("WorkerLost", message, interrupted=True)
        steps.change(tx, run, step, crashes=crashes)
        _fail(tx, run, step, Failed(error, unsure=True), may_retry=False)
        tx.news.hints.append(runs.hint(run))
    else:
        entries.append_attempt(tx, step, "crashed", error_text("WorkerLost", message))
        steps.make_ready(tx, run, step, crashes=crashes, unsure=True)
