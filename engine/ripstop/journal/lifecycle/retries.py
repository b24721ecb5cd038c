"""The retry: a failed run goes on from its failure, under the same id.

The failed step and all that was asked for after the failure are superseded. They keep their rows under other keys,
and a replay passes over them. The run's next advance replays the rest as a fork's does, so the newest code asks afresh
for what is missing. `take_ups` then ties each new step to the superseded one that it stands for.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from ripstop.errors import BudgetExceeded, Conflict, Expired, Rejected, WouldRepeat
from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.lifecycle import business_keys, entries, erased, repeats, runs, signals, steps
from ripstop.journal.records import Bulletin
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.endings import DEADLINE_EXCEEDED
from ripstop.kernel.records import DEFAULTS, LIMITED, MARKERS, Kind
from ripstop.kernel.states import RunStatus, StepStatus, Superseded

PREFIX = "retried:"  # of a superseded step's key. No name of a user's has a colon
_KEYS_A_STATEMENT = 10_000
_RUN = """
    SELECT id, workflow, queue, tenant, seed, status, error, retries, generation, start_position, start_seq, applied,
           cancel_seq, parent_id, parent_step, budgets, restored_at, ended_at, issued, settled
    FROM ripstop_runs WHERE id = :id"""
_STOP = "SELECT error FROM ripstop_steps WHERE run_id = :id AND key = 'cancel'"
_HEARD = "SELECT seq FROM ripstop_steps WHERE run_id = :run AND key = :key AND child_id = :id AND superseded IS NULL"
# A fork's kept step has the child of its source.
_ADOPT = "UPDATE ripstop_runs SET parent_id = :run, parent_step = :key WHERE id = :id"
_RENAMES = (
    """UPDATE ripstop_keys SET step = :prefix || step
       WHERE tenant = :tenant AND run_id = :id AND step IN :keys
         AND key IN (SELECT business_key FROM ripstop_steps WHERE run_id = :id AND key IN :keys)""",
    "UPDATE ripstop_entries SET step = :prefix || step WHERE run_id = :id AND step IN :keys",
    "UPDATE ripstop_runs SET parent_step = :prefix || parent_step WHERE parent_id = :id AND parent_step IN :keys",
    f"""UPDATE ripstop_steps SET key = :prefix || key,
            superseded = CASE WHEN cause < :seq THEN '{Superseded.OWED}' ELSE '{Superseded.SET_ASIDE}' END
        WHERE run_id = :id AND key IN :keys""",
)
_ERRORS_OF_WAITS: dict[tuple[str, str], str] = {
    **{(kind, StepStatus.REJECTED): Rejected.__name__ for kind in Kind},
    **{(kind, StepStatus.EXPIRED): Expired.__name__ for kind in Kind},
    (Kind.RECEIVE, StepStatus.EXPIRED): TimeoutError.__name__,
    (Kind.TIMER, StepStatus.SUCCEEDED): TimeoutError.__name__,
}
# With a new seed, no worker takes up an execution from before, and no new step gets the ids of an old one.
_REOPEN = """
    UPDATE ripstop_runs
    SET status = 'queued', retries = retries + 1, seed = :seed, version = 0, applied = start_seq - 1,
        cancel_seq = :cancel_seq, result = NULL, error = NULL, ended_at = NULL, stuck_at = NULL, stuck_for = NULL,
        has_reviews = FALSE, takes = 0, due_at = {now} + :grace
    WHERE id = :id"""


@dataclass(frozen=True)
class RetryPlan:
    """What a retry would do. The keys of a child's steps say which run they are in.

    `again` are the failed steps that get fresh tries, and `unsure` those of them that first go in doubt.
    `effects` took place after the failure, or in another run because of it. A retry needs leave to go on despite them.
    """

    again: list[str] = field(default_factory=list)
    unsure: list[str] = field(default_factory=list)
    effects: list[str] = field(default_factory=list)


class _Cut(NamedTuple):
    """A run's steps, parted at the seq `at` which it failed."""

    at: int
    kept: list[StepRow]
    dropped: list[StepRow]


# What a feature knows to have followed the failure of a run, given the steps that a retry supersedes.
Sequels = Callable[[Transaction, RunRow, list[StepRow]], list[str]]
# The effects that a person has been shown and has agreed to go on despite, or True for any.
Leave = bool | Collection[str]


@query
def plan(tx: Transaction, id: str, key: str | None, sequels: Sequels) -> RetryPlan:
    run = _retryable(tx, id)
    return _plan(tx, run, _cut(tx, run, key), sequels)


@transaction
def retry(tx: Transaction, id: str, key: str | None, seen: int, despite: Leave, by: str, sequels: Sequels) -> None:
    """Does nothing if the run has had more than `seen` retries: one may be this very call, whose reply was lost."""
    if runs.lock(tx, id).retries != seen:
        return
    cut = _cut(tx, run := _retryable(tx, id), key)
    effects = _plan(tx, run, cut, sequels).effects
    if despite is not True and not set(effects) <= set(despite or ()):
        raise WouldRepeat(id, effects, "retry")
    _reopen(tx, run, cut, by=by, step=key, repeats=effects)


def carry_on_child(tx: Transaction, step: StepRow, earlier: StepRow, inputs: str | None) -> None:
    """Make the child of a superseded step that of a new one, and retry it. `inputs` are given if they have changed."""
    id = step.child_id or ""
    runs.lock_all(tx, [id])
    tx.run(_ADOPT, id=id, run=step.run_id, key=step.key)
    if (child := _unfinished_child(tx, earlier)) is None:
        return
    cut = _cut(tx, child, None, earlier.withdrawn)
    if inputs is not None and child.generation == 1:
        tx.run("UPDATE ripstop_runs SET inputs = :inputs WHERE id = :id", id=id, inputs=inputs)
        cut.dropped.extend(each for each in cut.kept if each.key.startswith(f"input/{DEFAULTS}#"))
    _reopen(tx, child, cut, by=f"run {step.run_id}", step=None, repeats=[])


def takes_other_inputs(tx: Transaction, step: StepRow) -> bool:
    """Otherwise the step's child would give the outcome of the inputs that it has."""
    return (child := _unfinished_child(tx, step)) is not None and child.generation == 1


def has_nothing_to_keep(tx: Transaction, id: str) -> bool:
    """Whether a new child can take this one's place: it has had no effect, and no person has said no to it."""
    child = tx.first(RunRow, _RUN, id=id)
    if child is None or child.ended_at is None or erased.tenant_of(tx, id) is not None:
        return False
    if child.cancel_seq is not None and _is_by_a_person(_stop_of(tx, child), in_child=True):
        return False
    return child.status in (RunStatus.FAILED, RunStatus.CANCELLED) and not any(
        step.status == StepStatus.REJECTED
        or repeats.may_have_happened(tx, child, step)
        or repeats.was_never_doubted(step)
        for step in repeats.history(tx, id, 0)
    )


def _is_by_a_person(stop: dict[str, str], in_child: bool) -> bool:
    """A child's cancellation by its parent is part of the failure."""
    return stop["type"] == "Cancelled" and not (in_child and stop["message"].startswith("by run "))


def _retryable(tx: Transaction, id: str) -> RunRow:
    if (run := tx.first(RunRow, _RUN, id=id)) is None:
        raise runs.not_found(id)
    erased.check_whole(tx, id)
    # If the newest code cannot replay what a retry has kept, a retry from an earlier step is the way on.
    could_not_begin = run.status == RunStatus.STUCK and run.retries and run.applied < run.start_seq
    if run.status != RunStatus.FAILED and not could_not_begin:
        instead = "Resume it." if run.status == RunStatus.STUCK else "Fork it." if run.ended_at else "Wait for its end."
        raise Conflict(f"Run {id} is {run.status}, and only a failed run can be retried. {instead}")
    if run.budgets is not None and codec.loads(run.budgets)["shared"]:
        raise Conflict(f"Run {id} spent from a budget of run {run.parent_id}. Retry that run instead.")
    return run


def _unfinished_child(tx: Transaction, step: StepRow) -> RunRow | None:
    """The step's child, if it failed or was cancelled by its parent. One that a person stopped stays so."""
    child = tx.first(RunRow, _RUN, id=step.child_id)
    if child is None or not (child.status == RunStatus.FAILED or (child.status == "cancelled" and step.withdrawn)):
        return None
    is_settled = all(each.seq or each.kind in MARKERS for each in repeats.history(tx, child.id, child.start_position))
    return child if is_settled and erased.tenant_of(tx, child.id) is None else None


def _cut(tx: Transaction, run: RunRow, key: str | None, by_parent: bool = False) -> _Cut:
    """A stop by its deadline or `by_parent` is lifted, even if something else failed the run while it stopped."""
    history = [step for step in repeats.history(tx, run.id, run.start_position) if step.superseded is None]
    if unsettled := [step.key for step in history if step.seq is None and step.kind not in MARKERS]:
        raise Conflict(f"The outcome of step {unsettled[0]} of run {run.id} is not known yet. Wait, or resolve it.")
    if key is not None and not any(step.key == key for step in history):
        raise Conflict(f"Step {key} is from before run {run.id} last continued as new or was retried. Choose another.")
    error = codec.loads(run.error)
    at, blamed = _origin(run, history, error)
    if run.cancel_seq is not None and (by_parent or _stop_of(tx, run)["type"] == DEADLINE_EXCEEDED):
        at = min(at, run.cancel_seq)
    blamed |= {key} if key else _last_failures(history, at)
    at = min([at, *(step.seq for step in history if step.key in blamed and step.seq)])
    dropped = {step.key for step in history if step.key in blamed or _is_after(step, at)}
    # What was said with a child goes with its step.
    children = {step.key for step in history if step.kind == Kind.CHILD} & dropped
    dropped |= {step.key for step in history if step.kind in (Kind.BUDGET, Kind.NOTE) and _is_under(step, children)}
    if error and error["type"] == BudgetExceeded.__name__ and not any(map(_waited_for_budget, history)):
        dropped |= {step.key for step in history if (step.kind, step.name) == (Kind.NOTE, "budget")}  # new limits count
    kept = repeats.with_their_defaults(history, {step.key for step in history} - dropped)
    keys = {step.key for step in kept}
    return _Cut(at, kept, [step for step in history if step.key not in keys])


def _stop_of(tx: Transaction, run: RunRow) -> dict[str, str]:
    """The error with which the run was asked to stop."""
    return dict(codec.loads(tx.value(str, _STOP, id=run.id)))


def _origin(run: RunRow, history: list[StepRow], error: dict[str, object] | None) -> tuple[int, set[str]]:
    """The seq at which the run began to fail, and the steps that its error was raised from."""
    if error and isinstance(origin := error.get("origin"), dict):
        return origin["at"], set(origin["steps"])
    if run.cancel_seq and error and (run.status == RunStatus.CANCELLED or error["type"] == DEADLINE_EXCEEDED):
        return run.cancel_seq, set()
    if run.applied < run.start_seq:  # it never began, or never began again
        return max((step.seq or 0 for step in history), default=run.start_seq) + 1, set()
    return _guess_origin(run, history, error or {})


def _guess_origin(run: RunRow, history: list[StepRow], error: dict[str, object]) -> tuple[int, set[str]]:
    """The engine failed the run, or format 1 did. Its last steps may be a cleanup, or have been cut short."""
    work = [step for step in history if step.seq and step.status != StepStatus.CANCELLED]
    while work and work[-1].shielded:
        work.pop()
    asked = max((step.cause or 0 for step in work), default=0)
    cut_short = [it.seq for it in history if it.status == StepStatus.CANCELLED and it.seq and it.seq > asked]
    at = min([max((step.seq or 0 for step in work), default=run.start_seq), *cut_short])
    message = str(error.get("message"))
    named = {it.key for it in work if f"Step {it.key} failed" in message or f"Child run {it.child_id} " in message}
    waits = [step for step in work if _ERRORS_OF_WAITS.get((step.kind, step.status)) == error.get("type")]
    return at, named or {step.key for step in sorted(waits, key=lambda step: step.seq or 0)[-1:]}


def _last_failures(history: list[StepRow], at: int) -> set[str]:
    """The failed steps that led to no other step. An error that names none of them may still come from them."""
    asked = max((step.cause or 0 for step in history if step.seq and (step.cause or 0) < at), default=0)
    return {step.key for step in history if step.status == StepStatus.FAILED and (step.seq or 0) > asked}


def _is_after(step: StepRow, at: int) -> bool:
    """Whether it was asked for after the failure, or was under way then and came to nothing."""
    if (step.kind, step.name) == (Kind.NOTE, LIMITED):  # a first replay sees a limit only by such a note
        return (step.cause or 0) > at
    if (step.cause or 0) >= at:
        return True
    if step.kind == Kind.RECEIVE and step.status == StepStatus.SUCCEEDED:  # its signal is received again
        return (step.seq or 0) > at
    if step.status == StepStatus.CANCELLED:
        return (step.seq or 0) >= at
    return step.status == StepStatus.FAILED and (step.seq or 0) > at


def _is_under(step: StepRow, keys: set[str]) -> bool:
    return any(step.key[:end] in keys for end, character in enumerate(step.key) if character == "/")


def _waited_for_budget(step: StepRow) -> bool:
    return step.kind == Kind.BUDGET or (step.kind, step.name) == (Kind.TIMER, "window")


def _plan(tx: Transaction, run: RunRow, cut: _Cut, sequels: Sequels) -> RetryPlan:
    made = RetryPlan(effects=_done_by_parent(tx, run))
    _add_to(tx, made, run, cut, sequels, "")
    return made


def _add_to(tx: Transaction, made: RetryPlan, run: RunRow, cut: _Cut, sequels: Sequels, where: str) -> None:
    stop = _stop_of(tx, run) if run.cancel_seq is not None and run.cancel_seq >= cut.at else None
    if stop and _is_by_a_person(stop, in_child=bool(where)):
        made.effects.append(f"a cancellation {stop['message']}{where}")
    for step in cut.dropped:
        name, is_late = step.key + where, (step.cause or 0) >= cut.at
        if step.status in (StepStatus.FAILED, StepStatus.REJECTED, StepStatus.EXPIRED) and not is_late:
            made.again.append(name)
        if step.kind == Kind.CHILD and step.child_id is None and step.status == StepStatus.FAILED:  # it was refused
            made.effects.append(f"{name}, whose work run {codec.loads(step.error)['details']['run']} may have begun")
        elif step.kind == Kind.CHILD and step.child_id and not is_late:
            if child := _unfinished_child(tx, step):
                _add_to(tx, made, child, _cut(tx, child, None, step.withdrawn), sequels, f" (in run {child.id})")
            elif tx.first(RunRow, _RUN, id=step.child_id) is None:
                made.effects.append(f"{name}, whose run {step.child_id} is no longer stored")
        elif (is_late or step.status == StepStatus.SUCCEEDED) and repeats.may_have_happened(tx, run, step):
            made.effects.append(name)
        is_unsure = (step.unsure or repeats.was_never_doubted(step)) and not business_keys.happened(step)
        if (is_unsure and steps.policy_of(step.policy).effect == "once") or repeats.lacks_result(step):
            made.unsure.append(name)
    made.effects.extend(sequels(tx, run, cut.dropped))
    others = repeats.relatives(tx, run)
    made.effects.extend(f"run {other.id}, a fork that has not ended" for other in others if other.ended_at is None)
    made.effects.extend(repeats.done_by(tx, others, run.generation, {step.key: step for step in cut.kept}, set()))


def _done_by_parent(tx: Transaction, run: RunRow) -> list[str]:
    """A parent that has heard of the failure may do the child's work in another way."""
    if run.parent_id is None:
        return []
    if (parent := tx.first(RunRow, _RUN, id=run.parent_id)) is None:
        return [f"run {run.parent_id}, its parent, which is no longer stored"]
    if parent.ended_at is None:
        return [f"run {parent.id}, its parent, which has not ended"]
    heard = tx.first(StepRow, _HEARD, run=parent.id, key=run.parent_step, id=run.id)
    later = [it for it in repeats.history(tx, parent.id, 0) if (it.cause or 0) >= ((heard and heard.seq) or 0)]
    own = [step for step in later if step.child_id != run.id and repeats.may_have_happened(tx, parent, step)]
    return [f"{step.key} (in run {parent.id})" for step in own] + _done_by_parent(tx, parent)


def _reopen(tx: Transaction, run: RunRow, cut: _Cut, **told: object) -> None:
    keys, cancel_seq = [step.key for step in cut.dropped], run.cancel_seq
    if cancel_seq is not None and cancel_seq >= cut.at:
        keys, cancel_seq = [*keys, Kind.CANCEL.value], None
    signals.rewind(tx, run.id, cut.kept, cut.dropped)
    values = {"id": run.id, "tenant": run.tenant, "seq": cut.at, "prefix": f"{PREFIX}{run.retries + 1}/"}
    for first in range(0, len(keys), _KEYS_A_STATEMENT):
        for sql in _RENAMES:
            tx.run(sql, **values, keys=keys[first : first + _KEYS_A_STATEMENT])
    tx.run(_REOPEN, id=run.id, seed=runs.secrets_of(f"{run.seed}/retry")["seed"], cancel_seq=cancel_seq, grace=tx.grace)
    del tx.runs[run.id]
    told["reached"] = [run.issued, run.settled]  # events tell the steps before it from those after
    entries.append(tx, run.id, None, "operation", operation="retry", error=codec.loads(run.error), **told)
    tx.news.hints.append(runs.hint(run))
    tx.news.bulletins.append(Bulletin(run.id, run.workflow, RunStatus.QUEUED.value))
