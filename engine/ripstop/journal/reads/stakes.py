"""Who has a stake in a run's effects, for the rights of a retry that lets some happen again."""

from ripstop.journal.db.transactions import Journal, Transaction, query
from ripstop.journal.reads import causes
from ripstop.journal.reads.causes import Asked, Cause
from ripstop.journal.reads.views import FAMILY

_ROLES = f"""{FAMILY % "id IN :runs"}
    SELECT DISTINCT role FROM ripstop_steps JOIN family ON run_id = family.id WHERE role IS NOT NULL ORDER BY role"""
_LAST_ASKED = """
    SELECT id AS run_id, coalesce(max(steps.created_at), 0) AS created_at, started_by, user_id, for_user
    FROM ripstop_runs LEFT JOIN ripstop_steps AS steps ON run_id = id WHERE id = :run
    GROUP BY id, started_by, user_id, for_user"""


@query
def roles(tx: Transaction, runs: list[str]) -> list[str]:
    """Those that any step names, in these runs and their descendants."""
    return tx.column(str, _ROLES, runs=runs)


def cause(journal: Journal, person: str, run: str) -> Cause | None:
    """The person's part in the run's newest steps."""
    theirs = causes.read(journal, person, [run])
    return next(filter(None, map(theirs.of, query(Transaction.all)(journal, Asked, _LAST_ASKED, run=run))), None)
