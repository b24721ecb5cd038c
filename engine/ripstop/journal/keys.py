"""Business keys: one effect for one name, across re-plans, forks and runs."""

from dataclasses import dataclass

from ripstop.errors import KeyConflict
from ripstop.journal.transactions import Row, Transaction
from ripstop.kernel import codec
from ripstop.kernel.records import StepStatus, error_text

# The update changes nothing. It locks and returns the row that is there, with no gap in which it could vanish.
_TAKE = """
    INSERT INTO ripstop_keys (tenant, key, state, run_id, step, idempotency_key, asked, approved)
    VALUES (:tenant, :key, 'open', :run, :step, :idempotency_key, :asked, :asked)
    ON CONFLICT (tenant, key) DO UPDATE SET state = ripstop_keys.state
    RETURNING state, run_id, step, idempotency_key, asked, approved, result, error, decision, expires_at"""
_TAKE_OVER = """
    UPDATE ripstop_keys SET state = 'open', run_id = :run, step = :step, idempotency_key = :idempotency_key,
                            asked = :asked, approved = :asked, result = NULL, error = NULL, decision = NULL
    WHERE tenant = :tenant AND key = :key"""
_MINE = "tenant = :tenant AND key = :key AND state = 'open' AND run_id = :run AND step = :step"
_KEEP = f"""
    UPDATE ripstop_keys SET state = :state, approved = :approved, result = :result, error = :error,
                            decision = :decision, expires_at = :expires_at
    WHERE {_MINE}"""
_FREE = f"UPDATE ripstop_keys SET state = 'freed', expires_at = :expires_at WHERE {_MINE}"
# A key that was taken over within its retention has an earlier call's idempotency key, and hands it on.
_FREE_INHERITED = f"UPDATE ripstop_keys SET state = 'freed' WHERE {_MINE} AND expires_at > {{now}}"
_DONE_LATE = """
    UPDATE ripstop_keys SET state = 'done', asked = :asked, approved = :approved, result = :result, decision = :decision
    WHERE tenant = :tenant AND key = :key AND state = 'freed'"""
_ATTEMPTS = "SELECT data FROM ripstop_entries WHERE run_id = :run AND step = :step AND kind = 'attempt'"
_WAKE_WAITERS = """
    UPDATE ripstop_steps SET due_at = {now}
    WHERE business_key = :key AND waits_for = 'key'"""


@dataclass(frozen=True)
class Acquired:
    idempotency_key: str


@dataclass(frozen=True)
class Taken:
    """Another call holds the key, and its outcome is not known yet."""


@dataclass(frozen=True)
class Answered:
    """The key's outcome, which step `step` of run `run` gave it."""

    run: str
    step: str
    result: str | None = None
    error: str | None = None
    decision: str | None = None
    conflict: bool = False


def acquire(tx: Transaction, run: Row, step: Row) -> Acquired | Taken | Answered:
    asked = _call_digest(step, edited=False)
    mine = {"tenant": run.tenant, "key": step.business_key, "run": run.id, "step": step.key, "asked": asked}
    key = tx.one(_TAKE, **mine, idempotency_key=step.idempotency_key)
    if key.state == "open":
        return Acquired(key.idempotency_key) if (key.run_id, key.step) == (run.id, step.key) else Taken()
    if key.expires_at <= run.now:
        tx.run(_TAKE_OVER, **mine, idempotency_key=step.idempotency_key)
        return Acquired(step.idempotency_key)
    if key.state != "freed" and asked not in (key.asked, key.approved):
        message = (
            f"The key {step.business_key} was already used with other arguments, by step {key.step} "
            f"of run {key.run_id}. Nothing was done this time."
        )
        return Answered(key.run_id, key.step, error=error_text(KeyConflict.__name__, message), conflict=True)
    if key.state in ("unsure", "freed"):  # go on under the same idempotency key, so that the receiver can tell
        tx.run(_TAKE_OVER, **mine, idempotency_key=key.idempotency_key)
        return Acquired(key.idempotency_key)
    return Answered(key.run_id, key.step, key.result, key.error, key.decision)


def release(tx: Transaction, run: Row, step: Row) -> None:
    """A step has settled. If it held its key, the key keeps the outcome or, when nothing happened, is freed."""
    mine = {"tenant": run.tenant, "key": step.business_key, "run": run.id, "step": step.key}
    happened = step.status == StepStatus.SUCCEEDED or (
        step.error and codec.loads(step.error)["details"].get("happened")
    )
    if happened or step.unsure:
        held = tx.run(
            _KEEP,
            **mine,
            state="done" if happened else "unsure",
            approved=_call_digest(step, edited=True),
            result=step.result,
            error=step.error,
            decision=step.decision,
            expires_at=run.now + tx.settings.key_retention,
        )
    elif _may_yet_arrive(tx, step):
        held = tx.run(_FREE, **mine, expires_at=run.now + tx.settings.key_retention)
    else:
        held = tx.run(_FREE_INHERITED, **mine) or tx.run(f"DELETE FROM ripstop_keys WHERE {_MINE}", **mine)
    if held:
        tx.run(_WAKE_WAITERS, key=step.business_key)


def note_late_effect(tx: Transaction, run: Row, step: Row, result: str) -> None:
    """A step that was taken not to have happened did happen. If its key is still free, it no longer is."""
    if step.business_key is not None:
        key = {"tenant": run.tenant, "key": step.business_key, "approved": _call_digest(step, edited=True)}
        tx.run(_DONE_LATE, **key, asked=_call_digest(step, edited=False), result=result, decision=step.decision)


def _may_yet_arrive(tx: Transaction, step: Row) -> bool:
    """Whether a frozen worker or a slow request may still have the effect. Then only the receiver can stop a second."""
    if not step.attempt:
        return False
    attempts = [codec.loads(row.data) for row in tx.all(_ATTEMPTS, run=step.run_id, step=step.key)]
    errors = [codec.loads(step.error), *(attempt["error"] for attempt in attempts)]
    lost = any(attempt["outcome"] in ("crashed", "unknown") for attempt in attempts)
    return lost or any(error and error["details"].get("in_flight") for error in errors)


def _call_digest(step: Row, *, edited: bool) -> str:
    edit = (codec.loads(step.decision) or {}).get("edit") if edited else None
    return codec.digest([step.name, codec.loads(step.input) | (edit or {})])
