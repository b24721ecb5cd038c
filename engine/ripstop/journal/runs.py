"""A run's row: its creation, its lock and its status."""

import secrets

from ripstop.errors import Conflict, NotFound
from ripstop.journal import entries
from ripstop.journal.records import Hint, Notice
from ripstop.journal.transactions import Row, Transaction, statement, transaction
from ripstop.kernel import codec
from ripstop.kernel.records import FORMAT, Kind, RunStatus, StepStatus, error_text

_CREATE = """
    INSERT INTO ripstop_runs (id, workflow, version, format, tenant, queue, seed, status, inputs, applied, due_at,
                              created_at)
    VALUES (:id, :workflow, :version, :format, :tenant, :queue, :seed, 'queued', :inputs, -1, {now} + :grace, {now})
    ON CONFLICT (id) DO NOTHING"""
_LOCK = """
    SELECT id, workflow, tenant, queue, seed, status, settled, applied, ended_at, {now} AS now
    FROM ripstop_runs WHERE id = :id {locked}"""
_FIRST_NEED = """
    SELECT status, kind, name FROM ripstop_steps
    WHERE run_id = :id AND status IN ('held', 'in_doubt') ORDER BY status DESC LIMIT 1"""


@statement
def create(tx: Transaction, id: str, workflow: str, version: int, inputs: str, *, tenant: str, queue: str) -> None:
    """Queue a run, unless the same one exists."""
    row = {"id": id, "workflow": workflow, "version": version, "tenant": tenant, "queue": queue, "inputs": inputs}
    if tx.run(_CREATE, **row, format=FORMAT, seed=secrets.token_hex(16), grace=tx.grace):
        tx.news.hints.append(Hint(id, None, "workflow", workflow, queue))
        return
    other = tx.one("SELECT workflow, tenant, inputs FROM ripstop_runs WHERE id = :id", id=id)
    if other.tenant != tenant:
        raise Conflict(f"The id {id} is taken. Choose another.")
    if other.workflow != workflow:
        raise Conflict(f"Run {id} exists, as a run of {other.workflow}. Choose another id.")
    if codec.digest(codec.loads(other.inputs)) != codec.digest(codec.loads(inputs)):
        raise Conflict(f"Run {id} exists with other inputs. Pass the same inputs, or choose another id.")


def lock(tx: Transaction, id: str) -> Row:
    """The run, locked until the transaction ends. Take it before any of the run's steps."""
    if (run := tx.first(_LOCK, id=id)) is None:
        raise NotFound(f"There is no run {id!r}. List them with: ripstop runs")
    return run


def hint(run: Row) -> Hint:
    return Hint(run.id, None, "workflow", run.workflow, run.queue)


def refresh_status(tx: Transaction, run: Row, otherwise: RunStatus = RunStatus.RUNNING) -> None:
    """After a step began or ceased to need a person. Doubt outranks a pause, and both outrank other work."""
    if run.ended_at is not None or run.status == RunStatus.STUCK:
        return
    status, reason = otherwise, None
    if need := tx.first(_FIRST_NEED, id=run.id):
        status, reason = waits_for(need.status, need.kind, need.name)
    if status != run.status:
        run.status = status
        tx.run("UPDATE ripstop_runs SET status = :status WHERE id = :id", id=run.id, status=status.value)
    tx.news.notices.append(Notice(run.id, run.workflow, status.value, reason))


def waits_for(status: str, kind: str, name: str) -> tuple[RunStatus, str]:
    """The run's status, and the reason, when a step needs a person."""
    if status == StepStatus.IN_DOUBT:
        return RunStatus.IN_DOUBT, f"the outcome of {name}"
    return RunStatus.PAUSED, "an answer" if kind == Kind.QUESTION else f"approval of {name}"


def stuck_notice(run: Row) -> Notice:
    return Notice(run.id, run.workflow, RunStatus.STUCK.value, "code that matches its journal")


@transaction
def mark_stuck(tx: Transaction, id: str, applied: int, explanation: str) -> None:
    """Park a run that did not replay up to `applied`, unless other code has taken it further meanwhile."""
    run = lock(tx, id)
    if run.ended_at is not None or run.applied != applied:
        return
    tx.run(
        """UPDATE ripstop_runs SET status = 'stuck', error = :error, due_at = NULL,
                                   stuck_at = CASE WHEN due_at IS NULL THEN coalesce(stuck_at, {now}) ELSE {now} END
           WHERE id = :id""",
        id=id,
        error=error_text("Stuck", explanation),
    )
    if run.status != RunStatus.STUCK:
        tx.news.notices.append(stuck_notice(run))


@transaction
def resume(tx: Transaction, id: str, by: str) -> None:
    """Have a stuck run replayed again."""
    run = lock(tx, id)
    if run.status != RunStatus.STUCK:
        raise Conflict(f"Run {id} is {run.status}, not stuck, so there is nothing to resume.")
    tx.run(
        """UPDATE ripstop_runs SET status = 'running', error = NULL, stuck_at = NULL, due_at = {now} + :grace
           WHERE id = :id""",
        id=id,
        grace=tx.grace,
    )
    run.status = RunStatus.RUNNING
    refresh_status(tx, run)
    entries.append(tx, id, None, "operation", operation="resume", by=by)
    tx.news.hints.append(hint(run))
