"""The newest runs' statuses, without their payloads."""

from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.records import Bulletin


@query
def bulletins(tx: Transaction, limit: int) -> list[Bulletin]:
    rows = tx.all("SELECT id, workflow, status FROM ripstop_runs ORDER BY created_at DESC LIMIT :limit", limit=limit)
    return [Bulletin(row.id, row.workflow, row.status) for row in rows]
