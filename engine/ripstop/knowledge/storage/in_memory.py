"""A process's copy of an index's vectors or words, in blocks that never change, caught up by the index's generation."""

import math
import threading
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ripstop.journal.db.transactions import Journal, Row
from ripstop.knowledge.storage import indexes, vectors
from ripstop.search.mixing import top

_BLOCK = 8192  # chunks
_K1, _B = 1.5, 0.75  # BM25's usual constants


class _Block(Protocol):
    column: ClassVar[str]

    def __init__(self, stored: list[str]) -> None: ...


B = TypeVar("B", bound=_Block)


class Vectors:
    column: ClassVar[str] = "vector"

    def __init__(self, stored: list[str]) -> None:
        self.matrix = vectors.unpack(stored)


class Words:
    """For each term, the chunks that have it and how often."""

    column: ClassVar[str] = "terms"

    def __init__(self, stored: list[str]) -> None:
        packed = [vectors.from_payload(each) for each in stored]
        self.lengths = np.array([len(each) // 4 for each in packed], np.int32)
        uses = np.frombuffer(b"".join(packed), "<u4").astype(np.uint64) << np.uint64(16)
        uses |= np.repeat(np.arange(len(packed), dtype=np.uint64), self.lengths)
        uses, counts = np.unique(uses, return_counts=True)
        self._terms, self._chunks = (uses >> np.uint64(16)).astype(np.uint32), uses.astype(np.uint16)
        self._counts = counts.clip(max=255).astype(np.uint8)

    def postings(self, terms: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """Chunks' positions and counts, for each term."""
        spans = map(slice, self._terms.searchsorted(terms), self._terms.searchsorted(terms, "right"))
        return [(self._chunks[span], self._counts[span]) for span in spans]


def terms_of(words: Sequence[str]) -> NDArray[Any]:
    return np.array([zlib.crc32(word.encode(errors="replace")) for word in words], "<u4")


@dataclass(frozen=True)
class Snapshot(Generic[B]):
    """`numbers` and `alive` have an entry for each chunk of each block, in order."""

    generation: int
    last_chunk: int
    blocks: tuple[B, ...]
    sizes: tuple[int, ...]
    numbers: NDArray[Any]
    alive: NDArray[Any]

    def best(self, scores: NDArray[Any], depth: int, above: float = -math.inf) -> list[int]:
        """The numbers of the chunks with the highest scores."""
        eligible = np.flatnonzero(self.alive & (scores > above))
        return [int(self.numbers[eligible[at]]) for at in top(scores[eligible], depth)]

    def pick(self, scores: NDArray[Any], numbers: list[int]) -> NDArray[Any]:
        """The scores of those chunks, and 0 for one that is newer than this copy."""
        picked: NDArray[Any] = np.append(scores, 0)[self.numbers.searchsorted(numbers)]
        return picked


class Resident(Generic[B]):
    def __init__(self, kind: type[B]) -> None:
        self._kind, self._lock = kind, threading.Lock()
        self.release()

    def release(self) -> None:
        self._snapshot: Snapshot[B] = Snapshot(-1, 0, (), (), np.zeros(0, np.int64), np.zeros(0, bool))

    def at(self, journal: Journal, index: Row) -> Snapshot[B]:
        """The copy as of `index`, or later. Only the chunks that are new to it are read."""
        with self._lock:
            if self._snapshot.generation < index.generation:
                if len(self._snapshot.numbers) > 2 * index.chunks or len(self._snapshot.blocks) > _most_blocks(index):
                    self.release()  # it is mostly dead chunks, or crumbs
                self._snapshot = self._caught_up(journal, index, self._snapshot)
            return self._snapshot

    def _caught_up(self, journal: Journal, index: Row, old: Snapshot[B]) -> Snapshot[B]:
        blocks, sizes, pages, after = list(old.blocks), list(old.sizes), [old.numbers], old.last_chunk
        while rows := indexes.column_page(journal, index.id, self._kind.column, after, index.last_chunk, _BLOCK):
            blocks.append(self._kind([getattr(row, self._kind.column) for row in rows]))
            sizes.append(len(rows))
            pages.append(np.array([row.number for row in rows], np.int64))
            after = rows[-1].number
        numbers = np.concatenate(pages)
        alive = np.concatenate([old.alive, np.ones(len(numbers) - len(old.alive), bool)])
        if alive.sum() != index.chunks:
            spans = indexes.spans(journal, index.id)
            edges = [edge for span in spans for edge in (span.first_chunk, span.first_chunk + span.chunks)]
            alive = np.searchsorted(edges, numbers, "right") % 2 == 1  # past a span's start, and not past its end
        return Snapshot(index.generation, index.last_chunk, tuple(blocks), tuple(sizes), numbers, alive)


def _most_blocks(index: Row) -> int:
    return int(index.chunks) // _BLOCK + 100


def nearest(snapshot: Snapshot[Vectors], queries: NDArray[Any], depth: int) -> list[int]:
    if not snapshot.blocks:
        return []
    # Not `@`: BLAS would start threads of its own, which on a busy worker wait for each other longer than they work.
    by_block = [np.vecdot(block.matrix[:, None], queries) for block in snapshot.blocks]
    return [number for scores in np.concatenate(by_block).T for number in snapshot.best(scores, depth)]


def keyword_scores(snapshot: Snapshot[Words], words: Sequence[str]) -> NDArray[Any]:
    """BM25 for each chunk. `search.keywords` cannot serve here: its index can be neither stored nor added to."""
    scores, total = np.zeros(len(snapshot.numbers)), int(snapshot.alive.sum())
    if not total:
        return scores
    lengths = np.concatenate([block.lengths for block in snapshot.blocks])
    damping = _K1 * (1 - _B + _B * lengths / max(lengths[snapshot.alive].mean(), 1))
    starts, terms = np.cumsum([0, *snapshot.sizes[:-1]]), np.unique(terms_of(words))
    for postings in zip(*(block.postings(terms) for block in snapshot.blocks), strict=True):
        chunks = np.concatenate([positions + start for (positions, _), start in zip(postings, starts, strict=True)])
        counts = np.concatenate([counts for _, counts in postings])
        having = np.count_nonzero(snapshot.alive[chunks])
        scores[chunks] += math.log(1 + (total - having + 0.5) / (having + 0.5)) * counts / (counts + damping[chunks])
    return scores
