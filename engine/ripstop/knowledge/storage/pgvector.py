"""Where pgvector is installed, a copy of each index's vectors in a table of its own, with an HNSW index.

A mirror is no part of the schema, and can be dropped at any time. Sharing one table would need a filter, which HNSW
applies only after it has chosen its candidates, so a small index beside a large one would find too little.
A mirror changes under an advisory lock of its own, so no writer of documents waits for HNSW.
"""

import logging
import struct
from typing import Any

from ripstop.journal.db.transactions import Journal, Transaction, query, transaction
from ripstop.knowledge.storage import indexes, vectors
from ripstop.knowledge.tables import ChunkRow, IndexRow

_PREFIX = "ripstop_mirror_"
_MOST_DIMENSIONS = 4000  # HNSW's limit for halfvec
_FILL_PAGE, _CATCH_UP_PAGE = 4096, 200
_INSTALLED = """
    SELECT 1 FROM pg_extension WHERE extname = 'vector' AND to_regtype('halfvec') IS NOT NULL
       AND CAST(string_to_array(extversion, '.') AS int[]) >= ARRAY[0, 8]
       AND has_schema_privilege(current_schema(), 'CREATE')"""
_ALL = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND starts_with(tablename, :prefix)"
# Rows that were deleted stay in the graph until a vacuum. An iterative scan goes on past them.
# The limit is worked out before the scan starts, so it can tune the scan, for this statement alone.
_TUNED_DEPTH = """(
    SELECT :depth FROM set_config('hnsw.ef_search', '200', true) AS breadth,
                       set_config('hnsw.iterative_scan', 'relaxed_order', true) AS scan)"""
log = logging.getLogger("ripstop.knowledge")


def keep_up(journal: Journal, index: IndexRow) -> bool:
    """Bring the mirror up to date with `index`. Returns False if there is no mirror to search."""
    if journal.database.is_sqlite or journal.keyring.first or not _exists(journal, index.id):
        return False
    while index.mirrored != index.generation and not _catch_up(journal, index.id):
        pass
    return True


def provide(journal: Journal, index: IndexRow) -> None:
    """Make the mirror if pgvector is installed, unless another process is making it."""
    if journal.database.is_sqlite:
        return
    if journal.keyring.first:
        drop_unwanted(journal)
    elif not keep_up(journal, index) and 0 < (index.dimensions or 0) <= _MOST_DIMENSIONS:
        _build(journal, index.id)


@transaction
def drop_unwanted(tx: Transaction) -> None:
    """Drop the mirrors of removed indexes. Under encryption drop them all, since vectors give their text away."""
    if tx.journal.database.is_sqlite:
        return
    prefix = tx.journal.database.own(_PREFIX)
    tables = tx.column(str, _ALL, prefix=prefix)
    wanted = [] if tx.journal.keyring.first else tx.column(str, "SELECT id FROM ripstop_indexes")
    for table in tables:
        if table.removeprefix(prefix) not in wanted:
            tx.run(f'DROP TABLE IF EXISTS "{table}"')


@query
def nearest(tx: Transaction, index: str, queries: Any, depth: int) -> list[int]:
    sql = f"SELECT number FROM {_PREFIX}{index} ORDER BY embedding <#> CAST(:query AS halfvec) LIMIT {_TUNED_DEPTH}"
    return [number for each in queries for number in tx.column(int, sql, query=str(each.tolist()), depth=depth)]


def _has_graph(tx: Transaction, index: str) -> bool:
    """Dropping the extension takes the graph, and leaves the table."""
    graph = tx.journal.database.own(f"{_PREFIX}{index}_hnsw")
    return tx.value(bool, "SELECT to_regclass(:graph) IS NOT NULL", graph=graph)


_exists = query(_has_graph)


@transaction
def _build(tx: Transaction, id: str) -> None:
    """A graph is built several times faster over a full table than row by row."""
    if not tx.exists(_INSTALLED) or not tx.value(bool, "SELECT pg_try_advisory_xact_lock(:key)", key=int(id, 16)):
        return
    if _has_graph(tx, id):
        return
    index, table, after = indexes.read_state(tx, id), _PREFIX + id, 0
    log.info("Building pgvector's index of the %s chunks of %s.", f"{index.chunks:,}", index.name)
    # Parallel workers would need shared memory of this size, which a container seldom has.
    tx.run("SET LOCAL maintenance_work_mem = '256MB'; SET LOCAL max_parallel_maintenance_workers = 0")
    tx.run("SET LOCAL statement_timeout = 0")
    tx.run(f"DROP TABLE IF EXISTS {table}")
    tx.run(f"CREATE TABLE {table} (number bigint PRIMARY KEY, embedding halfvec({index.dimensions}) NOT NULL)")
    while rows := indexes.read_column_page(tx, id, "vector", after, index.last_chunk, _FILL_PAGE):
        _copy(tx, index, rows)
        after = rows[-1].number
    with tx.database.however_long(tx.cursor.connection):
        tx.run(f"CREATE INDEX {table}_hnsw ON {table} USING hnsw (embedding halfvec_ip_ops)")
    _mark(tx, index)


@transaction
def _catch_up(tx: Transaction, id: str) -> bool:
    """Copy a page of new chunks. True once there are no more."""
    tx.run("SELECT pg_advisory_xact_lock(:key)", key=int(id, 16))
    index, table = indexes.read_state(tx, id), _PREFIX + id
    if index.mirrored == index.generation:
        return True
    after = tx.value(int, f"SELECT coalesce(max(number), 0) FROM {table}")
    _copy(tx, index, rows := indexes.read_column_page(tx, id, "vector", after, index.last_chunk, _CATCH_UP_PAGE))
    if len(rows) == _CATCH_UP_PAGE:
        return False
    if tx.value(int, f"SELECT count(*) FROM {table}") != index.chunks:
        live = "SELECT number FROM ripstop_chunks WHERE index_id = :index"
        tx.run(f"DELETE FROM {table} WHERE number IN (SELECT number FROM {table} EXCEPT {live})", index=id)
    _mark(tx, index)
    return True


def _copy(tx: Transaction, index: IndexRow, rows: list[ChunkRow]) -> None:
    if not rows:
        return
    header = struct.pack(">hh", index.dimensions, 0)  # halfvec's binary form is this, then big-endian floats
    matrix = vectors.unpack([row.vector for row in rows]).astype(">f2")
    with tx.cursor.copy(f"COPY {tx.journal.database.own(_PREFIX)}{index.id} FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types(["int8", "bytea"])
        for row, vector in zip(rows, matrix, strict=True):
            copy.write_row((row.number, header + vector.tobytes()))


def _mark(tx: Transaction, index: IndexRow) -> None:
    tx.run("UPDATE ripstop_indexes SET mirrored = :reached WHERE id = :id", reached=index.generation, id=index.id)
