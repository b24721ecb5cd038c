"""A run's identity, from its row. A fork shares its source's entropy, and not its id."""

import hashlib
from dataclasses import dataclass

from ripstop.journal.db.transactions import Journal, Transaction, query
from ripstop.journal.records import Claim
from ripstop.journal.tables import RunRow


@dataclass(frozen=True)
class IdentityStore:
    journal: Journal
    claim: Claim

    def of_run(self) -> str:
        return _of_run(self.journal, self.claim.run)


@query
def _of_run(tx: Transaction, id: str) -> str:
    run = tx.one(RunRow, "SELECT tenant, entropy FROM ripstop_runs WHERE id = :id", id=id)
    return hashlib.sha256(repr((id, run.tenant, run.entropy)).encode()).hexdigest()
