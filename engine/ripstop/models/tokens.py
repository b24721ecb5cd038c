"""Counts tokens without a tokenizer."""

import json
from collections.abc import Sequence
from typing import Any
from unicodedata import ucd_3_2_0  # a fixed version, so that a newer Python replays the same counts

# What a provider adds around what it is sent.
MESSAGE_OVERHEAD = 8  # the marks of a message's role and end
REQUEST_OVERHEAD = 64  # the start of the reply, and a chat template's default system prompt
TOOLS_OVERHEAD = 900  # once in a request with tools: the provider's own instructions on calling them

_BYTES_PER_TOKEN = 4


def estimate(value: Any) -> int:
    """About how many tokens text or a JSON value takes. For sizing a window, never for a limit."""
    text = _text(value)
    # Other scripts take about a token for each character, which is two to four bytes.
    return -(-(2 * _size(text) - len(text)) // _BYTES_PER_TOKEN)


def upper_bound(value: Any) -> int:
    """The most tokens that text or a JSON value can take: one for each byte, as digits and rare characters do."""
    text = _text(value)
    if text.isascii():
        return len(text)
    return max(_size(text), _size(ucd_3_2_0.normalize("NFKC", text)))  # some tokenizers normalise first


def request_bound(messages: Sequence[Any], tools: Sequence[Any] | None = None, output_schema: Any = None) -> int:
    """The most input tokens that one request can be billed for."""
    bound = REQUEST_OVERHEAD + sum(upper_bound(message) + MESSAGE_OVERHEAD for message in messages)
    schemas = [each for each in (tools, output_schema) if each]
    return bound + (TOOLS_OVERHEAD + sum(map(upper_bound, schemas)) if schemas else 0)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _size(text: str) -> int:
    return len(text.encode(errors="surrogatepass"))
