"""BM25: scores texts by the terms that they share with a query.

Texts are indexed in blocks that never change. An index grows by adding a block, and shrinks by marking texts as dead.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_K1 = 1.5


def hashed(terms: Iterable[str]) -> bytes:
    """A text's terms as 32-bit hashes. Knowledge indexes store this form, so it must not change."""
    return np.array([zlib.crc32(term.encode(errors="replace")) for term in terms], "<u4").tobytes()


class Block:
    """An inverted index of some `hashed` texts: for each term, the texts that have it and how often."""

    def __init__(self, texts: Sequence[bytes]) -> None:
        self.lengths = np.array([len(each) // 4 for each in texts], np.int32)
        uses = np.frombuffer(b"".join(texts), "<u4").astype(np.uint64) << np.uint64(32)
        uses |= np.repeat(np.arange(len(texts), dtype=np.uint64), self.lengths)
        uses, counts = np.unique(uses, return_counts=True)
        self._terms = (uses >> np.uint64(32)).astype(np.uint32)
        self._texts = uses.astype(np.uint16 if len(texts) <= 2**16 else np.uint32)
        self._counts = counts.astype(np.min_scalar_type(counts.max(initial=0)))

    def postings(self, terms: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """How many texts have each term. Then, term after term, those texts' positions and the term's count in each."""
        starts, ends = self._terms.searchsorted(terms), self._terms.searchsorted(terms, "right")
        spans = list(map(slice, starts.tolist(), ends.tolist()))
        texts, counts = (np.concatenate([column[span] for span in spans]) for column in (self._texts, self._counts))
        return ends - starts, texts, counts


def scores(blocks: Sequence[Block], alive: NDArray[Any], query: Iterable[str], b: float = 0.75) -> NDArray[Any]:
    """A score for each text of each block. Only `alive` texts count in the statistics. `b` is the length penalty."""
    terms, total = np.unique(np.frombuffer(hashed(query), "<u4")), np.count_nonzero(alive)
    if not total or not len(terms):
        return np.zeros(len(alive))
    postings = [block.postings(terms) for block in blocks]
    alive_by_block = np.split(alive, np.cumsum([len(block.lengths) for block in blocks[:-1]], dtype=int))
    having, total_length = np.zeros(len(terms)), 0  # `having` counts the live texts that have each term
    for block, living, (sizes, texts, _) in zip(blocks, alive_by_block, postings, strict=True):
        dead = np.flatnonzero(~living.take(texts))
        having += sizes - np.diff(dead.searchsorted(sizes.cumsum()), prepend=0)  # less the dead in each term's span
        total_length += block.lengths[living].sum()
    rarity, mean_length = np.log(1 + (total - having + 0.5) / (having + 0.5)), max(total_length / total, 1)
    found = []
    for block, (sizes, texts, counts) in zip(blocks, postings, strict=True):
        damping = _K1 * (1 - b + b * block.lengths / mean_length)
        weights = rarity.repeat(sizes) * counts / (counts + damping.take(texts))
        found.append(np.bincount(texts, weights, len(damping)))
    return np.concatenate(found, dtype=float)


class KeywordIndex:
    """An index of fixed `texts`. `terms` splits a text or a query into its terms."""

    def __init__(self, texts: Iterable[str], terms: Callable[[str], list[str]], b: float = 0.75) -> None:
        self._terms, self._b = terms, b
        self._block = Block([hashed(terms(text)) for text in texts])

    def scores(self, query: str) -> NDArray[Any]:
        """A score for each text, in their order. It is 0 for one that shares nothing with the query."""
        return scores([self._block], np.ones(len(self._block.lengths), bool), self._terms(query), self._b)
