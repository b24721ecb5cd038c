"""A run's row: its creation, its lock and its status."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ripstop.errors import Conflict, NotFound
from ripstop.journal.db.transactions import Journal, Transaction, statement, transaction
from ripstop.journal.encryption import lookups
from ripstop.journal.lifecycle import erased
from ripstop.journal.records import Bulletin, Hint
from ripstop.journal.tables import RunRow, StepRow
from ripstop.journal.tables.columns import row_of
from ripstop.kernel import codec
from ripstop.kernel.records import DEFAULT_QUEUE, FORMAT, Ending, Kind
from ripstop.kernel.states import Priority, RunStatus, StepStatus
from ripstop.kernel.values import fingerprints

# What a replay needs of its run, but for the inputs.
HEAD_COLUMNS = """id, workflow, version, format, tenant, queue, seed, entropy, status, issued, settled, applied,
                  generation, start_seq, start_position, depth, budgets, began_at, due_at, ended_at,
                  created_at, seat_lane, seat_rule, in_line_at, stuck_for, retries, former_ids"""
_INSERT = f"""
    INSERT INTO ripstop_runs (id, workflow, version, format, tenant, queue, seed, entropy, status, inputs, applied,
                              parent_id, parent_step, depth, forked_from, trace, created_at, began_at, due_at,
                              deadline_at, budgets, restored_at, priority, user_id, started_by)
    SELECT :id, :workflow, :version, :format, :tenant, :queue, :seed, :entropy, 'queued', :inputs, -1,
           :parent_id, :parent_step, :depth, :forked_from, :trace, {{now}}, {{now}} + :delay, {{now}} + :due_in,
           {{now}} + :delay + :deadline, :budgets, :restored_at, :priority, :user_id, :started_by
    WHERE {erased.IS_FREE}
    ON CONFLICT (id) DO NOTHING"""
_LOCK = """
    SELECT id, workflow, version, format, tenant, queue, seed, status, settled, applied, start_seq, cancel_seq,
           parent_id, parent_step, depth, trace, deadline_at, restored_at, ended_at, seat_lane, seat_rule,
           in_line_at, retries, {now} AS now
    FROM ripstop_runs WHERE id IN :ids ORDER BY id {locked}"""
_CONTINUE = """
    UPDATE ripstop_runs
    SET generation = generation + 1, next_inputs = :inputs, version = 0, seed = :seed, entropy = :entropy,
        start_seq = applied, applied = applied - 1, start_position = issued, status = 'running', began_at = {now},
        due_at = {now} + :grace, budgets = :budgets
    WHERE id = :id"""
_FIRST_NEED = """
    SELECT status, kind, name FROM ripstop_steps
    WHERE run_id = :id AND status IN ('held', 'in_doubt') ORDER BY status DESC LIMIT 1"""


@dataclass(frozen=True)
class NewRun:
    id: str
    workflow: str
    inputs: str
    version: int = 0
    tenant: str = ""
    queue: str = DEFAULT_QUEUE
    delay: float = 0.0
    deadline: float | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    trace: str | None = None
    priority: str = Priority.NORMAL.value
    user_id: str | None = None
    started_by: str | None = None


def create(journal: Journal, new: NewRun) -> None:
    """Queue a run, unless the same one exists."""
    (transaction if new.labels else statement)(_create)(journal, new)


def _create(tx: Transaction, new: NewRun) -> None:
    if not insert(tx, new):
        check_same(tx, new)


def check_same(tx: Transaction, new: NewRun) -> None:
    """Raise Conflict unless the run that has this id is the one asked for."""
    id = new.id
    other = tx.first(RunRow, "SELECT workflow, tenant, format, inputs, user_id FROM ripstop_runs WHERE id = :id", id=id)
    if other is None and erased.tenant_of(tx, id) == new.tenant:
        raise Conflict(f"Run {id} ended and was erased. To do its work again, effects and all, choose another id.")
    if other is None or other.tenant != new.tenant:
        raise Conflict(f"The id {id} is taken. Choose another.")
    if other.workflow != new.workflow:
        raise Conflict(f"Run {id} exists, as a run of {other.workflow}. Choose another id.")
    if not fingerprints.same_inputs(other.inputs, new.inputs, other.format):
        raise Conflict(f"Run {id} exists with other inputs. Pass the same inputs, or choose another id.")
    if other.format > 1 and other.user_id != new.user_id:  # format 1 kept no user
        raise Conflict(f"Run {id} exists for another user. Pass the same user, or choose another id.")


def insert(tx: Transaction, new: NewRun, source: str | None = None, **origin: Any) -> bool:
    """False if the id is taken. `origin` has the columns that only a child, a tick or a fork sets.

    A run that the engine starts by itself has a `source`, so that it is the same if a restored journal starts it again.
    """
    columns: dict[str, Any] = {"parent_id": None, "parent_step": None, "depth": 0, "forked_from": None, "budgets": None}
    columns |= {"restored_at": None, "erased_id": erased.id_of(new.id), "fingerprint": lookups.fingerprint(tx)}
    columns |= vars(new) | origin
    if not tx.run(_INSERT, **columns, **secrets_of(source), format=FORMAT, due_in=new.delay or tx.grace):
        return False
    for name, value in new.labels.items():
        label = {"id": new.id, "name": name, "value": value}
        tx.run("INSERT INTO ripstop_labels (run_id, name, value) VALUES (:id, :name, :value)", **label)
    if not new.delay:
        tx.news.hints.append(Hint(new.id, None, "workflow", new.workflow, new.queue))
    return True


def tenant_of(tx: Transaction, id: str) -> str | None:
    """Who has taken this id, if anybody has."""
    run = tx.first(RunRow, "SELECT tenant FROM ripstop_runs WHERE id = :id", id=id)
    return run.tenant if run else erased.tenant_of(tx, id)


def secrets_of(source: str | None) -> dict[str, str]:
    made = secrets.token_hex(32) if source is None else hashlib.sha256(f"run of {source}".encode()).hexdigest()
    return {"seed": made[:32], "entropy": made[32:]}


def former_ids(run: RunRow) -> list[tuple[int, str]]:
    """For `Start`."""
    return [(until, id) for until, id in codec.loads(run.former_ids)["first"]] if run.former_ids else []


def continue_as_new(tx: Transaction, run: RunRow, ending: Ending) -> None:
    tx.run(_CONTINUE, id=run.id, inputs=ending.result, budgets=ending.budgets, grace=tx.grace, **secrets_of(run.seed))
    tx.news.hints.append(hint(run))


def lock_all(tx: Transaction, ids: Iterable[str]) -> None:
    """Put the runs that exist in `tx.runs`. They are locked in the order of their ids, before any of their steps."""
    if wanted := sorted(set(ids) - tx.runs.keys()):
        for row in tx.all(dict, _LOCK, ids=wanted):
            tx.now = row.pop("now")
            tx.runs[row["id"]] = row_of(RunRow, row)


def lock(tx: Transaction, id: str) -> RunRow:
    lock_all(tx, [id])
    if id not in tx.runs:
        raise not_found(id)
    return tx.runs[id]


def not_found(id: str) -> NotFound:
    return NotFound(f"There is no run {id!r}. List them with: ripstop runs")


def hint(run: RunRow) -> Hint:
    return Hint(run.id, None, "workflow", run.workflow, run.queue)


def refresh_status(tx: Transaction, run: RunRow, otherwise: RunStatus = RunStatus.RUNNING) -> None:
    """After a step began or ceased to need a person. Doubt outranks a pause, and both outrank other work."""
    if run.ended_at is not None or run.status == RunStatus.STUCK:
        return
    status, reason = otherwise, None
    if need := tx.first(StepRow, _FIRST_NEED, id=run.id):
        status, reason = need_of(need.status, need.kind, need.name)
    if status != run.status:
        run.status = status
        tx.run("UPDATE ripstop_runs SET status = :status WHERE id = :id", id=run.id, status=status.value)
    tx.news.bulletins.append(Bulletin(run.id, run.workflow, status.value, reason))


def need_of(status: str, kind: str, name: str) -> tuple[RunStatus, str]:
    """The run's status, and the reason, when a step needs a person."""
    if status == StepStatus.IN_DOUBT:
        return RunStatus.IN_DOUBT, f"the outcome of {name}"
    if kind == Kind.BUDGET:
        return RunStatus.PAUSED, "a top-up of its budget"
    return RunStatus.PAUSED, "an answer" if kind == Kind.QUESTION else f"approval of {name}"


def lineage(id: str) -> str:
    """SQL for a run's id and those of the runs that it was forked from, however far back. `id` is SQL too."""
    return f"""
        WITH RECURSIVE lineage (id) AS (
            SELECT CAST({id} AS TEXT)
            UNION SELECT fork.forked_from FROM lineage JOIN ripstop_runs AS fork ON fork.id = lineage.id)
        SELECT id FROM lineage"""
