"""Stopping a run: by cancelling it, at its deadline, or by terminating it."""

from contextlib import suppress

from ripstop.errors import Conflict, NotFound
from ripstop.journal.db.transactions import Journal, Row, Transaction, transaction
from ripstop.journal.lifecycle import entries, runs, steps, withdrawals
from ripstop.kernel.endings import DEADLINE_EXCEEDED
from ripstop.kernel.records import Ending, error_text
from ripstop.kernel.states import RunStatus, StepStatus

_REQUEST = """
    INSERT INTO ripstop_steps (run_id, key, kind, name, queue, status, input, digest, created_at)
    VALUES (:run, 'cancel', 'cancel', 'cancel', :queue, 'waiting', :input, :digest, {now})"""
_OPEN = """
    SELECT key, shielded FROM ripstop_steps
    WHERE run_id = :run AND status IN ('waiting', 'held', 'ready', 'running', 'in_doubt') ORDER BY position"""


@transaction
def cancel(tx: Transaction, id: str, by: str, reason: str | None) -> None:
    """Ask a run to stop. Asking again changes nothing, however it has ended since."""
    run = runs.lock(tx, id)
    if run.cancel_seq is None and _is_live(run):
        entries.append(tx, id, None, "operation", operation="cancel", by=by, reason=reason)
        _request(tx, run, RunStatus.CANCELLED, error_text("Cancelled", _by(by, reason)))


def cancel_if_open(journal: Journal, id: str, by: str, reason: str | None) -> None:
    with suppress(Conflict, NotFound):
        cancel(journal, id, by, reason)


@transaction
def terminate(tx: Transaction, id: str, by: str, reason: str | None) -> None:
    """End a run now, with no more of its workflow's code. Effects under way are still recorded."""
    run = runs.lock(tx, id)
    if _is_live(run):
        entries.append(tx, id, None, "operation", operation="terminate", by=by, reason=reason)
        _end_now(tx, run, Ending(RunStatus.CANCELLED, error=error_text("Terminated", _by(by, reason))))


@transaction
def enforce_deadline(tx: Transaction, id: str) -> None:
    run = runs.lock(tx, id)
    if run.deadline_at is not None and run.deadline_at <= run.now:
        _request(tx, run, RunStatus.FAILED, error_text(DEADLINE_EXCEEDED, "the run did not end by its deadline"))


def _is_live(run: Row) -> bool:
    if run.ended_at is not None and run.status != RunStatus.CANCELLED:
        raise Conflict(f"Run {run.id} has ended ({run.status}), so there is nothing to stop.")
    return run.ended_at is None


def _by(by: str, reason: str | None) -> str:
    return f"by {by}: {reason}" if reason else f"by {by}"


def _request(tx: Transaction, run: Row, status: RunStatus, error: str) -> None:
    """Tell the workflow, by a settled step. What has not started is stopped here, whether or not a worker is up."""
    if run.applied < run.start_seq:
        _end_now(tx, run, Ending(status, error=error))
        return
    tx.run(_REQUEST, run=run.id, queue=run.queue, input="{}", digest="")
    steps.settle_and_wake(tx, run, steps.lock(tx, run, "cancel"), StepStatus.SUCCEEDED, error=error)
    tx.run("UPDATE ripstop_runs SET cancel_seq = settled, deadline_at = NULL WHERE id = :id", id=run.id)
    _withdraw(tx, run, spare_shielded=True)


def _end_now(tx: Transaction, run: Row, ending: Ending) -> None:
    _withdraw(tx, run, spare_shielded=False)
    runs.end(tx, run, ending)  # last, since it locks a step of the parent, which takes lanes before its steps


def _withdraw(tx: Transaction, run: Row, spare_shielded: bool) -> None:
    keys = [step.key for step in tx.all(_OPEN, run=run.id) if not (spare_shielded and step.shielded)]
    withdrawals.withdraw(tx, run, keys)
