"""The stored errors of the steps whose failures a workflow has passed on."""

from ripstop.journal.db.transactions import Transaction, query

_FAILED = "SELECT error FROM ripstop_steps WHERE run_id = :run AND status = 'failed' AND "


@query
def error_of_step(tx: Transaction, run: str, key: object) -> str | None:
    return next(iter(tx.column(str, _FAILED + "key = :key", run=run, key=key)), None)


@query
def error_of_child(tx: Transaction, run: str, child: object) -> str | None:
    """Of the last step that waited for it, since a child that is retried keeps its id."""
    return next(iter(tx.column(str, _FAILED + "child_id = :id ORDER BY seq DESC LIMIT 1", run=run, id=child)), None)
