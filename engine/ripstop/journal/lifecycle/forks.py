"""A new run that reuses what an ended one recorded before some step."""

from bisect import bisect_left

from ripstop.errors import Conflict, WouldRepeat
from ripstop.journal.db.transactions import Transaction, transaction
from ripstop.journal.lifecycle import entries, erased, repeats, runs, signals
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import LIMITED, MARKERS, Kind
from ripstop.kernel.states import StepStatus

_SOURCE = """
    SELECT workflow, coalesce(next_inputs, inputs) AS inputs, tenant, queue, entropy, generation, start_position,
           cancel_seq, began_at, parent_id, budgets, format, priority, user_id, started_by, start_seq, former_ids
    FROM ripstop_runs WHERE id = :id"""
_KEPT = """key, kind, name, handler, queue, status, input, digest, policy, idempotency_key, business_key, decision,
           result, error, unsure, child_id, created_at, started_at, settled_at"""
_COPY = f"""
    INSERT INTO ripstop_steps (run_id, position, seq, cause, {_KEPT})
    SELECT :fork, :position, :seq, :cause, {_KEPT} FROM ripstop_steps WHERE run_id = :id AND key = :key"""
_RESUME_FROM = """
    UPDATE ripstop_runs SET entropy = :entropy, generation = :generation, began_at = :began_at, issued = :issued,
                            settled = :settled, format = :format, former_ids = :former_ids
    WHERE id = :fork"""
_LABELS = """
    INSERT INTO ripstop_labels (run_id, name, value) SELECT :fork, name, value FROM ripstop_labels WHERE run_id = :id"""
_UNTRIED = """
    SELECT former_ids FROM ripstop_runs WHERE id = :id AND applied < 0 AND retries = 0 AND former_ids IS NOT NULL"""
_TRY_AGAIN = "UPDATE ripstop_runs SET former_ids = :former_ids, seed = :seed, due_at = {now} + :grace WHERE id = :id"


@transaction
def fork(tx: Transaction, id: str, key: str, fork_id: str, repeat_effects: bool, by: str) -> None:
    """Queue run `fork_id`, in which step `key` and all that was asked for after it are run afresh."""
    run = runs.lock(tx, id)
    if existing := tx.first(RunRow, "SELECT forked_from FROM ripstop_runs WHERE id = :id", id=fork_id):
        if existing.forked_from != id:
            raise Conflict(f"The id {fork_id} is taken. Choose another.")
        return
    erased.check_whole(tx, id)
    source = tx.one(RunRow, _SOURCE, id=id)
    every = repeats.history(tx, id, source.start_position)
    history = [step for step in every if step.superseded is None]
    point = _fork_point(run, source, history, key)
    # What was said with a child that starts afresh goes with it.
    afresh = tuple(f"{step.key}/" for step in history if step.kind == Kind.CHILD and not _is_kept(step, point))
    kept = [step for step in history if _is_kept(step, point) and not step.key.startswith(afresh)]
    passed_on = signals.taken_again(tx, id, kept, point.cause or 0)
    kept = repeats.with_their_defaults(history, {step.key for step in kept} - passed_on)
    copies = {step.key: step for step in kept}
    again = [step.key for step in every if step.key not in copies and repeats.would_repeat(tx, run, step)]
    others = repeats.relatives(tx, run)
    if not repeat_effects and (rival := next((other for other in others if other.ended_at is None), None)):
        raise Conflict(
            f"Run {rival.id} is another fork of this run and has not ended, so both could have the same effect. "
            "Wait for it or cancel it, or fork with repeat_effects."
        )
    again += repeats.done_by(tx, others, source.generation, copies, set(again))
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
    replay["former_ids"] = _former_ids(id, source, sorted(seqs))
    tx.run(_LABELS, id=id, fork=fork_id)
    # The steps that it keeps replay only under the rules that they were recorded with.
    tx.run(_RESUME_FROM, fork=fork_id, issued=len(kept), settled=len(seqs), format=source.format, **replay)
    entries.append(tx, fork_id, None, "operation", operation="fork", by=by, run=id, step=key, repeats=again)


def _former_ids(id: str, source: RunRow, kept: list[int]) -> str | None:
    """What `ctx.run_id` gives before each seq: at `first`, and `otherwise` if the fork does not replay with that."""
    inherited = [(until, it) for until, it in runs.former_ids(source) if until > source.start_seq]
    first = [(min(bisect_left(kept, until) + 1, len(kept)), it) for until, it in inherited]
    return codec.dumps({"first": first, "otherwise": [*first, (len(kept), id)]}) if kept else None


def try_source_id(tx: Transaction, run: RunRow) -> bool:
    """Have a new fork that does not replay try again with its source's id. False if it is no such fork."""
    untried = tx.first(RunRow, _UNTRIED, id=run.id)
    if untried is None or (ids := codec.loads(untried.former_ids).get("otherwise")) is None:
        return False
    # The new seed voids what other workers have found with the fork's own id.
    seed = runs.secrets_of(run.seed)["seed"]
    tx.run(_TRY_AGAIN, id=run.id, former_ids=codec.dumps({"first": ids}), seed=seed, grace=tx.grace)
    tx.news.hints.append(runs.hint(run))
    return True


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
