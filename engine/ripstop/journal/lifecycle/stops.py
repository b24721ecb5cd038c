"""Stopping a run: by cancelling it, at its deadline, or by terminating it."""

from contextlib import suppress

from ripstop.errors import Conflict, NotFound
from ripstop.journal.db.transactions import Journal, Transaction, query, transaction
from ripstop.journal.lifecycle import advances, entries, moves, runs, steps, withdrawals
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel.endings import DEADLINE_EXCEEDED
from ripstop.kernel.records import Ending, error_text
from ripstop.kernel.states import RunStatus, StepStatus

_REQUEST = """
    INSERT INTO ripstop_steps (run_id, key, kind, name, queue, status, waits_for, input, digest, created_at)
    VALUES (:run, 'cancel', 'cancel', 'cancel', :queue, 'waiting', 'time', :input, :digest, {now})"""
_WITHDRAWN_CHILD = """
    SELECT child_id, ended_at, (SELECT retries FROM ripstop_runs WHERE id = child_id) AS retries
    FROM ripstop_steps JOIN ripstop_runs ON id = run_id
    WHERE run_id = :run AND key = :key AND withdrawn AND seq IS NULL"""
_OPEN = """
    SELECT key, shielded FROM ripstop_steps
    WHERE run_id = :run AND status IN ('waiting', 'held', 'ready', 'running', 'in_doubt') ORDER BY position"""


def _cancel(tx: Transaction, id: str, by: str, reason: str | None) -> None:
    """Ask a run to stop. Asking again changes nothing, however it has ended since."""
    run = runs.lock(tx, id)
    if run.cancel_seq is None and _is_live(run):
        entries.append(tx, id, None, "operation", operation="cancel", by=by, reason=reason)
        _request(tx, run, RunStatus.CANCELLED, error_text("Cancelled", _by(by, reason)))


cancel = transaction(_cancel)


def cancel_if_open(journal: Journal, id: str, by: str, reason: str | None) -> None:
    with suppress(Conflict, NotFound):
        cancel(journal, id, by, reason)


def _terminate(tx: Transaction, id: str, by: str, reason: str | None) -> None:
    """End a run now, with no more of its workflow's code. Effects under way are still recorded."""
    run = runs.lock(tx, id)
    if _is_live(run):
        entries.append(tx, id, None, "operation", operation="terminate", by=by, reason=reason)
        ending = Ending(RunStatus.CANCELLED, error=error_text("Terminated", _by(by, reason)))
        advances.end_now(tx, run, _open_steps(tx, run), ending)


terminate = transaction(_terminate)


def pass_on_to_child(journal: Journal, parent: str, key: str) -> None:
    """Cancel the child of a withdrawn step, or terminate it if its parent was terminated."""
    if found := query(Transaction.first)(journal, dict, _WITHDRAWN_CHILD, run=parent, key=key):
        with suppress(Conflict):  # it has just ended by itself
            _stop_child(journal, found["child_id"], found["retries"], parent, found["ended_at"] is not None)


@transaction
def _stop_child(tx: Transaction, id: str, retries: int, parent: str, terminates: bool) -> None:
    """A child that has been retried since its parent gave up on it is wanted again."""
    if runs.lock(tx, id).retries == retries:
        (_terminate if terminates else _cancel)(tx, id, f"run {parent}", None)


@transaction
def enforce_deadline(tx: Transaction, id: str) -> None:
    run = runs.lock(tx, id)
    if run.deadline_at is not None and run.deadline_at <= tx.now:
        _request(tx, run, RunStatus.FAILED, error_text(DEADLINE_EXCEEDED, "the run did not end by its deadline"))


def _is_live(run: RunRow) -> bool:
    if run.ended_at is not None and run.status != RunStatus.CANCELLED:
        raise Conflict(f"Run {run.id} has ended ({run.status}), so there is nothing to stop.")
    return run.ended_at is None


def _by(by: str, reason: str | None) -> str:
    return f"by {by}: {reason}" if reason else f"by {by}"


def _request(tx: Transaction, run: RunRow, status: RunStatus, error: str) -> None:
    """Tell the workflow, by a settled step. What has not started is stopped here, whether or not a worker is up."""
    if run.applied < run.start_seq:
        advances.end_now(tx, run, _open_steps(tx, run), Ending(status, error=error))
        return
    tx.run(_REQUEST, run=run.id, queue=run.queue, input="{}", digest="")
    moves.apply(tx, [moves.to(steps.lock(tx, run, "cancel"), StepStatus.SUCCEEDED, error=error)])
    tx.run("UPDATE ripstop_runs SET cancel_seq = settled, deadline_at = NULL WHERE id = :id", id=run.id)
    withdrawals.withdraw(tx, run, _open_steps(tx, run, spare_shielded=True))


def _open_steps(tx: Transaction, run: RunRow, spare_shielded: bool = False) -> list[str]:
    return [step.key for step in tx.all(StepRow, _OPEN, run=run.id) if not (spare_shielded and step.shielded)]
