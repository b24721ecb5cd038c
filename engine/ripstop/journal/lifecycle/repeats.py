"""Which effects a fork or a retry could make a second time."""

from ripstop.errors import NotDone
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import business_keys, steps
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import DEFAULTS, Kind
from ripstop.kernel.states import StepStatus, Superseded

# A step that was taken up is told by the one that took it.
_STEPS = f"""
    SELECT key, position, cause, seq, kind, name, status, policy, business_key, unsure, idempotency_key, child_id,
           handler, superseded, withdrawn, shielded, attempt, CASE WHEN status = 'failed' THEN error END AS error,
           CASE WHEN business_key IS NOT NULL THEN input END AS input
    FROM ripstop_steps
    WHERE run_id = :id AND position > :after AND coalesce(superseded, '') <> '{Superseded.TAKEN_UP}'
    ORDER BY position"""
# The runs that one was forked from, and every other fork of any of them.
_RELATIVES = """
    WITH RECURSIVE family (id, forked_from) AS (
        SELECT id, forked_from FROM ripstop_runs WHERE id = :id
        UNION SELECT runs.id, runs.forked_from FROM family JOIN ripstop_runs AS runs
              ON runs.id = family.forked_from OR runs.forked_from IN (family.id, family.forked_from))
    SELECT id, tenant, generation, start_position, restored_at, ended_at FROM ripstop_runs
    WHERE id IN (SELECT id FROM family) AND id <> :id AND tenant = :tenant ORDER BY created_at, id"""
_KEY_IN_FORCE = """
    SELECT state FROM ripstop_keys WHERE tenant = :tenant AND key IN :spellings AND state <> 'freed'
       AND (state = 'open' OR NOT :lapses OR expires_at IS NULL OR expires_at > {now})"""
_LATE = "SELECT id FROM ripstop_entries WHERE run_id = :run AND step = :key AND kind = 'late_result'"
_IDENTITY = "status", "unsure", "idempotency_key", "child_id"  # the same in a step and its copies


def history(tx: Transaction, id: str, after: int) -> list[StepRow]:
    """A run's steps after that position, in the order that they were stored."""
    return tx.all(StepRow, _STEPS, id=id, after=after)


def with_their_defaults(history: list[StepRow], kept: set[str]) -> list[StepRow]:
    """The note of what a value drew goes with that value's step, though it may have been made much later."""
    keys = {step.key for step in history}

    def is_kept(step: StepRow) -> bool:
        source, is_note, _ = step.key.rpartition(f"/{DEFAULTS}#")
        if is_note and step.kind == Kind.NOTE:
            return source in kept or source not in keys  # the run's input is no step
        return step.key in kept

    return list(filter(is_kept, history))


def relatives(tx: Transaction, run: RunRow) -> list[RunRow]:
    return tx.all(RunRow, _RELATIVES, id=run.id, tenant=run.tenant)


def done_by(
    tx: Transaction, others: list[RunRow], generation: int, kept: dict[str, StepRow], counted: set[str]
) -> list[str]:
    """What relatives did that a run with the `kept` steps could do again. Steps with `counted` keys are left out."""
    again = {}
    for other in others:
        for step in history(tx, other.id, other.start_position if other.generation == generation else 0):
            if step.key in counted or step.key in again:
                continue
            copy = kept.get(step.key)
            if _contradicts(tx, other, step, copy) if copy else would_repeat(tx, other, step):
                again[step.key] = f"{step.key} (in run {other.id})"
    return list(again.values())


def _contradicts(tx: Transaction, run: RunRow, step: StepRow, copy: StepRow) -> bool:
    """A failure would be kept of a step that a relative has done since. No key stops what is done instead."""
    if business_keys.happened(copy) or all(vars(step)[name] == vars(copy)[name] for name in _IDENTITY):
        return False
    return may_have_happened(tx, run, step)


def would_repeat(tx: Transaction, run: RunRow, step: StepRow) -> bool:
    """Whether another run that asks for this step could have its effect again."""
    if not may_have_happened(tx, run, step):
        return False
    # That run may draw another key, or make it from its own id.
    if (codec.types_of(step.input) or {}).get("key_was_drawn") or _is_keyed_by_run(tx, run, step):
        return True
    lapses = tx.settings.key_retention is not None
    spellings = business_keys.spellings(step.business_key) if step.business_key else []
    return not tx.exists(_KEY_IN_FORCE, tenant=run.tenant, spellings=spellings, lapses=lapses)


def _is_keyed_by_run(tx: Transaction, run: RunRow, step: StepRow) -> bool:
    """An id that is among the run's inputs, such as an order's, comes from there."""
    if run.id not in (step.business_key or "") or run.id not in step.input:
        return False
    return run.id not in tx.value(str, "SELECT inputs FROM ripstop_runs WHERE id = :id", id=run.id)


def was_never_doubted(step: StepRow) -> bool:
    """Format 1 took most exceptions for proof that nothing had happened. Its policies have no `internal`."""
    if step.status != StepStatus.FAILED or not step.attempt or "internal" in codec.loads(step.policy or "{}"):
        return False
    policy, error = steps.policy_of(step.policy), codec.loads(step.error)
    is_known = policy.reconciles or error["type"] == NotDone.__name__ or business_keys.happened(step)
    return policy.effect != "read" and not (is_known or (step.unsure and step.business_key))


def lacks_result(step: StepRow) -> bool:
    """Whether a `once` call had its effect and gave no usable result. A business key would give the failure again."""
    is_once = step.status == StepStatus.FAILED and steps.policy_of(step.policy).effect == "once"
    return is_once and step.business_key is None and business_keys.happened(step)


def ends_turn(step: StepRow) -> bool:
    """Whether it closes an agent's turn of a session, as a turn that fails does. Format 1 did not mark it internal."""
    owner, _, name = (step.handler or "").rpartition(":")
    return bool(owner) and name == "end_turn"


def may_have_happened(tx: Transaction, run: RunRow, step: StepRow) -> bool:
    if step.kind == Kind.CHILD:
        return True
    if step.kind == Kind.RELEASE:  # again, it would free the outcome of whichever call came next
        return step.status == StepStatus.SUCCEEDED
    if (policy := steps.policy_of(step.policy)).effect == "read" or policy.internal or ends_turn(step):
        return False
    unsure = step.unsure or step.seq is None or run.restored_at is not None
    return bool(unsure or business_keys.happened(step) or tx.exists(_LATE, run=run.id, key=step.key))
