"""Business keys: one effect for one name, across re-plans, forks and runs."""

from dataclasses import dataclass

from ripstop.errors import KeyConflict
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.encryption import lookups
from ripstop.journal.lifecycle import earlier_calls, steps
from ripstop.journal.tables import RunRow, StepRow
from ripstop.journal.tables.columns import row_of
from ripstop.journal.tables.keys_and_limits import KeyRow
from ripstop.kernel import codec
from ripstop.kernel.records import error_text
from ripstop.kernel.states import StepStatus
from ripstop.kernel.values import fingerprints

_INHERITED_FOR = 400 * 86400.0  # far longer than any receiver remembers an idempotency key
_THIS = "tenant = :tenant AND key = :key"
# The update changes nothing. It locks and returns the row that is there, with no gap in which it could vanish.
_TAKE = f"""
    INSERT INTO ripstop_keys (tenant, key, state, run_id, step, idempotency_key, asked, approved)
    VALUES (:tenant, :key, 'open', :run, :step, :idempotency_key, :asked, :asked)
    ON CONFLICT (tenant, key) DO UPDATE SET state = ripstop_keys.state
    RETURNING state, run_id, step, idempotency_key, asked, approved, result, error, decision, earlier,
              inherited_until, expires_at, {lookups.FORM}"""
_TAKE_OVER = f"""
    UPDATE ripstop_keys SET state = 'open', run_id = :run, step = :step, idempotency_key = :idempotency_key,
                            asked = :asked, approved = :asked, result = NULL, error = NULL, decision = NULL,
                            earlier = :earlier, inherited_until = :inherited_until
    WHERE {_THIS}"""
_MINE = f"{_THIS} AND state = 'open' AND run_id = :run AND step = :step"
_KEEP = f"""
    UPDATE ripstop_keys SET state = :state, approved = :approved, result = :result, error = :error,
                            decision = :decision, earlier = :earlier, expires_at = :expires_at,
                            role = coalesce(:role, role)
    WHERE {_MINE}"""
_FORGET = f"DELETE FROM ripstop_keys WHERE {_MINE} AND earlier IS NULL AND coalesce(inherited_until, 0) <= {{now}}"
_FREE = f"""
    UPDATE ripstop_keys SET state = 'freed', earlier = coalesce(:earlier, earlier), expires_at = :expires_at,
                            inherited_until = coalesce(:inherited_until, inherited_until), role = coalesce(:role, role)
    WHERE {_MINE}"""
_USED = f"SELECT state FROM ripstop_keys WHERE {_THIS}"
_FORMAT_1_IS_OPEN = "SELECT id FROM ripstop_runs WHERE format = 1 AND ended_at IS NULL LIMIT 1"
_RESPELL = "UPDATE ripstop_steps SET business_key = :business_key WHERE run_id = :run AND key = :step"
_HOLDER = f"SELECT state, run_id, step FROM ripstop_keys WHERE {_THIS} {{locked}}"
_DONE_LATE = f"""
    UPDATE ripstop_keys SET state = 'done', run_id = :run, step = :step, asked = :asked, approved = :approved,
                            result = :result, error = NULL, decision = :decision, earlier = NULL
    WHERE {_THIS}"""
_WARN_HOLDER = """
    UPDATE ripstop_steps SET unsure = TRUE, called_until = {now}
    WHERE run_id = :run AND key = :step AND status IN ('waiting', 'held', 'ready') AND NOT unsure"""
# This locks steps after their key, against the usual order. A deadlock with an admission is retried.
_WAKE_WAITERS = """
    UPDATE ripstop_steps SET due_at = {now}
    WHERE business_key = :business_key AND waits_for = 'key'"""


@dataclass(frozen=True)
class Acquired:
    idempotency_key: str
    unsure: bool = False  # an earlier call under this idempotency key may have had the effect
    earlier: str | None = None  # why a person should see this call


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


def acquire(tx: Transaction, run: RunRow, step: StepRow) -> Acquired | Taken | Answered:
    _keep_former_spelling(tx, run, step)
    asked = _fingerprint(run, step, edited=False)
    mine = {"tenant": run.tenant, "key": step.business_key, "run": run.id, "step": step.key, "asked": asked}
    found = tx.one(dict, _TAKE, **mine, idempotency_key=(own := step.idempotency_key or ""))
    lookups.check(tx, step.business_key or "", found.pop("form"))
    key = row_of(KeyRow, found)
    if key.state == "open":
        return Acquired(key.idempotency_key) if (key.run_id, key.step) == (run.id, step.key) else Taken()
    if tx.settings.key_retention is not None and key.expires_at is not None and key.expires_at <= tx.now:
        tx.run(_TAKE_OVER, **mine, idempotency_key=own, earlier=None, inherited_until=None)
        return Acquired(own)
    if key.state != "freed" and not any(fingerprints.same(asked, each) for each in (key.asked, key.approved)):
        message = (
            f"The key {step.business_key} was already used with other arguments, by step {key.step} "
            f"of run {key.run_id}. Nothing was done this time."
        )
        return Answered(key.run_id, key.step, error=error_text(KeyConflict.__name__, message), conflict=True)
    if key.state == "done":
        return Answered(key.run_id, key.step, key.result, key.error, key.decision)
    # Under the same idempotency key, the receiver can tell this call from one that may have reached it.
    inherits = key.state == "unsure" or (key.inherited_until or 0) > tx.now
    identity = key.idempotency_key if inherits else own
    tx.run(_TAKE_OVER, **mine, idempotency_key=identity, earlier=key.earlier, inherited_until=key.inherited_until)
    return Acquired(identity, key.state == "unsure", codec.loads(key.earlier))


def _keep_former_spelling(tx: Transaction, run: RunRow, step: StepRow) -> None:
    """A key that format 1 spelled otherwise for the same values still holds, and its open runs may yet take one."""
    if former := (codec.types_of(step.input) or {}).get("former_keys"):
        used = (key for key in [step.business_key, *former] if tx.exists(_USED, tenant=run.tenant, key=key))
        is_shared = run.format > 1 and tx.exists(_FORMAT_1_IS_OPEN)
        key = next(used, former[-1] if is_shared else step.business_key)
        if key != step.business_key:
            step.business_key = key
            tx.run(_RESPELL, run=run.id, step=step.key, business_key=key)


def happened(step: StepRow) -> bool:
    """Whether a settled step had its effect, though its result may have been unusable."""
    return step.status == StepStatus.SUCCEEDED or bool(
        step.error and codec.loads(step.error)["details"].get("happened")
    )


def release(tx: Transaction, run: RunRow, step: StepRow) -> None:
    """A step has settled. If it held its key, the key keeps the outcome or, when nothing happened, is freed."""
    mine = {"tenant": run.tenant, "key": step.business_key, "run": run.id, "step": step.key, "role": step.role}
    expires_at = None if tx.settings.key_retention is None else tx.now + tx.settings.key_retention
    once = steps.policy_of(step.policy).effect == "once"
    unsure = step.unsure or (once and (run.restored_at or 0) > (step.called_until or 0))
    done, rejected = happened(step), step.status == StepStatus.REJECTED
    earlier = codec.dumps(earlier_calls.describe(step)) if not done and (unsure or rejected) else None
    if done or unsure:
        outcome = {"result": step.result, "error": step.error, "decision": step.decision, "earlier": earlier}
        state, approved = "done" if done else "unsure", _fingerprint(run, step, edited=True)
        held = tx.run(_KEEP, **mine, **outcome, state=state, approved=approved, expires_at=expires_at)
    else:
        # A frozen worker or a very slow request may still have the effect. Then only the receiver can stop a second.
        inherited_until = None if step.called_until is None else tx.now + _INHERITED_FOR
        forgotten = not (earlier or inherited_until) and tx.run(_FORGET, **mine)
        held = forgotten or tx.run(
            _FREE, **mine, earlier=earlier, inherited_until=inherited_until, expires_at=expires_at
        )
    if held:
        tx.run(_WAKE_WAITERS, business_key=step.business_key)


def note_late_effect(tx: Transaction, run: RunRow, step: StepRow, result: str | None) -> tuple[str, str] | None:
    """A step that was taken not to have happened did happen. Gives the run and step that have called since, if any."""
    this = {"tenant": run.tenant, "key": step.business_key}
    if step.business_key is None or (key := tx.first(KeyRow, _HOLDER, **this)) is None:
        return None
    if key.state in ("freed", "unsure"):
        call = {"asked": _fingerprint(run, step, edited=False), "approved": _fingerprint(run, step, edited=True)}
        tx.run(_DONE_LATE, **this, **call, run=run.id, step=step.key, result=result, decision=step.decision)
        return None
    if key.state == "open" and tx.run(_WARN_HOLDER, run=key.run_id, step=key.step):  # it has yet to call, and won't
        return None
    return key.run_id, key.step


def _fingerprint(run: RunRow, step: StepRow, *, edited: bool) -> str:
    edit = (codec.loads(step.decision) or {}).get("edit") if edited else None
    return fingerprints.of_stored(step.name, step.input, edit, run.format)
