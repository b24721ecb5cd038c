"""Reads for the console's page of one run. However long the run, each gives a bounded number of rows."""

from ripstop.journal.db.transactions import Row, Transaction, query


@query
def stretch(tx: Transaction, run: str, first: int, last: int) -> list[Row]:
    """The steps at these positions. Only those of a conversation come with their payloads."""
    spoken = ", ".join(
        f"CASE WHEN kind IN ('agent', 'model', 'tool') THEN {column} END AS {column}"
        for column in ("input", "result", "error", "decision")
    )
    return tx.all(
        f"""SELECT key, kind, name, status, waits_for, attempt, unsure, created_at, started_at, settled_at, {spoken}
            FROM ripstop_steps WHERE run_id = :run AND position >= :first AND position <= :last ORDER BY position""",
        run=run,
        first=first,
        last=last,
    )


@query
def bands(tx: Transaction, run: str, size: int) -> list[Row]:
    """The whole run, with every `size` steps in a row taken as one."""
    return tx.all(
        """SELECT min(position) AS first, max(position) AS last, min(created_at) AS began,
                  max(coalesce(settled_at, created_at)) AS ended,
                  count(CASE WHEN status IN ('waiting', 'held', 'ready', 'running', 'in_doubt') THEN 1 END) AS open,
                  count(CASE WHEN status IN ('failed', 'in_doubt', 'rejected', 'expired') THEN 1 END) AS bad
           FROM ripstop_steps WHERE run_id = :run AND position IS NOT NULL
           GROUP BY (position - 1) / :size ORDER BY 1""",
        run=run,
        size=size,
    )


@query
def history(tx: Transaction, run: str, step: str | None, limit: int) -> list[Row]:
    """The newest entries of a run, or of one of its steps, newest first."""
    of_step = "" if step is None else "AND step = :step"
    sql = f"SELECT step, kind, data, at FROM ripstop_entries WHERE run_id = :run {of_step} ORDER BY id DESC LIMIT :most"
    return tx.all(sql, run=run, step=step, most=limit)


@query
def step(tx: Transaction, run: str, key: str) -> Row | None:
    return tx.first("SELECT * FROM ripstop_steps WHERE run_id = :run AND key = :key", run=run, key=key)
