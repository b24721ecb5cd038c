"""Fills a journal in bulk with copies of real runs, whatever columns its tables have."""

import psycopg
from sqlalchemy import Table

from ripstop.journal.tables import RunRow


def _scattered(column: str) -> str:
    return f"split_part({column}, ':', 1) || ':' || md5({column} || '/' || number)"


# What must differ between copies. `number` counts them.
_FRESH = {
    "id": "id || '-' || number",
    "run_id": "run_id || '-' || number",
    "approval_id": "approval_id || '-' || number",
    "idempotency_key": "md5(idempotency_key || number)",
    "business_key": _scattered("business_key"),
    "indexed_revision": "0",  # a copy has no search entry
}
# Each table, the column that names its rows' run, and what differs.
_COPIED = (
    ("ripstop_runs", "id", _FRESH),
    ("ripstop_steps", "run_id", _FRESH),
    ("ripstop_entries", "run_id", _FRESH),
    ("ripstop_keys", "run_id", _FRESH | {"key": _scattered("key")}),
)


def copy_run(database_url: str, run: str, copies: int) -> None:
    """Copy a run's row, and its steps, entries and business keys."""
    with psycopg.connect(database_url) as connection:
        for name, owner, fresh in _COPIED:
            table: Table = RunRow.metadata.tables[name]
            columns = [column.name for column in table.columns if column is not table.autoincrement_column]
            connection.execute(
                f"""INSERT INTO {name} ({", ".join(f'"{column}"' for column in columns)})
                    SELECT {", ".join(fresh.get(column, f'"{column}"') for column in columns)}
                    FROM generate_series(1, %s) AS number, {name} WHERE {owner} = %s""",
                [copies, run],
            )


def settle(database_url: str) -> None:
    """Do now the housekeeping that a journal that grew slowly would have had."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")
