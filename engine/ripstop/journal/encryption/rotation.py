"""Encrypts every payload with the first key, by reading it and writing it back."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy

from ripstop.errors import UsageError
from ripstop.journal.db.transactions import Journal, Transaction, query, statement, transaction
from ripstop.journal.encryption import payloads
from ripstop.journal.encryption.keyring import LOOKUP_MARK, MARK
from ripstop.journal.encryption.required_keys import RELIST_EVERY
from ripstop.journal.reads import views
from ripstop.journal.tables.columns import Stored

_Row = dict[str, Any]  # of any table

_PAGE = 100
_MOST_PASSES = 3
_QUIET = 2 * RELIST_EVERY
# An attempt from before every worker had noticed the key may be on a worker that lacks it, and must stay readable.
_BUSY_RUNS = """
    SELECT run_id FROM ripstop_steps WHERE (status = 'running' OR status = 'in_doubt') AND due_at IS NOT NULL
       AND started_at < (SELECT added_at + 5 FROM ripstop_ciphers WHERE key_id = :first)"""


@dataclass(frozen=True)
class Rotation:
    rewritten: int  # rows
    done: bool  # the journal needs the first key alone


def rotate(journal: Journal, schema: Sequence[sqlalchemy.Table], drop_copies: Callable[[Journal], None]) -> Rotation:
    """Rows that already have the first key are passed over, so an interrupted rotation goes on where it stopped.

    Call it through `features.rotate_keys`. `schema` must be every table, or a key that some rows need is retired.
    `drop_copies` removes the unencrypted copies that features keep outside the schema.
    """
    if journal.keyring.first is None:
        raise UsageError("RIPSTOP_ENCRYPTION_KEYS is not set, so there is no key to rotate to. Run: ripstop db key")
    time.sleep(_until_quiet(journal))
    drop_copies(journal)
    tables = [table for table in schema if payloads.columns_of(table.name, Stored.PAYLOAD)]
    rewritten = 0
    for _ in range(_MOST_PASSES):
        began, stale = views.now(journal), 0
        for table in tables:
            found, changed = _rotate_table(journal, table)
            stale, rewritten = stale + found, rewritten + changed
        if not stale:  # only a pass that finds nothing shows that nothing was written, or copied, behind it
            return Rotation(rewritten, done=_retire_other_keys(journal, began - _QUIET))
    return Rotation(rewritten, done=False)


def _rotate_table(journal: Journal, table: sqlalchemy.Table) -> tuple[int, int]:
    """Returns how many rows had another key or none, and how many of those were rewritten."""
    found, changed, after = 0, 0, None
    while page := _page(journal, table, after):
        if stale := [row for row in page if row["stale"]]:
            found, changed = found + len(stale), changed + _rewrite(journal, table, stale)
        after = page[-1]
    return found, changed


@query
def _page(tx: Transaction, table: sqlalchemy.Table, after: _Row | None) -> list[_Row]:
    key, prefix = table.primary_key.columns.keys(), f"{MARK}{tx.journal.keyring.first}:"
    tests = [f"substr({name}, 1, {len(prefix)}) <> :prefix" for name in payloads.columns_of(table.name, Stored.PAYLOAD)]
    # A worker that had no key may have stored a step's rate key after the journal was encrypted.
    for name in payloads.columns_of(table.name, Stored.LOOKUP):
        tests.append(f"{name} <> '' AND substr({name}, 1, 1) <> '{LOOKUP_MARK}'")
    stale = " OR ".join(tests)
    listed = ", ".join(key)
    later = f"WHERE ({listed}) > (:{', :'.join(key)})" if after else ""
    sql = f"SELECT {listed}, ({stale}) AS stale FROM {table.name} {later} ORDER BY {listed} LIMIT {_PAGE}"
    return tx.all(dict, sql, prefix=prefix, **(after or {}))


@transaction
def _rewrite(tx: Transaction, table: sqlalchemy.Table, rows: list[_Row]) -> int:
    """A row that a worker has locked is left for the next pass, so this never waits and cannot deadlock."""
    busy = set(tx.column(str, _BUSY_RUNS, first=tx.journal.keyring.first))
    this_row = " AND ".join(f"{column.name} = :{column.name}" for column in table.primary_key)
    encrypted = payloads.columns_of(table.name, Stored.PAYLOAD, Stored.LOOKUP)
    assignments = ", ".join(f"{name} = :{name}" for name in encrypted)
    changed = 0
    for key in rows:
        row = tx.first(dict, f"SELECT * FROM {table.name} WHERE {this_row} {{unless_locked}}", **key)
        if row and row.get("run_id") not in busy:
            changed += tx.run(f"UPDATE {table.name} SET {assignments} WHERE {this_row}", **row)
    return changed


@statement
def _until_quiet(tx: Transaction) -> float:
    """Returns the seconds until the other keys will count as out of use, if nobody writes with them again."""
    sql = "SELECT {now} - used_at FROM ripstop_ciphers WHERE key_id <> :first"
    idle = min([*tx.column(float, sql, first=tx.journal.keyring.first), _QUIET])
    return _QUIET - max(idle, 0)


@transaction
def _retire_other_keys(tx: Transaction, unused_since: float) -> bool:
    first = tx.journal.keyring.first
    tx.run("DELETE FROM ripstop_ciphers WHERE key_id <> :first AND used_at <= :since", first=first, since=unused_since)
    return not tx.exists("SELECT 1 FROM ripstop_ciphers WHERE key_id <> :first", first=first)
