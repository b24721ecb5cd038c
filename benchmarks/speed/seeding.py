"""Fills a journal in bulk with copies of real runs, whatever columns its tables have."""

import psycopg
from sqlalchemy import Table

from ripstop.journal.tables import RunRow

# What must differ between copies. `number` counts them.
_FRESH = {
    "id": "id || '-' || number",
    "run_id": "run_id || '-' || number",
    "approval_id": "approval_id || '-' || number",
    "idempotency_key": "md5(idempotency_key || number)",
}


def copy_run(database_url: str, run: str, copies: int) -> None:
    """Copy a run's row, and its rows in the tables of steps and entries."""
    with psycopg.connect(database_url) as connection:
        for name, owner in (("ripstop_runs", "id"), ("ripstop_steps", "run_id"), ("ripstop_entries", "run_id")):
            table: Table = RunRow.metadata.tables[name]
            columns = [column.name for column in table.columns if column is not table.autoincrement_column]
            connection.execute(
                f"""INSERT INTO {name} ({", ".join(f'"{column}"' for column in columns)})
                    SELECT {", ".join(_FRESH.get(column, f'"{column}"') for column in columns)}
                    FROM generate_series(1, %s) AS number, {name} WHERE {owner} = %s""",
                [copies, run],
            )


def settle(database_url: str) -> None:
    """Do now the housekeeping that a journal that grew slowly would have had."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")
