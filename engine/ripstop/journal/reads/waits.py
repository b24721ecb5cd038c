"""What steps wait for, across all runs. For the small journals of tests."""

from ripstop.journal.db.transactions import Row, Transaction, query


@query
def for_signals(tx: Transaction) -> list[Row]:
    """Oldest first."""
    return tx.all(
        """SELECT run_id, key, name, created_at FROM ripstop_steps
           WHERE status = 'waiting' AND waits_for = 'signal' ORDER BY created_at, run_id, position"""
    )


@query
def for_reconcile(tx: Transaction) -> list[Row]:
    """The steps whose reconcile functions will be asked again. `failing` if it gave no answer the last time."""
    return tx.all(
        """SELECT run_id, key, attempt, asks, status = 'in_doubt' AS failing
           FROM ripstop_steps WHERE ask_at IS NOT NULL"""
    )
