"""Finds an embedding model by its name: a local ONNX model, a provider's, or the scripted one."""

import functools

from ripstop.errors import UsageError
from ripstop.search.embedder import DEFAULT_EMBEDDING, Embedder, ScriptedEmbedder
from ripstop.settings import read_variable


def embedder(name: str | None = None) -> Embedder:
    """The model of that name, or else RIPSTOP_EMBEDDING_MODEL, or else the default. It loads at its first use."""
    if name is not None and not isinstance(name, str):
        raise UsageError(f'An embedding model is given by name, such as "{DEFAULT_EMBEDDING}", not as {name!r:.80}.')
    return _named((name or "").strip() or read_variable("RIPSTOP_EMBEDDING_MODEL").strip("'\"") or DEFAULT_EMBEDDING)


@functools.cache
def _named(name: str) -> Embedder:
    # Imported late, since checking a script must not load pydantic.
    from ripstop.search.onnx_embedder import DEFAULT_NAMES, OnnxEmbedder
    from ripstop.search.provider_embedder import ProviderEmbedder

    if name != DEFAULT_EMBEDDING and name.lower() in DEFAULT_NAMES:
        return _named(DEFAULT_EMBEDDING)
    if name == DEFAULT_EMBEDDING or name.lower().startswith("onnx/"):
        return OnnxEmbedder(name)
    return ScriptedEmbedder(name) if name == "scripted" else ProviderEmbedder(name)
