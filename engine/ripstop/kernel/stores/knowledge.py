"""The indexes of folders of documents. They belong to no tenant."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol


class IndexKey(NamedTuple):
    """All that decides what an index holds, besides the documents. Two keys never share a chunk."""

    name: str
    embedding: str  # an Embedder's id
    chunk_size: int
    overlap: int
    version: int  # of the way in which text becomes chunks and words


class Index(NamedTuple):
    id: str
    is_whole: bool  # somebody has been through the whole folder


@dataclass(frozen=True, slots=True)
class Document:
    path: str  # within the folder
    stamp: str  # of the file as last seen; while it holds, the file is not opened
    digest: str  # of its bytes
    problem: str | None = None  # why it cannot be read


class Chunk(NamedTuple):
    place: str
    text: str
    words: Sequence[str]
    vector: Any


class Candidates(NamedTuple):
    """Chunks as (source, place, text), and arrays with a row for each query and a column for each chunk."""

    passages: list[tuple[str, str, str]]
    similarities: Any
    keyword_scores: Any


class Indexes(Protocol):
    """A method that takes an `index`, which is an id, raises NotFound if it has been removed."""

    def find(self, key: IndexKey) -> Index | None: ...

    def open(self, key: IndexKey) -> Index:
        """That index, made if need be."""

    def documents(self, index: str, path: str | None = None) -> dict[str, Document]:
        """All, or just the one at `path`, by path."""

    def replace(self, index: str, documents: Sequence[tuple[Document, Sequence[Chunk]]]) -> None:
        """In one transaction. A document that is already there with the same digest is left alone."""

    def restamp(self, index: str, documents: Sequence[Document]) -> None:
        """Keep the stamp of each whose digest is still the stored one."""

    def finish(self, index: str, gone: Sequence[str]) -> None:
        """Remove the documents at those paths, and mark the index as whole."""

    def candidates(self, index: str, vectors: Any, words: Sequence[Sequence[str]], depth: int) -> Candidates:
        """For each query, the `depth` chunks nearest to its vector and the `depth` best for its words, if any."""
