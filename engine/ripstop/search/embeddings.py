"""Turns texts into vectors, with a local ONNX model or a provider's."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ripstop.errors import UsageError
from ripstop.settings import read_variable

if TYPE_CHECKING:
    from numpy.typing import NDArray

DEFAULT_EMBEDDING = "all-MiniLM-L6-v2"
MAX_CHARACTERS = 8000  # of one text; the rest is left out of its vector


class Embedder(ABC):
    """One embedding model, safe to share between threads. `embedder(name)` gives it again."""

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


def embedder(name: str | None = None) -> Embedder:
    """The model of that name, or else RIPSTOP_EMBEDDING_MODEL, or else the default. It loads at its first use."""
    if name is not None and not isinstance(name, str):
        raise UsageError(f'An embedding model is given by name, such as "{DEFAULT_EMBEDDING}", not as {name!r:.80}.')
    return _named((name or "").strip() or read_variable("RIPSTOP_EMBEDDING_MODEL").strip("'\"") or DEFAULT_EMBEDDING)


def unit_rows(vectors: NDArray[Any]) -> NDArray[Any]:
    """Scaled so that a dot product is a cosine. A row of zeros stays as it is."""
    import numpy as np

    scaled: NDArray[Any] = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled


@functools.cache
def _named(name: str) -> Embedder:
    from ripstop.search.onnx_embedder import DEFAULT_NAMES, OnnxEmbedder
    from ripstop.search.provider_embedder import ProviderEmbedder
    from ripstop.search.scripted_embedder import ScriptedEmbedder

    if name != DEFAULT_EMBEDDING and name.lower() in DEFAULT_NAMES:
        return _named(DEFAULT_EMBEDDING)
    if name == DEFAULT_EMBEDDING or name.lower().startswith("onnx/"):
        return OnnxEmbedder(name)
    return ScriptedEmbedder(name) if name == "scripted" else ProviderEmbedder(name)
