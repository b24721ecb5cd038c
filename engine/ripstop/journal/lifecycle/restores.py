"""What follows when a journal has lost commits: the `once` steps of its open runs may have run, and ask first."""

from ripstop.journal import lost_commits
from ripstop.journal.db.transactions import Journal, Transaction, statement, transaction
from ripstop.journal.lifecycle import entries, moves, runs, steps, unknown_outcomes
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec

_MARKED = "SELECT id FROM ripstop_runs WHERE restored_at IS NOT NULL ORDER BY id"
_UNSURE = "SELECT key FROM ripstop_steps WHERE run_id = :run AND unsure AND seq IS NULL ORDER BY position"


@statement
def declare(tx: Transaction, by: str) -> int:
    """A person says that commits were lost. Gives the number of open runs."""
    return lost_commits.mark_restored(tx, by, "an operator said so")


def deny(journal: Journal, by: str) -> int:
    """A person says that nothing was lost. Gives the number of runs that had been in question."""
    marked = _accept_database(journal)
    for id in marked:
        _clear(journal, id, by)
    return len(marked)


@statement
def _accept_database(tx: Transaction) -> list[str]:
    tx.run("UPDATE ripstop_journal SET home = :home, restored_at = NULL", home=lost_commits.of(tx))
    return tx.column(str, _MARKED)


@transaction
def _clear(tx: Transaction, id: str, by: str) -> None:
    if not tx.run("UPDATE ripstop_runs SET restored_at = NULL WHERE id = :id AND restored_at IS NOT NULL", id=id):
        return
    run = runs.lock(tx, id)
    entries.append(tx, id, None, "operation", operation="nothing_lost", by=by)
    unsure = [steps.lock(tx, run, key) for key in tx.column(str, _UNSURE, run=id)]
    moves.apply(tx, [unknown_outcomes.not_done(tx, step) for step in unsure if _is_unsure_by_restore(step)])


def _is_unsure_by_restore(step: StepRow) -> bool:
    return steps.is_unknown(step) and codec.loads(unknown_outcomes.first_error(step))["type"] == lost_commits.RESTORED
