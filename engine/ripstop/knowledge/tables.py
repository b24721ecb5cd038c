"""The indexes of folders of documents."""

from sqlalchemy import BigInteger, text
from sqlmodel import Field

from ripstop.journal.tables.columns import Table, counter, index, moment, payload, string


class IndexRow(Table, table=True):
    __tablename__ = "ripstop_indexes"
    __table_args__ = (
        index("indexes_by_key", "name", "embedding", "chunk_size", "overlap", "version", "folder", "nth", unique=True),
    )

    id: str = string(primary_key=True)  # random, so that one made again is not taken for the one removed
    name: str = string()
    embedding: str = string()
    chunk_size: int
    overlap: int
    version: int
    folder: str = string(sa_column_kwargs={"server_default": text("''")})  # in its project; empty if it has a name=
    nth: int = counter()  # among different folders that are alike in all of the above
    path: str | None = string()  # from which it was last indexed
    host: str | None = string()  # on which that path is
    sample: str | None = string()  # checksums of its documents at that time
    dimensions: int | None
    chunks: int = counter()
    last_chunk: int = Field(sa_type=BigInteger)  # numbers are given under this row's lock, and never again
    generation: int = Field(sa_type=BigInteger)  # rises with each change to the chunks
    mirrored: int | None = Field(sa_type=BigInteger)  # the generation that pgvector's copy has reached
    indexed_at: float | None = moment()
    used_at: float = moment()  # to the hour


class DocumentRow(Table, table=True):
    __tablename__ = "ripstop_documents"

    index_id: str = string(primary_key=True)
    path: str = string(primary_key=True)
    stamp: str = string()
    digest: str = string()
    problem: str | None = string()
    first_chunk: int = Field(sa_type=BigInteger)
    chunks: int


class ChunkRow(Table, table=True):
    __tablename__ = "ripstop_chunks"

    index_id: str = string(primary_key=True)
    number: int = Field(primary_key=True, sa_type=BigInteger)
    vector: str = payload()
    terms: str = payload()  # the CRC-32 of each word
    passage: str = payload()  # [source, place, text]
