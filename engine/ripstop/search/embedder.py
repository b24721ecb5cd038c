"""The base class of embedding models, and a scripted one for tests."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from zlib import crc32

from ripstop.search.keywords import words

if TYPE_CHECKING:
    from numpy.typing import NDArray

DEFAULT_EMBEDDING = "all-MiniLM-L6-v2"
MAX_CHARACTERS = 8000  # of one text; the rest is left out of its vector
_SCRIPTED_DIMENSIONS = 384


class Embedder(ABC):
    """One embedding model, safe to share between threads. `embeddings.embedder(name)` finds it by its name."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    @abstractmethod
    def id(self) -> str:
        """What to store beside a vector: it differs whenever the vectors would. It may read files or download."""

    def embed(self, texts: Sequence[str]) -> NDArray[Any]:
        """A float32 row of length 1 for each text."""
        import numpy as np

        if not texts:
            return np.zeros((0, 0), dtype=np.float32)
        # Tokenizers refuse half a surrogate pair, and providers an empty text.
        usable = [text.strip()[:MAX_CHARACTERS].encode(errors="replace").decode() or "." for text in texts]
        return unit_rows(np.asarray(self._vectors(usable), dtype=np.float32))

    @abstractmethod
    def _vectors(self, texts: list[str]) -> Sequence[Any]:
        """A vector of any length for each text."""


class ScriptedEmbedder(Embedder):
    """It hashes words and knows nothing of their meaning, so texts are near only if they share words."""

    @property
    def id(self) -> str:
        return "scripted"

    def _vectors(self, texts: list[str]) -> list[list[float]]:
        vectors = [[0.0] * _SCRIPTED_DIMENSIONS for _ in texts]
        for vector, text in zip(vectors, texts, strict=True):
            for word in words(text) or [text]:
                vector[crc32(word.encode()) % _SCRIPTED_DIMENSIONS] += 1
        return vectors


def unit_rows(vectors: NDArray[Any]) -> NDArray[Any]:
    """Scaled so that a dot product is a cosine. A row of zeros stays as it is."""
    import numpy as np

    scaled: NDArray[Any] = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled
