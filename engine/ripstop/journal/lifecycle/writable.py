"""Finds out whether the journal takes writes, without making one."""

from ripstop.journal.db.transactions import Transaction, statement


@statement
def check(tx: Transaction) -> None:
    """A read-only database refuses an update even of no row. Any other has nothing to commit."""
    tx.run("UPDATE ripstop_journal SET home = home WHERE 1 = 0")
