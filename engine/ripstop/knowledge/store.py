"""Stores and searches indexes, for steps and for clients."""

import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from ripstop.journal.db.database import Database
from ripstop.journal.db.transactions import Journal
from ripstop.kernel import codec
from ripstop.knowledge.protocol import Candidates, Chunk, Document, Index, IndexKey, Origin
from ripstop.knowledge.storage import in_memory, indexes, pgvector, vectors
from ripstop.knowledge.storage.in_memory import Resident, Vectors, Words
from ripstop.knowledge.tables import IndexRow
from ripstop.search import bm25

_HOUR = 3600
_MOST_TRIES = 3


@dataclass(frozen=True)
class _Copies:
    """This process's copies of one index. Each is read when a search first needs it."""

    vectors: Resident[Vectors] = field(default_factory=lambda: Resident(Vectors))
    words: Resident[Words] = field(default_factory=lambda: Resident(Words))


_COPIES: "weakref.WeakKeyDictionary[Database, dict[str, _Copies]]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class IndexStore:
    journal: Journal

    def ids(self, key: IndexKey, in_use: Collection[str]) -> list[str]:
        found = [row for row in indexes.idle_times(self.journal, key) if row.id in in_use]
        for row in found:
            if row.idle > _HOUR:
                indexes.mark_used(self.journal, row.id)
        return [row.id for row in found]

    def find(self, key: IndexKey) -> list[Index]:
        return indexes.find(self.journal, key)

    def make(self, key: IndexKey, origin: Origin) -> None:
        indexes.make(self.journal, key, origin)

    def move(self, index: str, origin: Origin) -> None:
        indexes.move(self.journal, index, origin)
        copies = _COPIES.get(self.journal.database, {})
        for removed in set(copies) - {each.id for each in indexes.listed(self.journal)} if copies else ():
            copies.pop(removed, None)

    def remove(self, index: str) -> None:
        indexes.remove(self.journal, index)
        pgvector.drop_unwanted(self.journal)

    def documents(self, index: str, path: str | None = None) -> dict[str, Document]:
        return indexes.documents(self.journal, index, path)

    def replace(self, index: str, documents: Sequence[tuple[Document, Sequence[Chunk]]]) -> None:
        packed = [(document, [_packed(document, chunk) for chunk in chunks]) for document, chunks in documents]
        dimensions = next((len(chunks[0].vector) for _, chunks in documents if chunks), None)
        indexes.replace(self.journal, index, packed, dimensions)
        pgvector.keep_up(self.journal, indexes.state(self.journal, index))  # or the next search would have to

    def restamp(self, index: str, documents: Sequence[Document]) -> None:
        indexes.restamp(self.journal, index, documents)

    def finish(self, index: str, gone: Sequence[str]) -> None:
        indexes.finish(self.journal, index, gone)
        pgvector.provide(self.journal, indexes.state(self.journal, index))

    def candidates(self, index: str, vectors: Any, words: Sequence[Sequence[str]], depth: int) -> Candidates:
        for _ in range(_MOST_TRIES):
            found, complete = self._candidates(indexes.state(self.journal, index), vectors, words, depth)
            if complete:  # otherwise a document was replaced meanwhile, and neither of its versions was seen
                break
        return found

    def _candidates(
        self, index: IndexRow, queries: Any, words: Sequence[Sequence[str]], depth: int
    ) -> tuple[Candidates, bool]:
        indexes.check_dimensions(index, queries.shape[1])
        copies = _COPIES.setdefault(self.journal.database, {}).setdefault(index.id, _Copies())
        if pgvector.keep_up(self.journal, index):
            copies.vectors.release()
            numbers = pgvector.nearest(self.journal, index.id, queries, depth)
        else:
            numbers = in_memory.nearest(copies.vectors.at(self.journal, index), queries, depth)
        keyword_scores = []
        if words:
            snapshot = copies.words.at(self.journal, index)
            for each in words:
                keyword_scores.append(scores := bm25.scores(snapshot.blocks, snapshot.alive, each))
                numbers += snapshot.best(scores, depth, above=0)
        wanted = sorted(set(numbers))
        # Numbers follow the order of indexing, which must not decide between equals.
        rows = sorted(indexes.chunks(self.journal, index.id, wanted), key=lambda row: row.passage) if wanted else []
        found = Candidates(
            [tuple(codec.loads(row.passage)) for row in rows],
            queries @ vectors.unpack([row.vector for row in rows]).T if rows else None,
            [snapshot.pick(scores, [row.number for row in rows]) for scores in keyword_scores],
        )
        return found, len(rows) == len(wanted)


def _packed(document: Document, chunk: Chunk) -> indexes.Packed:
    return {
        "vector": vectors.pack(chunk.vector),
        "terms": vectors.to_payload(bm25.hashed(chunk.words)),
        "passage": codec.dumps([document.path, chunk.place, chunk.text]),
    }
