"""Updates an index from its folder. It reads only the documents that have changed."""

import random
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ripstop.errors import UsageError
from ripstop.knowledge.chunks import split
from ripstop.knowledge.documents import Part, Unreadable, read_document
from ripstop.knowledge.files import Listing, digest_of, reason_of, stamp_of
from ripstop.knowledge.protocol import Chunk, Document, Indexes, IndexKey
from ripstop.search.embedder import Embedder
from ripstop.search.keywords import words

Progress = Callable[[float, int], None]  # documents done, and in all

_BATCH = 64  # chunks: small documents share a request to the model and a commit
_STAMPS_A_COMMIT = 2000


@dataclass(frozen=True)
class Indexed:
    """What indexing did, in documents. `skipped` says why for each path; `ignored` files are of other kinds.

    If the folder is not `present`, the index was left as it is.
    """

    name: str
    present: bool
    indexed: int
    unchanged: int
    removed: int
    skipped: dict[str, str]
    ignored: list[str]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


class Indexing:
    """One pass over a folder. No transaction is open while it reads or embeds."""

    def __init__(
        self, store: Indexes, key: IndexKey, index: str, model: Embedder, listing: Listing, progress: Progress
    ) -> None:
        self._store, self._key, self._model, self._listing, self._progress = store, key, model, listing, progress
        self.index = index
        self._problems: dict[str, str] = {}
        self._batch: list[tuple[Document, list[Part]]] = []
        self._indexed = self._unchanged = self._done = self._total = 0

    def run(self) -> Indexed:
        known = self._store.documents(self.index)
        changed = self._changed(known)
        random.shuffle(changed)  # workers that start together then share the work, instead of each doing it all
        self._total = len(changed)
        for document in changed:
            self._progress(self._done, self._total)
            self._read(document)
            if sum(len(parts) or 1 for _, parts in self._batch) >= _BATCH:
                self._write()
        self._write()
        gone = [path for path in known if self._listing.lacks(path)]
        self._store.finish(self.index, gone)
        skipped = dict(sorted((self._listing.skipped | self._problems).items()))
        ignored = sorted(self._listing.ignored)
        return Indexed(self._key.name, True, self._indexed, self._unchanged, len(gone), skipped, ignored)

    def _changed(self, known: dict[str, Document]) -> list[Document]:
        changed, touched = [], []
        for path, file in self._listing.documents.items():
            stored = known.get(path)
            try:
                stamp = stamp_of(file)
                digest = stored.digest if stored and stamp and stamp == stored.stamp else digest_of(file)
            except OSError as error:
                self._listing.close(path, reason_of(error))
                continue
            if stored is None or digest != stored.digest:
                changed.append(Document(path, stamp, digest))
                continue
            self._keep(stored)
            if stamp and stamp != stored.stamp:
                touched.append(replace(stored, stamp=stamp))
        for at in range(0, len(touched), _STAMPS_A_COMMIT):
            self._store.restamp(self.index, touched[at : at + _STAMPS_A_COMMIT])
        return changed

    def _keep(self, stored: Document) -> None:
        if stored.problem:
            self._problems[stored.path] = stored.problem
        else:
            self._unchanged += 1

    def _read(self, document: Document) -> None:
        stored = self._store.documents(self.index, document.path).get(document.path)
        if stored and stored.digest == document.digest:  # another worker was first
            self._keep(stored)
            self._done += 1
            return
        try:
            self._batch.append(self._parsed(document, self._listing.documents[document.path]))
        except (OSError, UsageError) as error:  # this machine's fault and not the document's, so it is not stored
            self._listing.close(document.path, reason_of(error))
            self._done += 1

    def _parsed(self, document: Document, file: Path) -> tuple[Document, list[Part]]:
        parts, problem = [], None
        try:
            parts = split(read_document(file), self._key.chunk_size, self._key.overlap)
        except Unreadable as error:
            problem = "".join(filter(str.isprintable, str(error)))
        if digest_of(file) != document.digest:  # or the wrong text would be stored under this digest
            raise OSError("It changed while it was read. Index again.")
        if problem is None:
            self._indexed += 1
        else:
            self._problems[document.path] = problem
        return replace(document, problem=problem), parts

    def _write(self) -> None:
        batch, self._batch = self._batch, []
        texts = [_with_place(part) for _, parts in batch for part in parts]
        vectors: list[Any] = []
        for at in range(0, len(texts), _BATCH):
            vectors.extend(self._model.embed(texts[at : at + _BATCH]))
            self._progress(self._done + len(batch) * len(vectors) / len(texts), self._total)
        pending = iter(vectors)
        chunked = [
            (document, [Chunk(part.place, part.text, words(_with_place(part)), next(pending)) for part in parts])
            for document, parts in batch
        ]
        if chunked:
            self._store.replace(self.index, chunked)
        self._done += len(batch)


def _with_place(part: Part) -> str:
    """A heading says what the text under it is about. A page's or a row's number does not."""
    is_numbered = re.fullmatch(r"[a-z]+ [\d-]+", part.place)
    return part.text if is_numbered or part.place in part.text else f"{part.place}\n{part.text}"
