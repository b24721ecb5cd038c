"""What stands for a business key or a run's id once it is erased. Either may have held a person's address."""

import hashlib

from ripstop.errors import Conflict
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.encryption import lookups

MARK = "\\erased:"  # no key is stored like this, since its backslashes are escaped
# A process without the journal's lookup key cannot tell which ids were erased, so it may take none.
IS_FREE = f"""NOT EXISTS (SELECT 1 FROM ripstop_erased_runs WHERE erased_id = :erased_id)
              AND (NOT EXISTS (SELECT 1 FROM ripstop_erased_runs) OR {lookups.IN_FORM})"""
_FORM = f"SELECT {lookups.FORM} FROM ripstop_erased_runs LIMIT 1"
_TENANT = "SELECT tenant FROM ripstop_erased_runs WHERE erased_id = :erased_id"


def name_of(text: str) -> str:
    """Journals store it, so it must never change: every erased key would be free."""
    return text if text.startswith(MARK) else MARK + hashlib.sha256(text.encode()).hexdigest()[:32]


def id_of(run: str) -> str:
    return name_of(f"run {run}")


def tenant_of(tx: Transaction, run: str) -> str | None:
    """None unless the run with this id was erased."""
    if tenant := tx.column(str, _TENANT, erased_id=id_of(run)):
        return tenant[0]
    for form in tx.column(str, _FORM):
        lookups.check(tx, id_of(run), form)
    return None


def check_whole(tx: Transaction, run: str) -> None:
    """Call it under the run's lock, before its code is to run again."""
    if tenant_of(tx, run) is not None:
        raise Conflict(f"Some of what run {run} recorded was erased, so it cannot be replayed. Start a new run.")
