"""What a step can do with the indexes of folders. All tenants share them. `store.py` implements it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol


class IndexKey(NamedTuple):
    """What a search asks for. Each folder that has been indexed under a key has an index of its own."""

    name: str
    embedding: str  # an Embedder's id
    chunk_size: int
    overlap: int


class Origin(NamedTuple):
    """What tells one folder's index from another's."""

    version: int  # of the way in which text becomes chunks and words
    folder: str  # where it is in its project; empty if the key's name was given, and so says which folder is meant
    nth: int  # among different folders that are alike in all of the above
    path: str | None  # from which it was last indexed
    host: str | None  # on which that path is
    sample: Sequence[int]  # checksums of its documents at that time


class Index(NamedTuple):
    id: str
    is_whole: bool  # some process has indexed the whole folder
    origin: Origin


@dataclass(frozen=True, slots=True)
class Document:
    path: str  # within the folder
    stamp: str  # of the file as last seen; while it is unchanged, the file is not opened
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

    def ids(self, key: IndexKey, in_use: Collection[str]) -> list[str]:
        """Which of the indexes `in_use` have this key and still exist. They are marked as used."""

    def find(self, key: IndexKey) -> list[Index]: ...

    def make(self, key: IndexKey, origin: Origin) -> None:
        """Does nothing if there is one with that version, folder and nth."""

    def move(self, index: str, origin: Origin) -> None:
        """Keep the path, the host and the sample from which it is now indexed."""

    def remove(self, index: str) -> None: ...

    def documents(self, index: str, path: str | None = None) -> dict[str, Document]:
        """All, or just the one at `path`, by path."""

    def replace(self, index: str, documents: Sequence[tuple[Document, Sequence[Chunk]]]) -> None:
        """Store the documents in one transaction. One that is already there with the same digest is left alone."""

    def restamp(self, index: str, documents: Sequence[Document]) -> None:
        """Keep the stamp of each whose digest is still the stored one."""

    def finish(self, index: str, gone: Sequence[str]) -> None:
        """Remove the documents at those paths, and mark the index as whole."""

    def candidates(self, index: str, vectors: Any, words: Sequence[Sequence[str]], depth: int) -> Candidates:
        """For each query, the `depth` chunks nearest to its vector and the `depth` best for its words, if any."""
