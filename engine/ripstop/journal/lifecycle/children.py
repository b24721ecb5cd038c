"""Child runs. No transaction locks both runs: each reads the other's rows, and makes one of its steps due.

A child that shares its parent's budgets stores a `draw` step before a model call, and a `spend` note after it. The
parent's `share` step settles with those that are new, and the parent answers each draw with a `grant` note.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ripstop.journal.db.dialect import Clause, record_set, sorted_by
from ripstop.journal.db.transactions import Journal, Transaction, query
from ripstop.journal.lifecycle import moves, runs, steps
from ripstop.journal.lifecycle.moves import Move
from ripstop.journal.records import Hint, News, Position, Settled
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import (
    DRAW,
    FORMAT,
    GRANT,
    SHARE,
    SPEND,
    Command,
    Kind,
    error_line,
    error_text,
    stored_traceback,
    with_traceback,
)
from ripstop.kernel.states import RunStatus, StepStatus

_LOOK_AGAIN_AFTER = 1.0
_CHILD = "SELECT id, status, result, error, cancel_seq, ended_at, budgets FROM ripstop_runs WHERE id = :id"
_WAKE = "UPDATE ripstop_steps SET due_at = {now} WHERE run_id = :run AND key = :key AND seq IS NULL"
_STEP = "SELECT input, child_id FROM ripstop_steps WHERE run_id = :run AND key = :key"
_LISTENING = """
    SELECT key FROM ripstop_steps WHERE run_id = :run AND key > :prefix AND key < :beyond AND waits_for = 'share'"""
_NEW = f"""
    SELECT key, name, position, input FROM ripstop_steps
    WHERE run_id = :run AND position > :after AND kind IN ('budget', 'note') AND name IN ('{DRAW}', '{SPEND}')
      AND superseded IS NULL
    ORDER BY position"""
_WITH_CHILD = f"""
    SELECT steps.*, parent.workflow AS parent_workflow, parent.queue AS parent_queue, child.budgets AS child_budgets,
           child.status AS child_status, child.result AS child_result
    FROM (SELECT {steps.PAYLOADS_IF_KEYED} FROM ripstop_steps
          WHERE run_id = :run AND key = :key AND seq IS NULL) AS steps
    JOIN ripstop_runs AS parent ON parent.id = :run JOIN ripstop_runs AS child ON child.id = ANY(ARRAY[child_id])"""
_FIELDS = dict.fromkeys(("id", "workflow", "queue", "seed", "entropy", "inputs", "step", "budgets"), "text")

START = Clause(
    writes=(
        f"""INSERT INTO ripstop_runs (id, workflow, version, format, tenant, queue, seed, entropy, status, inputs,
                                      applied, parent_id, parent_step, depth, trace, created_at, began_at, due_at,
                                      budgets, restored_at, priority, user_id, started_by)
            SELECT new.id, new.workflow, 0, {FORMAT}, tenant, new.queue, new.seed, entropy, 'queued', inputs, -1,
                   run, step, depth + 1, trace, now, now, now + :grace, budgets, restored_at, priority,
                   (SELECT user_id FROM ripstop_runs WHERE id = run),
                   (SELECT started_by FROM ripstop_runs WHERE id = run)
            FROM found JOIN {record_set("children", "new", {"n": "int", **_FIELDS})} ON new.n = found.n
            WHERE TRUE ON CONFLICT (id) DO NOTHING""",
    )
)
# A child that ends makes its parent's step due. It is left out if that step is locked.
WAKE_PARENT = Clause(
    stage=f"""
        SELECT * FROM {sorted_by("parent_id")} WHERE NOT ends OR parent_id IS NULL OR (
            SELECT seq IS NULL FROM ripstop_steps WHERE run_id = parent_id AND key = parent_step {{unless_locked}})""",
    writes=(
        """UPDATE ripstop_steps SET due_at = now
           FROM found WHERE ends AND run_id = ANY(ARRAY[parent_id]) AND key = parent_step""",
    ),
)


def new_run(parent: Position, step: StepRow, command: Command) -> dict[str, Any]:
    """A row for START."""
    child = {"id": step.child_id, "workflow": step.name, "queue": step.queue, "inputs": step.input}
    return child | {"step": step.key, "budgets": command.budgets} | runs.secrets_of(f"{parent.seed}/{step.key}")


def hint(run: str, key: str, sender: RunRow | Position) -> Hint:
    """Says that a step of the sender's parent or child has news."""
    return Hint(run, key, Kind.CHILD.value, sender.workflow, sender.queue)


class _WithChild(NamedTuple):
    step: StepRow
    parent_workflow: str
    parent_queue: str
    child_budgets: str | None
    child_status: str
    child_result: str | None


def take_result(journal: Journal, id: str, key: str, will_advance: Callable[[Hint], bool]) -> Settled | None:
    """Settle a child's step in one statement, if the child has succeeded and there is no more to hear from it.

    The parent is hinted, unless the caller `will_advance` it. Only then is the settlement given.
    """
    found = query(Transaction.first)(journal, _WithChild, _WITH_CHILD, run=id, key=key)
    if found is None or found.child_status != RunStatus.SUCCEEDED or _shares(found.child_budgets):
        return None
    move = moves.to(found.step, StepStatus.SUCCEEDED, result=found.child_result)
    here = will_advance(parent := Hint(id, None, "workflow", *found[1:3]))
    settled = journal.run_batch(_settle_to_advance if here else moves.apply, [move]).get(0)
    if settled and not here:
        journal.tell(News([parent]))
        return None
    return settled


def _settle_to_advance(tx: Transaction, settling: list[Move]) -> dict[int, Settled]:
    return moves.apply(tx, settling, wake=False)


def _shares(budgets: str | None) -> bool:
    return budgets is not None and bool(codec.loads(budgets)["shared"])


def look_at(tx: Transaction, step: StepRow) -> Move | None:
    """Settle a child's step if the child has ended. A parent whose budgets it shares hears what it spent first."""
    parent = tx.runs[step.run_id]
    if step.seq is not None:  # the child never started, or this is a fork that kept its outcome
        _tell_parent(tx, parent, step, ended=True)
        return None
    child = tx.one(RunRow, _CHILD, id=step.child_id)
    unheard = _shares(child.budgets) and not _tell_parent(tx, parent, step, ended=child.ended_at is not None)
    if unheard and child.ended_at is not None and parent.settled > parent.applied and parent.ended_at is None:
        return moves.stay(step, tx.now + _LOOK_AGAIN_AFTER)  # it is about to listen again
    if child.ended_at is None:
        stop_is_owed = step.withdrawn and (child.cancel_seq is None or parent.ended_at is not None)
        return moves.stay(step, tx.now + _LOOK_AGAIN_AFTER if stop_is_owed else None)
    if child.status == RunStatus.SUCCEEDED:
        return moves.to(step, StepStatus.SUCCEEDED, result=child.result)
    if child.status == RunStatus.CANCELLED and step.withdrawn:
        return moves.to(step, StepStatus.CANCELLED)
    cause = error_line(child.error)
    error = error_text("ChildFailed", cause or child.status, run=child.id, status=child.status, error=cause)
    return moves.to(step, StepStatus.FAILED, error=with_traceback(error, stored_traceback(child.error)))


def pass_on_budgets(tx: Transaction, run: RunRow, new: list[StepRow]) -> None:
    """Have the runs that these new steps are addressed to look at them."""
    messages = [step for step in new if step.kind in (Kind.BUDGET, Kind.NOTE)]
    for grant in [codec.loads(step.input) for step in messages if step.name == GRANT]:
        wake_step(tx, run, tx.one(StepRow, _STEP, run=run.id, key=grant["child"]).child_id, grant["draw"])
    if any(step.name in (DRAW, SPEND) for step in messages):
        wake_step(tx, run, run.parent_id, run.parent_step)


def wake_step(tx: Transaction, sender: RunRow, run: str | None, key: str | None) -> None:
    """Make a step of the sender's parent or child due. It locks that step, but not its run."""
    if run is not None and tx.run(_WAKE, run=run, key=key):
        tx.news.hints.append(hint(run, key or "", sender))


def take_grant(tx: Transaction, draw: StepRow) -> Move:
    child = tx.runs[draw.run_id]
    grant = tx.one(StepRow, _STEP, run=child.parent_id, key=f"{child.parent_step}/{draw.key}/{GRANT}#1")
    return moves.to(draw, StepStatus.SUCCEEDED, result=grant.input)


def _tell_parent(tx: Transaction, parent: RunRow, child_step: StepRow, ended: bool) -> bool:
    """Settle the parent's `share` step with what the child has to say. False if the parent is not listening."""
    prefix = f"{child_step.key}/{SHARE}#"
    if (listening := tx.first(StepRow, _LISTENING, run=parent.id, prefix=prefix, beyond=prefix + "\U0010ffff")) is None:
        return False
    share = steps.lock(tx, parent, listening.key)
    rows = tx.all(StepRow, _NEW, run=child_step.child_id, after=codec.loads(share.input)["after"])
    if rows or ended:
        news = {
            "draws": {row.key: codec.loads(row.input) for row in rows if row.name == DRAW},
            "spends": [codec.loads(row.input) for row in rows if row.name == SPEND],
            "position": rows[-1].position if rows else None,
            "ended": ended,
        }
        moves.apply(tx, [moves.to(share, StepStatus.SUCCEEDED, result=codec.dumps(news))])
    return True
