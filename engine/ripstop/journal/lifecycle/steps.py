"""The moves between a step's states. Each is part of a transaction that holds the run's lock."""

import hashlib
from dataclasses import asdict
from functools import lru_cache
from typing import Any

from ripstop.errors import NotFound
from ripstop.journal.db.transactions import Row, Transaction
from ripstop.journal.lifecycle import business_keys, earlier_calls, entries, limits, outbox, runs
from ripstop.journal.records import Claim, Hint, Settled
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import Policy, Settlement
from ripstop.kernel.states import StepStatus

SUSPECT_AFTER = 2  # crashes
CLAIM_COLUMNS = """run_id AS run, key, kind, name, queue, handler, attempt, input, policy, idempotency_key, decision,
                   business_key, failures, crashes, unsure,
                   (SELECT restored_at FROM ripstop_runs WHERE id = run_id) > coalesce(called_until, 0) AS restored"""
_NEEDS_PERSON = (StepStatus.HELD, StepStatus.IN_DOUBT)
_NEXT_SEQ = """
    UPDATE ripstop_runs SET settled = settled + :count, due_at = CASE WHEN ended_at IS NULL THEN {now} + :grace END
    WHERE id = :id RETURNING settled"""


@lru_cache(maxsize=1024)
def policy_text(policy: Policy) -> str:
    return codec.dumps(asdict(policy))


@lru_cache(maxsize=1024)
def policy_of(text: str) -> Policy:
    return Policy(**codec.loads(text))


def identity(seed: str, key: str) -> str:
    """A step's ids are cut from this, so that a run that takes the same path again gives the same ones."""
    return hashlib.sha256(f"{seed}/{key}".encode()).hexdigest()


def approval_id(seed: str, key: str) -> str:
    return f"ap-{identity(seed, key)[32:48]}"


def claim_of(row: Row) -> Claim:
    row.policy, row.unsure, row.restored = policy_of(row.policy), bool(row.unsure), bool(row.restored)
    return Claim(**vars(row))


def lock(tx: Transaction, run: Row, key: str) -> Row:
    """Claims and heartbeats do not take the run's lock, so the step needs its own."""
    step = tx.first("SELECT * FROM ripstop_steps WHERE run_id = :run AND key = :key {locked}", run=run.id, key=key)
    if step is None:
        raise NotFound(f"Run {run.id} has no step {key!r}. See its steps with: ripstop show {run.id}")
    return step


def hint(step: Row) -> Hint:
    suspect = step.crashes >= SUSPECT_AFTER
    return Hint(step.run_id, step.key, step.kind, step.name, step.queue, step.handler, suspect, step.workflow)


def is_unknown(step: Row | StepRow) -> bool:
    """Whether it waits for evidence of what became of a call."""
    return bool(step.status == StepStatus.IN_DOUBT or step.waits_for == "reconcile")


def backoff(step: Row, first: float, doublings: int, longest: float) -> float:
    """Steps that failed together are spread by up to a quarter, by their own random keys."""
    spread = 1 + int(step.idempotency_key[:2], 16) / 1024
    return float(min(first * 2 ** min(doublings, 30), max(first, longest)) * spread)


def change(tx: Transaction, run: Row, step: Row, **columns: Any) -> None:
    """Set columns of a step. Keep its run's status true, and pass on its seat once it has stopped running."""
    before = step.status
    vars(step).update(columns)
    if step.status != StepStatus.WAITING:
        columns["waits_for"] = step.waits_for = None
    if step.ask_at is not None and not is_unknown(step):
        columns["ask_at"] = columns["in_flight_until"] = step.ask_at = None
    overrunning = step.status == StepStatus.IN_DOUBT and step.due_at is not None and step.ask_at is None
    still_going = step.status in ("ready", "running") or overrunning
    if leaves_seat := step.seated and not still_going:
        columns["seated"] = step.seated = False
    assignments = ", ".join(f"{name} = :{name}" for name in columns)
    sql = f"UPDATE ripstop_steps SET {assignments} WHERE run_id = :run_id AND key = :key"
    tx.run(sql, run_id=run.id, key=step.key, **columns)
    if leaves_seat:
        tx.news.hints += map(hint, limits.fill_seats(tx, step.seat_lane, policy_of(step.policy)))
    if before != step.status and (before in _NEEDS_PERSON or step.status in _NEEDS_PERSON):
        runs.refresh_status(tx, run)
        if step.status in _NEEDS_PERSON:
            outbox.notify_of_need(tx, run, step)


def wait(tx: Transaction, run: Row, step: Row, waits_for: str, until: float | None, **columns: Any) -> None:
    change(tx, run, step, status="waiting", waits_for=waits_for, due_at=until, **columns)


def make_ready(tx: Transaction, run: Row, step: Row, **columns: Any) -> None:
    """Let a step be claimed, as soon as its concurrency limit allows."""
    limited = step.seat_lane is not None
    if limited and not step.seated and not limits.take_seat(tx, step, policy_of(step.policy)):
        wait(tx, run, step, "seat", None, **columns)
        return
    change(tx, run, step, status="ready", seated=limited, due_at=run.now + tx.grace, **columns)
    tx.news.hints.append(hint(step))


def take_seqs(tx: Transaction, run: Row, count: int) -> int:
    """Gives the first of the run's next `count` seqs."""
    run.settled = tx.one(_NEXT_SEQ, id=run.id, count=count, grace=tx.grace).settled
    return int(run.settled - count + 1)


def settle(tx: Transaction, run: Row, step: Row, status: StepStatus, **columns: Any) -> Settled:
    """End a step for good. The caller sees to it that the run is advanced; failing that, the sweeper does."""
    take_seqs(tx, run, 1)
    columns = {"error": None, **columns}
    change(tx, run, step, status=status.value, seq=run.settled, settled_at=run.now, due_at=None, **columns)
    if step.business_key is not None:
        business_keys.release(tx, run, step, once=policy_of(step.policy).effect == "once")
    settlement = Settlement(
        run.settled, step.key, step.kind, step.status, run.now, step.result, step.error, step.decision
    )
    return Settled(settlement, run.seed, run.applied, run.status)


def settle_and_wake(tx: Transaction, run: Row, step: Row, status: StepStatus, **columns: Any) -> None:
    """`settle`, for a caller that will not advance the run itself."""
    settle(tx, run, step, status, **columns)
    tx.news.hints.append(runs.hint(run))


def approve_in_advance(tx: Transaction, run: Row, step: Row, by: str, **columns: Any) -> None:
    """Record the decision that `by` gave when the run was started. The step is never held, so nobody is notified."""
    made = {"decision": "approve", "by": by, "comment": "Approved in advance, for the whole run.", "at": run.now}
    seen = {"name": step.name, "arguments": codec.loads(step.input), "role": step.role}
    entries.append(tx, run.id, step.key, "decision", approval=step.approval_id, seen=seen, **made)
    make_ready(tx, run, step, decision=codec.dumps(made), **columns)


def admit(tx: Transaction, run: Row, step: Row) -> None:
    """Let a step with a business key go on if the key is free, share its outcome if it has one, or else wait."""
    limits.lock(tx, [step.seat_lane])
    verdict = business_keys.acquire(tx, run, step)
    if isinstance(verdict, business_keys.Taken):
        change(tx, run, step, due_at=None)  # woken when the key is released
    elif isinstance(verdict, business_keys.Answered):
        entries.append(tx, run.id, step.key, "reused", run=verdict.run, step=verdict.step, conflict=verdict.conflict)
        status = StepStatus.FAILED if verdict.error else StepStatus.SUCCEEDED
        settle_and_wake(tx, run, step, status, result=verdict.result, error=verdict.error, decision=verdict.decision)
    else:
        _go_on(tx, run, step, verdict)


def _go_on(tx: Transaction, run: Row, step: Row, key: business_keys.Acquired) -> None:
    columns: dict[str, Any] = {"idempotency_key": key.idempotency_key}
    if key.unsure:
        columns["unsure"] = True
    if key.earlier and (after := earlier_calls.request_after(step, key.earlier)):
        columns["request"] = step.request = after
    if (request := codec.loads(step.request)) is None:
        make_ready(tx, run, step, **columns)
        return
    columns["approval_id"] = step.approval_id = step.approval_id or approval_id(run.seed, step.key)
    columns["role"] = step.role = request["role"]
    if not request.get("insist") and (by := entries.advance_approver(tx, run.id, step.kind, step.role)):
        approve_in_advance(tx, run, step, by, **columns)
    else:
        ends = None if request["expires"] is None else run.now + request["expires"]
        change(tx, run, step, status="held", expires_at=ends, due_at=ends, **columns)
