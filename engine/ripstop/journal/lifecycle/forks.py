"""A new run that reuses what an ended one recorded before some step."""

from ripstop.errors import Conflict, WouldRepeat
from ripstop.journal.db.transactions import Transaction, transaction
from ripstop.journal.lifecycle import business_keys, entries, runs, signals, steps
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import DEFAULTS, LIMITED, MARKERS, Kind
from ripstop.kernel.states import StepStatus

_SOURCE = """
    SELECT workflow, coalesce(next_inputs, inputs) AS inputs, tenant, queue, entropy, generation, start_position,
           cancel_seq, began_at, parent_id, budgets, format, priority, user_id, started_by
    FROM ripstop_runs WHERE id = :id"""
_STEPS = """
    SELECT key, position, cause, seq, kind, name, status, policy, business_key, unsure, idempotency_key, child_id,
           CASE WHEN status = 'failed' THEN error END AS error,
           CASE WHEN business_key IS NOT NULL THEN input END AS input
    FROM ripstop_steps WHERE run_id = :id AND position > :after ORDER BY position"""
# The runs that one was forked from, and every other fork of any of them.
_RELATIVES = """
    WITH RECURSIVE family (id, forked_from) AS (
        SELECT id, forked_from FROM ripstop_runs WHERE id = :id
        UNION SELECT runs.id, runs.forked_from FROM family JOIN ripstop_runs AS runs
              ON runs.id = family.forked_from OR runs.forked_from IN (family.id, family.forked_from))
    SELECT id, tenant, generation, start_position, restored_at, ended_at FROM ripstop_runs
    WHERE id IN (SELECT id FROM family) AND id <> :id AND tenant = :tenant ORDER BY created_at, id"""
_KEY_IN_FORCE = """
    SELECT state FROM ripstop_keys WHERE tenant = :tenant AND key = :key AND state <> 'freed'
       AND (state = 'open' OR NOT :lapses OR expires_at IS NULL OR expires_at > {now})"""
_KEPT = """key, kind, name, handler, queue, status, input, digest, policy, idempotency_key, business_key, decision,
           result, error, unsure, child_id, created_at, started_at, settled_at"""
_IDENTITY = "status", "unsure", "idempotency_key", "child_id"  # the same in a step and its copies
_COPY = f"""
    INSERT INTO ripstop_steps (run_id, position, seq, cause, {_KEPT})
    SELECT :fork, :position, :seq, :cause, {_KEPT} FROM ripstop_steps WHERE run_id = :id AND key = :key"""
_RESUME_FROM = """
    UPDATE ripstop_runs SET entropy = :entropy, generation = :generation, began_at = :began_at, issued = :issued,
                            settled = :settled, format = :format
    WHERE id = :fork"""


@transaction
def fork(tx: Transaction, id: str, key: str, fork_id: str, repeat_effects: bool, by: str) -> None:
    """Queue run `fork_id`, in which step `key` and all that was asked for after it are run afresh."""
    run = runs.lock(tx, id)
    if existing := tx.first(RunRow, "SELECT forked_from FROM ripstop_runs WHERE id = :id", id=fork_id):
        if existing.forked_from != id:
            raise Conflict(f"The id {fork_id} is taken. Choose another.")
        return
    source = tx.one(RunRow, _SOURCE, id=id)
    history = tx.all(StepRow, _STEPS, id=id, after=source.start_position)
    point = _fork_point(run, source, history, key)
    # What was said with a child that starts afresh goes with it.
    afresh = tuple(f"{step.key}/" for step in history if step.kind == Kind.CHILD and not _is_kept(step, point))
    kept = [step for step in history if _is_kept(step, point) and not step.key.startswith(afresh)]
    passed_on = signals.taken_again(tx, id, kept, point.cause or 0)
    kept = _with_their_defaults(history, {step.key for step in kept} - passed_on)
    copies = {step.key: step for step in kept}
    again = [step.key for step in history if step.key not in copies and _would_repeat(tx, run, step)]
    again += _done_by_relatives(tx, run, source, copies, set(again), repeat_effects)
    if again and not repeat_effects:
        raise WouldRepeat(id, again)

    new = runs.NewRun(fork_id, source.workflow, source.inputs, tenant=source.tenant, queue=source.queue)
    inherited = {name: getattr(source, name) for name in ("budgets", "priority", "user_id", "started_by")}
    if not runs.insert(tx, new, forked_from=id, **inherited):  # started just now
        raise Conflict(f"The id {fork_id} is taken. Choose another.")
    seqs = {seq: n for n, seq in enumerate(sorted(step.seq for step in kept if step.seq), start=1)}
    for n, step in enumerate(kept, start=1):
        place = {"position": n, "seq": seqs.get(step.seq or 0), "cause": seqs.get(step.cause or 0, 0)}
        tx.run(_COPY, id=id, key=step.key, fork=fork_id, **place)
    signals.copy_received(tx, id, fork_id, kept, seqs)
    replay = {"entropy": source.entropy, "generation": source.generation, "began_at": source.began_at}
    # The steps that it keeps replay only under the rules that they were recorded with.
    tx.run(_RESUME_FROM, fork=fork_id, issued=len(kept), settled=len(seqs), format=source.format, **replay)
    entries.append(tx, fork_id, None, "operation", operation="fork", by=by, run=id, step=key, repeats=again)


def _done_by_relatives(
    tx: Transaction, run: RunRow, source: RunRow, copies: dict[str, StepRow], counted: set[str], repeat_effects: bool
) -> list[str]:
    again = {}
    for other in tx.all(RunRow, _RELATIVES, id=run.id, tenant=run.tenant):
        if other.ended_at is None and not repeat_effects:
            raise Conflict(
                f"Run {other.id} is another fork of this run and has not ended, so both could have the same effect. "
                "Wait for it or cancel it, or fork with repeat_effects."
            )
        after = other.start_position if other.generation == source.generation else 0
        for step in tx.all(StepRow, _STEPS, id=other.id, after=after):
            if step.key in counted or step.key in again:
                continue
            copy = copies.get(step.key)
            if _contradicts(tx, other, step, copy) if copy else _would_repeat(tx, other, step):
                again[step.key] = f"{step.key} (in run {other.id})"
    return list(again.values())


def _fork_point(run: RunRow, source: RunRow, history: list[StepRow], key: str) -> StepRow:
    if run.ended_at is None:
        raise Conflict(f"Run {run.id} is {run.status}. Only a run that has ended can be forked: cancel it first.")
    if source.budgets is not None and codec.loads(source.budgets)["shared"]:
        raise Conflict(f"Run {run.id} spent from a budget of run {source.parent_id}. Fork that run instead.")
    if unsettled := [step.key for step in history if step.seq is None and step.kind not in MARKERS]:
        raise Conflict(f"The outcome of step {unsettled[0]} of run {run.id} is not known yet. Wait, or resolve it.")
    point = next((step for step in history if step.key == key), None)
    if point is None or (source.cancel_seq is not None and (point.cause or 0) >= source.cancel_seq):
        raise Conflict(
            f"Step {key} is from before the run continued as new, or after it was cancelled. Choose another."
        )
    return point


def _is_kept(step: StepRow, point: StepRow) -> bool:
    """A step that was only cut short by the run's end is asked for again."""
    if (step.kind, step.name) == (Kind.NOTE, LIMITED):  # while a fork replays, it sees a limit only by such a note
        return (step.cause or 0) <= (point.cause or 0)
    cut_short = step.status == StepStatus.CANCELLED and (step.seq or 0) > (point.cause or 0)
    return (step.position or 0) < (point.position or 0) and not cut_short


def _with_their_defaults(history: list[StepRow], kept: set[str]) -> list[StepRow]:
    """The note of what a value drew goes with that value's step, though it may have been made much later."""
    keys = {step.key for step in history}

    def is_kept(step: StepRow) -> bool:
        source, is_note, _ = step.key.rpartition(f"/{DEFAULTS}#")
        if is_note and step.kind == Kind.NOTE:
            return source in kept or source not in keys  # the run's input is no step
        return step.key in kept

    return list(filter(is_kept, history))


def _contradicts(tx: Transaction, run: RunRow, step: StepRow, copy: StepRow) -> bool:
    """The fork would keep a failure of a step that a relative has done since. No key stops what it does instead."""
    if business_keys.happened(copy) or all(vars(step)[name] == vars(copy)[name] for name in _IDENTITY):
        return False
    return _may_have_happened(tx, run, step)


def _would_repeat(tx: Transaction, run: RunRow, step: StepRow) -> bool:
    if not _may_have_happened(tx, run, step):
        return False
    if (codec.types_of(step.input) or {}).get("key_was_drawn"):  # the fork may draw another
        return True
    lapses = tx.settings.key_retention is not None
    return not tx.exists(_KEY_IN_FORCE, tenant=run.tenant, key=step.business_key, lapses=lapses)


def _may_have_happened(tx: Transaction, run: RunRow, step: StepRow) -> bool:
    if step.kind == Kind.CHILD:
        return True
    if step.kind == Kind.RELEASE:  # again, it would free the outcome of whichever call came next
        return step.status == StepStatus.SUCCEEDED
    if steps.policy_of(step.policy).effect == "read":
        return False
    late = "SELECT id FROM ripstop_entries WHERE run_id = :run AND step = :key AND kind = 'late_result'"
    unsure = step.unsure or step.seq is None or run.restored_at is not None
    return bool(unsure or business_keys.happened(step) or tx.exists(late, run=run.id, key=step.key))
