"""Embeds through LiteLLM, with the gateways and keys that completions use."""

import math
from typing import Any

from ripstop.models.failures import ModelError, model_error
from ripstop.models.library import load_litellm
from ripstop.models.override import current_override
from ripstop.models.providers import OLLAMA, describe, destination
from ripstop.search.embedder import Embedder

_BATCH = 64  # within every provider's limit; Cohere's is 96
_TIMEOUT = 60.0  # a try; for OpenAI's wire format LiteLLM makes up to three, whatever max_retries says


class ProviderEmbedder(Embedder):
    """Any embedding model that LiteLLM or a gateway knows."""

    @property
    def id(self) -> str:
        # Not kept: a gateway's default-model may change.
        return "scripted" if current_override.get() else describe(self.name)["model"]

    def _vectors(self, texts: list[str]) -> list[Any]:
        request = destination(describe(self.name))
        if request["model"].startswith(f"{OLLAMA}/"):  # LiteLLM embeds only under the plain name
            request["model"] = request["model"].replace(OLLAMA, "ollama", 1)
        vectors = [row for at in range(0, len(texts), _BATCH) for row in self._ask(request, texts[at : at + _BATCH])]
        if not all(map(_is_vector, vectors)) or len(set(map(len, vectors))) != 1:
            raise ModelError(f"{self.name} did not answer with one vector for each text. Is it an embedding model?")
        return vectors

    def _ask(self, request: dict[str, Any], texts: list[str]) -> list[Any]:
        litellm = load_litellm()
        try:
            rows = litellm.embedding(input=texts, timeout=_TIMEOUT, max_retries=0, **request).data
            in_order = [row["embedding"] for row in sorted(rows, key=lambda row: row.get("index") or 0)]
        except Exception as error:  # not all that LiteLLM raises has a common base
            raise model_error(self.name, error, key=request.get("api_key"), answered=False) from None
        if len(in_order) != len(texts):
            raise ModelError(f"{self.name} sent {len(in_order)} vectors for {len(texts)} texts.", transient=True)
        return in_order


def _is_vector(row: Any) -> bool:
    return bool(row) and isinstance(row, list) and all(isinstance(x, int | float) and math.isfinite(x) for x in row)
