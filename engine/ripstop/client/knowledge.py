"""Indexes and searches knowledge from outside a workflow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ripstop.client.connection import Connection
from ripstop.client.info import _Info, moment
from ripstop.errors import NotFound, UsageError, suggestion
from ripstop.knowledge.indexing import Indexed
from ripstop.knowledge.knowledge import Knowledge, queries_in
from ripstop.knowledge.passages import Passage
from ripstop.knowledge.storage import indexes
from ripstop.knowledge.tables import IndexRow

if TYPE_CHECKING:
    from ripstop.knowledge.store import IndexStore


@dataclass(frozen=True)
class IndexInfo(_Info):
    """One name has an index for each folder, embedding model and chunking. `indexed_at` is None until it is whole."""

    id: str
    name: str
    path: str | None  # from which it was last indexed
    embedding: str
    chunk_size: int
    overlap: int
    documents: int
    chunks: int
    indexed_at: datetime | None
    used_at: datetime


class KnowledgeIndexes:
    """`client.knowledge`. All tenants share them."""

    def __init__(self, connection: Connection) -> None:
        self._journal = connection.journal

    def index(self, knowledge: Knowledge, *, progress: Callable[[float, int], None] | None = None) -> Indexed:
        """Update the index from the folder. `progress` gets how many changed documents are done, and their total."""
        return _checked(knowledge)._folder.index(self._store(), progress)

    def search(self, knowledge: Knowledge, query: str | Sequence[str]) -> list[Passage]:
        """The best passages for a query, or for several phrasings of it. A process's first search indexes."""
        folder = _checked(knowledge)._folder
        return folder.search(self._store(), queries_in(query), knowledge.top_k, knowledge.retrieval)

    def remove(self, name: str) -> list[IndexInfo]:
        """Remove every index of that name, or the one with that id. Gives them. The files stay."""
        known = self.list()
        if not (found := [each for each in known if str(name).strip() in (each.name, each.id)]):
            raise NotFound(f"There is no index {name!r:.80}. {suggestion(str(name), {each.name for each in known})}")
        for each in found:
            self._store().remove(each.id)
        return found

    def list(self) -> list[IndexInfo]:
        """By name, the one most lately used first."""
        return [self._describe(row) for row in indexes.listed(self._journal)]

    def _describe(self, row: IndexRow) -> IndexInfo:
        times: dict[str, Any] = {"indexed_at": moment(row.indexed_at), "used_at": moment(row.used_at)}
        return IndexInfo(**vars(row) | times, documents=indexes.count_documents(self._journal, row.id))

    def _store(self) -> "IndexStore":
        from ripstop.knowledge.store import IndexStore  # it loads numpy

        return IndexStore(self._journal)


def _checked(knowledge: Knowledge) -> Knowledge:
    if not isinstance(knowledge, Knowledge):
        raise UsageError(f"This takes a Knowledge, and {knowledge!r:.80} is not one. Write ripstop.Knowledge(path).")
    return knowledge
