"""What a failed request means: whether to try again, and whether it cost anything."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from ripstop.errors import DetailedError
from ripstop.redaction import MASK, redact

_TOO_LONG = re.compile(
    r"ContextWindowExceededError|context_length_exceeded|maximum context length|exceeds the context window"  # OpenAI
    r"|prompt is too long|exceed context limit|request_too_large"  # Anthropic
    r"|exceeds the maximum number of tokens"  # Gemini
    r"|exceeds the available context size|exceed_context_size_error"  # llama.cpp
    r"|exceeds (the )?(maximum )?context length|exceeded max context length|longer than the context length",  # Ollama
    re.IGNORECASE,
)
_OVER_ALLOWANCE = re.compile(r"Request too large for ")  # OpenAI: one request exceeds a whole minute's tokens
# OpenAI's is a 429 that waiting does not cure. Gemini words its per-minute limit alike, but names a delay.
_NO_CREDIT = re.compile(r"insufficient_quota|OpenAIException - You exceeded your current quota")
_RETRY_DELAY = re.compile(r"retryDelay\W{1,8}(\d{1,9}(\.\d+)?)s")
# By name, since providers' clients use httpx or httpx2.
_NEVER_CONNECTED = {"ConnectError", "ConnectTimeout", "PoolTimeout", "UnsupportedProtocol"}
_MOST_CAUSES = 3


class ModelError(DetailedError):
    """A request failed. Every detail is always there.

    `transient`: the same request may work later, after `retry_after` seconds if the provider named them.
    `context_window`: the prompt was too long. `unbilled`: the request certainly cost nothing.
    """

    def __init__(self, message: str, **details: Any) -> None:
        unknown = {"transient": False, "status": None, "retry_after": None, "context_window": False, "unbilled": False}
        super().__init__(message, **(unknown | details))


def model_error(model: str, error: Exception, *, key: str | None, answered: bool) -> ModelError:
    """`answered` says that part of a reply had come. `key` is kept out of the text: some servers repeat it."""
    causes = list(_causes(error))
    # The provider's own response is believed over LiteLLM's reading, which turns some refusals into a 500.
    refusal: Any = next((getattr(each, "response", None) for each in causes if _is(each, {"HTTPStatusError"})), None)
    status = getattr(error if refusal is None else refusal, "status_code", None) or 500
    headers = getattr(error, "litellm_response_headers", None) or getattr(refusal, "headers", None) or {}
    text = _text(error, key)
    # With no response, 408 is LiteLLM's own timeout and 422 a reply that it could not read.
    broken_off = answered or status == 408 or (status == 422 and refusal is None)
    too_long = bool((_OVER_ALLOWANCE if status == 429 else _TOO_LONG).search(text))
    passing = broken_off or status == 429 or status >= 500 or status < 400
    failure = ModelError(
        f"{model}: {text:.2000}",
        transient=passing and not too_long and not _NO_CREDIT.search(text),
        status=status,
        retry_after=_retry_after(headers, text),
        context_window=too_long,
        unbilled=(400 <= status < 500 and not broken_off) or any(_is(each, _NEVER_CONNECTED) for each in causes),
    )
    for cause in causes[1:][-_MOST_CAUSES:]:  # as notes, since the exceptions themselves may hold the key
        failure.add_note(f"caused by {type(cause).__module__}.{type(cause).__name__}: {_text(cause, key):.300}")
    return failure


def _text(error: BaseException, key: str | None) -> str:
    text = str(error).partition("Traceback (most recent call last)")[0]
    return " ".join(redact(text.replace(key, MASK) if key else text).split())


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__context__ or error.__cause__


def _is(error: BaseException, names: set[str]) -> bool:
    return any(each.__name__ in names for each in type(error).__mro__)


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    """The header is a number of seconds or a date. Gemini puts its delay in the body."""
    value = headers.get("retry-after") or (found[1] if (found := _RETRY_DELAY.search(text)) else "")
    with suppress(ValueError):
        return max(float(value), 0) if math.isfinite(float(value)) else None
    with suppress(ValueError):
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    return None
