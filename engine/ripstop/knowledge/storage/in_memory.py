"""A process's copy of an index's vectors or words, in blocks that never change, caught up by the index's generation."""

import math
import threading
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ripstop.journal.db.transactions import Journal
from ripstop.knowledge.storage import indexes, vectors
from ripstop.knowledge.tables import IndexRow
from ripstop.search import bm25
from ripstop.search.mixing import top

_BLOCK = 8192  # chunks


class _Block(Protocol):
    column: ClassVar[str]

    def __init__(self, stored: list[str]) -> None: ...


B = TypeVar("B", bound=_Block)


class Vectors:
    column: ClassVar[str] = "vector"

    def __init__(self, stored: list[str]) -> None:
        self.matrix = vectors.unpack(stored)


class Words(bm25.Block):
    column: ClassVar[str] = "terms"

    def __init__(self, stored: list[str]) -> None:
        super().__init__([vectors.from_payload(each) for each in stored])


@dataclass(frozen=True)
class Snapshot(Generic[B]):
    """`numbers` and `alive` have an entry for each chunk of each block, in order."""

    generation: int
    last_chunk: int
    blocks: tuple[B, ...]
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
        self._snapshot: Snapshot[B] = Snapshot(-1, 0, (), np.zeros(0, np.int64), np.zeros(0, bool))

    def at(self, journal: Journal, index: IndexRow) -> Snapshot[B]:
        """The copy as of `index`, or later. Only the chunks that are new to it are read."""
        with self._lock:
            if self._snapshot.generation < index.generation:
                if len(self._snapshot.numbers) > 2 * index.chunks or len(self._snapshot.blocks) > _most_blocks(index):
                    self.release()  # most of its chunks are dead, or it has too many small blocks
                self._snapshot = self._caught_up(journal, index, self._snapshot)
            return self._snapshot

    def _caught_up(self, journal: Journal, index: IndexRow, old: Snapshot[B]) -> Snapshot[B]:
        blocks, pages, after = list(old.blocks), [old.numbers], old.last_chunk
        while rows := indexes.column_page(journal, index.id, self._kind.column, after, index.last_chunk, _BLOCK):
            blocks.append(self._kind([getattr(row, self._kind.column) for row in rows]))
            pages.append(np.array([row.number for row in rows], np.int64))
            after = rows[-1].number
        numbers = np.concatenate(pages)
        alive = np.concatenate([old.alive, np.ones(len(numbers) - len(old.alive), bool)])
        if alive.sum() != index.chunks:
            spans = indexes.spans(journal, index.id)
            edges = [edge for span in spans for edge in (span.first_chunk, span.first_chunk + span.chunks)]
            alive = np.searchsorted(edges, numbers, "right") % 2 == 1  # past a span's start, and not past its end
        return Snapshot(index.generation, index.last_chunk, tuple(blocks), numbers, alive)


def _most_blocks(index: IndexRow) -> int:
    return index.chunks // _BLOCK + 100


def nearest(snapshot: Snapshot[Vectors], queries: NDArray[Any], depth: int) -> list[int]:
    if not snapshot.blocks:
        return []
    # Not `@`: BLAS would start threads of its own, which on a busy worker wait for each other longer than they work.
    by_block = [np.vecdot(block.matrix[:, None], queries) for block in snapshot.blocks]
    return [number for scores in np.concatenate(by_block).T for number in snapshot.best(scores, depth)]
