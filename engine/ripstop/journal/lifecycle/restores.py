"""What follows when a journal has lost commits: the `once` steps of its open runs may have run, and ask first."""

from ripstop.journal import lost_commits
from ripstop.journal.db.transactions import Journal, Row, Transaction, statement, transaction
from ripstop.journal.lifecycle import entries, runs, steps, unknown_outcomes
from ripstop.kernel import codec
from ripstop.kernel.states import StepStatus

_MARKED = "SELECT id FROM ripstop_runs WHERE restored_at IS NOT NULL ORDER BY id"
_UNSURE = "SELECT key FROM ripstop_steps WHERE run_id = :run AND unsure AND seq IS NULL ORDER BY position"


@statement
def declare(tx: Transaction, by: str) -> int:
    """A person says that commits were lost. Gives the number of open runs."""
    return lost_commits.mark_restored(tx, by, "an operator said so")


def deny(journal: Journal, by: str) -> int:
    """A person says that nothing was lost. Gives the number of runs that had been in question."""
    marked = _settle_in(journal)
    for run in marked:
        _clear(journal, run.id, by)
    return len(marked)


@statement
def _settle_in(tx: Transaction) -> list[Row]:
    tx.run("UPDATE ripstop_journal SET home = :home, restored_at = NULL", home=lost_commits.of(tx))
    return tx.all(_MARKED)


@transaction
def _clear(tx: Transaction, id: str, by: str) -> None:
    if not tx.run("UPDATE ripstop_runs SET restored_at = NULL WHERE id = :id AND restored_at IS NOT NULL", id=id):
        return
    run = runs.lock(tx, id)
    entries.append(tx, id, None, "operation", operation="nothing_lost", by=by)
    for row in tx.all(_UNSURE, run=id):
        step = steps.lock(tx, run, row.key)
        if (
            not steps.is_unknown(step)
            or codec.loads(unknown_outcomes.first_error(step))["type"] != lost_commits.RESTORED
        ):
            continue
        if step.withdrawn:
            steps.settle_and_wake(tx, run, step, StepStatus.CANCELLED, unsure=False)
        else:
            steps.make_ready(tx, run, step, unsure=False, error=None)
