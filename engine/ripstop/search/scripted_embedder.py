"""A scripted stand-in for an embedding model, for tests. It hashes words, and knows nothing of their meaning."""

from zlib import crc32

from ripstop.search.embeddings import Embedder
from ripstop.search.keywords import words

_DIMENSIONS = 384


class ScriptedEmbedder(Embedder):
    """Texts are as near as the words that they share."""

    @property
    def id(self) -> str:
        return "scripted"

    def _vectors(self, texts: list[str]) -> list[list[float]]:
        vectors = [[0.0] * _DIMENSIONS for _ in texts]
        for vector, text in zip(vectors, texts, strict=True):
            for word in words(text) or [text]:
                vector[crc32(word.encode()) % _DIMENSIONS] += 1
        return vectors
