"""The SQL of indexes. Each function locks only the index's own row."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

from ripstop.errors import Conflict, NotFound
from ripstop.journal.db.transactions import Transaction, query, statement, transaction
from ripstop.knowledge.protocol import Document, Index, IndexKey, Origin
from ripstop.knowledge.tables import ChunkRow, DocumentRow, IndexRow

Packed = dict[str, str]  # a chunk's payloads, by column

_ROWS_A_TRIP = 500  # PostgreSQL ends a transaction that idles, as it would while a long document was encrypted
_OF_KEY = "name = :name AND embedding = :embedding AND chunk_size = :chunk_size AND overlap = :overlap"
_MAKE = """
    INSERT INTO ripstop_indexes (id, name, embedding, chunk_size, overlap, version, folder, nth, path, host, sample,
                                 last_chunk, generation, used_at)
    VALUES (:id, :name, :embedding, :chunk_size, :overlap, :version, :folder, :nth, :path, :host, :sample, 0, 0,
            {now})
    ON CONFLICT DO NOTHING"""
_STATE = """
    SELECT id, name, embedding, dimensions, chunks, last_chunk, generation, mirrored
    FROM ripstop_indexes WHERE id = :index"""
_THIS_DOCUMENT = "index_id = :index AND path = :path"
_DIGEST = f"SELECT digest FROM ripstop_documents WHERE {_THIS_DOCUMENT}"
_ADD_DOCUMENT = """
    INSERT INTO ripstop_documents (index_id, path, stamp, digest, problem, first_chunk, chunks)
    VALUES (:index, :path, :stamp, :digest, :problem, :first_chunk, :chunks)"""
_ADD_CHUNK = """
    INSERT INTO ripstop_chunks (index_id, number, vector, terms, passage)
    VALUES (:index, :number, :vector, :terms, :passage)"""
_DROP_CHUNKS = "DELETE FROM ripstop_chunks WHERE index_id = :index AND number >= :first AND number < :after"
_CHANGED = """
    UPDATE ripstop_indexes SET chunks = chunks + :gained, last_chunk = last_chunk + :added,
           generation = generation + 1, dimensions = coalesce(dimensions, :dimensions) WHERE id = :index"""
_LISTED = """
    SELECT id, name, path, embedding, chunk_size, overlap, chunks, indexed_at, used_at
    FROM ripstop_indexes ORDER BY name, used_at DESC"""


class _Use(NamedTuple):
    id: str
    idle: float  # seconds


@query
def idle_times(tx: Transaction, key: IndexKey) -> list[_Use]:
    return tx.all(_Use, f"SELECT id, {{now}} - used_at AS idle FROM ripstop_indexes WHERE {_OF_KEY}", **key._asdict())


@query
def find(tx: Transaction, key: IndexKey) -> list[Index]:
    sql = f"SELECT id, indexed_at, {', '.join(Origin._fields)} FROM ripstop_indexes WHERE {_OF_KEY} ORDER BY nth, id"
    return [
        Index(
            row.id,
            row.indexed_at is not None,
            Origin(row.version, row.folder, row.nth, row.path, row.host, json.loads(row.sample or "[]")),
        )
        for row in tx.all(IndexRow, sql, **key._asdict())
    ]


@statement
def make(tx: Transaction, key: IndexKey, origin: Origin) -> None:
    columns = key._asdict() | origin._asdict() | {"sample": json.dumps(origin.sample)}
    tx.run(_MAKE, id=secrets.token_hex(6), **columns)


@statement
def move(tx: Transaction, index: str, origin: Origin) -> None:
    sql = "UPDATE ripstop_indexes SET path = :path, host = :host, sample = :sample, used_at = {now} WHERE id = :index"
    tx.run(sql, index=index, path=origin.path, host=origin.host, sample=json.dumps(origin.sample))


@statement
def mark_used(tx: Transaction, index: str) -> None:
    tx.run("UPDATE ripstop_indexes SET used_at = {now} WHERE id = :index", index=index)


def read_state(tx: Transaction, index: str, lock: str = "") -> IndexRow:
    if (found := tx.first(IndexRow, f"{_STATE} {lock}", index=index)) is None:
        raise NotFound(f"The index {index} was removed while it was in use. Try again.")
    return found


state = query(read_state)


def check_dimensions(index: IndexRow, dimensions: int | None) -> None:
    if None not in (index.dimensions, dimensions) and index.dimensions != dimensions:
        raise Conflict(
            f"{index.embedding} now gives {dimensions} dimensions, and gave {index.dimensions} when {index.name} was "
            f"indexed, so it is another model. Run: ripstop knowledge remove {index.id}"
        )


@query
def documents(tx: Transaction, index: str, path: str | None) -> dict[str, Document]:
    which = "index_id = :index" if path is None else _THIS_DOCUMENT
    sql = f"SELECT path, stamp, digest, problem FROM ripstop_documents WHERE {which}"
    return {each.path: each for each in tx.all(Document, sql, index=index, path=path)}


@transaction
def replace(
    tx: Transaction, index: str, documents: Sequence[tuple[Document, Sequence[Packed]]], dimensions: int | None
) -> None:
    before = read_state(tx, index, "{locked}")
    check_dimensions(before, dimensions)
    added = dropped = 0
    for document, chunks in documents:
        stored = tx.column(str, _DIGEST, index=index, path=document.path)
        if document.digest in stored:
            continue
        dropped += _drop(tx, index, document.path) if stored else 0
        first = before.last_chunk + added + 1
        tx.run(_ADD_DOCUMENT, index=index, **asdict(document), first_chunk=first, chunks=len(chunks))
        rows = [{"index": index, "number": number, **chunk} for number, chunk in enumerate(chunks, first)]
        for at in range(0, len(rows), _ROWS_A_TRIP):
            tx.run_many(_ADD_CHUNK, rows[at : at + _ROWS_A_TRIP])
        added += len(chunks)
    if added or dropped:
        tx.run(_CHANGED, index=index, gained=added - dropped, added=added, dimensions=dimensions)


@transaction
def restamp(tx: Transaction, index: str, documents: Sequence[Document]) -> None:
    read_state(tx, index, "{locked}")
    sql = f"UPDATE ripstop_documents SET stamp = :stamp WHERE {_THIS_DOCUMENT} AND digest = :digest"
    tx.run_many(sql, ({"index": index, **asdict(document)} for document in documents))


@transaction
def finish(tx: Transaction, index: str, gone: Sequence[str]) -> None:
    read_state(tx, index, "{locked}")
    if dropped := sum(_drop(tx, index, path) for path in gone):
        tx.run(_CHANGED, index=index, gained=-dropped, added=0, dimensions=None)
    tx.run("UPDATE ripstop_indexes SET indexed_at = {now} WHERE id = :index", index=index)


def _drop(tx: Transaction, index: str, path: str) -> int:
    """Gives the number of chunks that went with the document."""
    sql = f"DELETE FROM ripstop_documents WHERE {_THIS_DOCUMENT} RETURNING first_chunk, chunks"
    row = tx.first(DocumentRow, sql, index=index, path=path)
    return tx.run(_DROP_CHUNKS, index=index, first=row.first_chunk, after=row.first_chunk + row.chunks) if row else 0


@query
def listed(tx: Transaction) -> list[IndexRow]:
    return tx.all(IndexRow, _LISTED)


@query
def count_documents(tx: Transaction, index: str) -> int:
    sql = "SELECT count(*) FROM ripstop_documents WHERE index_id = :index AND problem IS NULL"
    return tx.value(int, sql, index=index)


@transaction
def remove(tx: Transaction, index: str) -> None:
    tx.run("DELETE FROM ripstop_indexes WHERE id = :index", index=index)
    tx.run("DELETE FROM ripstop_documents WHERE index_id = :index", index=index)
    tx.run("DELETE FROM ripstop_chunks WHERE index_id = :index", index=index)


def read_column_page(tx: Transaction, index: str, column: str, after: int, last: int, limit: int) -> list[ChunkRow]:
    """`number` and one payload of the first chunks in (`after`, `last`]."""
    sql = f"""
        SELECT number, {column} FROM ripstop_chunks WHERE index_id = :index AND number > :after AND number <= :last
        ORDER BY number LIMIT :limit"""
    return tx.all(ChunkRow, sql, index=index, after=after, last=last, limit=limit)


column_page = query(read_column_page)


@query
def spans(tx: Transaction, index: str) -> list[DocumentRow]:
    """Where each document's chunks are, in order."""
    sql = "SELECT first_chunk, chunks FROM ripstop_documents WHERE index_id = :index AND chunks > 0 ORDER BY 1"
    return tx.all(DocumentRow, sql, index=index)


@query
def chunks(tx: Transaction, index: str, numbers: list[int]) -> list[ChunkRow]:
    sql = "SELECT number, vector, passage FROM ripstop_chunks WHERE index_id = :index AND number IN :numbers"
    return tx.all(ChunkRow, sql, index=index, numbers=numbers)
