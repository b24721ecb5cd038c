"""Brings the search index up to date, in batches that never wait for a lock."""

import sqlite3
from bisect import bisect
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from operator import itemgetter
from typing import Any

from ripstop.errors import DatabaseUnavailable
from ripstop.journal.db.dialect import record_set
from ripstop.journal.db.transactions import Journal, Transaction, query, transaction
from ripstop.journal.encryption import lookups
from ripstop.journal.reads import views
from ripstop.journal.search import entries
from ripstop.journal.search.text import phrases, spaced
from ripstop.journal.tables.columns import sql_types
from ripstop.journal.tables.runs import REVISION, UNINDEXED
from ripstop.journal.tables.search import SearchRow

BATCH = 200
FAR_BEHIND = 1000  # runs. A search reads fewer than this in less time than it would take to index them.
_BYTES_A_BATCH = 1_000_000
# A young run that is open will soon change again.
_NEXT = f"""
    SELECT id, created_at, %s(inputs) AS size FROM ripstop_runs
    WHERE {UNINDEXED} AND (created_at, id) > (:created_at, :id) AND created_at <= :until
      AND (ended_at IS NOT NULL OR created_at <= :until - :grace)
    ORDER BY created_at, id LIMIT {BATCH}"""
_LOCK = f"""
    SELECT id, created_at, {REVISION} AS revision, indexed_revision FROM ripstop_runs
    WHERE id IN :ids {{unless_locked}}"""
_STATE = itemgetter("created_at", "revision", "indexed_revision")  # an erasure changes only the last
_COLUMNS = list(SearchRow.model_fields)
_STORE = f"""
    INSERT INTO ripstop_search ({", ".join(_COLUMNS)})
    SELECT {", ".join(_COLUMNS)} FROM {record_set("rows", "new", sql_types(SearchRow))} WHERE TRUE
    ON CONFLICT (run_id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _COLUMNS[1:])}"""


@query
def is_behind_by(tx: Transaction, runs: int) -> bool:
    sql = f"SELECT 1 FROM ripstop_runs WHERE {UNINDEXED} ORDER BY created_at, id LIMIT 1 OFFSET :count"
    return tx.exists(sql, count=runs - 1)


def batches(journal: Journal, grace: float = 0.0) -> Iterator[int]:
    """One pass, oldest first. Each iteration indexes a batch, and gives its size. Open runs get `grace` seconds."""
    after = {"created_at": -1.0, "id": "", "until": views.now(journal)}  # or new runs would keep it from ending
    # Entries are no payloads. If this counted as a use of its key, a search with a new key would lock out the workers.
    writer = journal.apart(own_connections=False)
    while found := _next(journal, after, grace):
        yield _store(writer, *_make(journal, [run["id"] for run in found]))
        after |= {"created_at": found[-1]["created_at"], "id": found[-1]["id"]}


@query
def _next(tx: Transaction, after: dict[str, Any], grace: float) -> list[dict[str, Any]]:
    found = tx.all(dict, _NEXT % ("length" if tx.database.is_sqlite else "octet_length"), **after, grace=grace)
    return found[: bisect(list(accumulate(run["size"] for run in found)), _BYTES_A_BATCH) + 1]


def catch_up(journal: Journal) -> None:
    """Before a search. If no worker has kept the index, one search does, so that the next is quick."""
    if is_behind_by(journal, FAR_BEHIND) and _may_write(journal):
        # The search is right without it. SQLite tells that a file is read-only when it is written to.
        with suppress(DatabaseUnavailable, sqlite3.OperationalError):
            for _ in batches(journal):
                pass


@query
def _may_write(tx: Transaction) -> bool:
    sql = """SELECT 1 WHERE current_setting('transaction_read_only') = 'off'
             AND has_table_privilege('ripstop_search', 'INSERT') AND has_table_privilege('ripstop_search', 'UPDATE')
             AND has_table_privilege('ripstop_runs', 'UPDATE')"""
    return tx.database.is_sqlite or tx.exists(sql)


@query
def _make(tx: Transaction, ids: list[str]) -> tuple[list[dict[str, Any]], str]:
    """The runs' rows, and the fingerprint of the lookup key that they were made under.

    Under encryption they leave out the inputs: equal digests would show which runs share a word.
    """
    seal, rows = entries.sealer(tx.lookups), []
    for entry in entries.read(tx, ids, inputs=tx.lookups is None, errors=True):
        rows.append(row := entry._asdict())
        row["words"] = spaced(map(seal, phrases(row.pop("texts"))))
    return rows, lookups.fingerprint(tx)


@transaction
def _store(tx: Transaction, made: list[dict[str, Any]], fingerprint: str) -> int:
    """It leaves out the runs that are locked, or have changed or been removed since they were read."""
    locked = tx.all(dict, _LOCK, ids=[row["run_id"] for row in made])
    # Encryption begins with every run locked, so no plain word can be stored after it has emptied the index.
    if not tx.exists(f"SELECT 1 WHERE {lookups.IN_FORM}", fingerprint=fingerprint):
        return 0
    now = {run["id"]: _STATE(run) for run in locked if run["indexed_revision"] != run["revision"]}
    fresh = [row for row in made if now.get(row["run_id"]) == _STATE(row)]
    tx.write_set(_STORE, fresh)
    ids = [row["run_id"] for row in fresh]
    return tx.run(f"UPDATE ripstop_runs SET indexed_revision = {REVISION} WHERE id IN :ids", ids=ids)
