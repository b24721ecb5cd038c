"""The newest runs' statuses, without their payloads."""

from ripstop.journal.records import Notice
from ripstop.journal.transactions import Transaction, query


@query
def notices(tx: Transaction, limit: int) -> list[Notice]:
    rows = tx.all("SELECT id, workflow, status FROM ripstop_runs ORDER BY created_at DESC LIMIT :limit", limit=limit)
    return [Notice(row.id, row.workflow, row.status) for row in rows]
