"""A folder and its index, as one process knows them."""

import functools
import logging
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ripstop.errors import UsageError
from ripstop.kernel.current import current_step
from ripstop.kernel.steps import Step
from ripstop.knowledge import origins
from ripstop.knowledge.documents import SUFFIXES
from ripstop.knowledge.files import Listing, list_documents
from ripstop.knowledge.indexing import Indexed, Indexing, Progress
from ripstop.knowledge.passages import Passage, best, fenced
from ripstop.knowledge.protocol import Indexes, IndexKey
from ripstop.search.embedder import MAX_CHARACTERS
from ripstop.search.embeddings import embedder
from ripstop.search.keywords import words

Retrieval = Literal["simple", "multi_query", "ensemble"]

MOST_QUERIES = 8
_LEAST_DEPTH = 20
_MOST_WORDS = 64  # of a query
log = logging.getLogger("ripstop.knowledge")


class Folder:
    """Get one from `folder_of`, so that all who search a folder share its steps and index it once."""

    def __init__(self, path: Path, place: str, name: str, embedding: str | None, chunk_size: int, overlap: int) -> None:
        self.path, self.name, self.embedding, self.chunk_size, self.overlap = path, name, embedding, chunk_size, overlap
        self._place = place
        self.is_declared = False  # in any app of this process
        self._lock = threading.RLock()
        self._synced: set[str] = set()  # the ids of indexes, since a process may use several journals
        # They have no timeout, because the first search in a process may have the whole folder to index.
        self.tool_step = Step(self._tool, f"knowledge:{name}", effect="read", retries=2, reach="reads")
        self.search_step = Step(self._passages, f"knowledge:{name}:search", effect="read", retries=2, reach="reads")

    def index(self, store: Indexes, progress: Progress | None = None) -> Indexed:
        with self._lock:
            listing = list_documents(self.path)
            if not listing.documents:
                return self._leave_alone(store, listing)
            key, model = self._key(), embedder(self.embedding)
            index = origins.open_index(store, key, self._place, self.path, listing.documents)
            indexed = Indexing(store, key, index, model, listing, progress or (lambda *_: None)).run()
            self._use(store, index)
            origins.remove_outdated(store, key, index)
            return indexed

    def search(self, store: Indexes, queries: Sequence[str], top_k: int, retrieval: Retrieval) -> list[Passage]:
        texts = [text[:MAX_CHARACTERS] for text in dict.fromkeys(map(str.strip, queries)) if text][:MOST_QUERIES]
        if not texts:
            return []
        index = self._ready(store)
        terms = [list(dict.fromkeys(words(text)))[:_MOST_WORDS] for text in texts] if retrieval == "ensemble" else []
        vectors = embedder(self.embedding).embed(texts)
        return best(store.candidates(index, vectors, terms, max(top_k, _LEAST_DEPTH)), top_k)

    def _tool(self, queries: list[str], top_k: int, retrieval: Retrieval) -> str:
        return fenced(self.name, self._passages(queries, top_k, retrieval)) or f"Nothing was found in {self.name}."

    def _passages(self, queries: list[str], top_k: int, retrieval: Retrieval) -> list[Passage]:
        return self.search(current_step().store(Indexes), queries, top_k, retrieval)

    def _key(self) -> IndexKey:
        return IndexKey(self.name, embedder(self.embedding).id, self.chunk_size, self.overlap)

    def _ready(self, store: Indexes) -> str:
        """Returns the index's id. A process indexes only once, so two with different files do not keep undoing it."""
        while not (found := store.ids(self._key(), self._synced)):
            with self._lock:
                if not store.ids(self._key(), self._synced):
                    for line in warnings_of(self.index(store), self.path):
                        log.warning(line)
        return found[0]

    def _use(self, store: Indexes, index: str) -> None:
        self._synced = self._synced - {each.id for each in store.find(self._key())} | {index}

    def _leave_alone(self, store: Indexes, listing: Listing) -> Indexed:
        """Keep the index of an empty folder, since a volume that is not mounted looks just like one."""
        known = store.find(self._key())
        if len(found := origins.without_documents(known, self._place, self.path)) == 1:
            self._use(store, found[0].id)
            return Indexed(self.name, False, 0, 0, 0, {}, listing.ignored)
        if not os.path.exists(self.path):
            lack = "does not exist"
        elif "." in listing.closed:
            lack = f"cannot be opened ({listing.skipped['.'].rstrip('.')})"
        else:
            lack = f"has no document of a kind that is read ({' '.join(sorted(SUFFIXES))})"
        if others := [each.origin.path for each in found or known if each.is_whole and each.origin.path]:
            raise UsageError(
                f"{self.path} {lack}, and nothing shows that it is the {self.name} that was indexed from "
                f"{' or '.join(others)}. Give each folder a name= of its own, the same wherever it is used, and run "
                "`ripstop knowledge index` where its documents are. `ripstop knowledge remove ID` removes an old index."
            )
        raise UsageError(
            f"{self.path} {lack}, and the journal has no index of {self.name} for this embedding model and "
            "chunking. Put documents there, correct the path, or run `ripstop knowledge index` where they are."
        )


folder_of = functools.cache(Folder)


def warnings_of(indexed: Indexed, path: Path) -> list[str]:
    lines = [f"{indexed.name}: skipped {source}: {reason}" for source, reason in indexed.skipped.items()]
    if not indexed.present:
        lines.append(f"{indexed.name}: there are no documents at {path}, so its index is used as it is.")
    return lines
