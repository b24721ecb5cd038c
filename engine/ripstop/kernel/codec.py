"""Values as JSON text that both databases store and return unchanged."""

import hashlib
import json
import re
from typing import Any

from ripstop.errors import InvalidValue

_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\\\|\\u(d[89a-f][0-9a-f]{2})")
_DECIMAL = re.compile(r"-?\d+\.\d+")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_encode_sorted = json.JSONEncoder(sort_keys=True).encode


def dumps(value: Any) -> str:
    """JSON that is valid UTF-8 and free of NUL, whatever strings `value` holds."""
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidValue(f"it cannot be stored as JSON ({error})") from None
    return text if text.isascii() else _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def loads(text: str | None) -> Any:
    """The value that `dumps` wrote, or None for no text."""
    if text is None:
        return None
    if "\\ud" in text:
        # The parser would join two escaped surrogates into one character; it leaves raw ones apart.
        text = _ESCAPED_SURROGATE.sub(lambda found: chr(int(found[1], 16)) if found[1] else found[0], text)
    return json.loads(text)


def dumps_within(value: Any, limit: int) -> str:
    """`dumps`, refusing more than `limit` bytes."""
    text = dumps(value)
    if len(text) * 4 > limit and (size := len(text.encode())) > limit:
        raise InvalidValue(
            f"it takes {size:,} bytes, past the limit of {limit:,}. "
            "Store it elsewhere and pass a reference, or raise RIPSTOP_MAX_PAYLOAD"
        )
    return text


def digest(value: Any) -> str:
    """A fingerprint of a JSON value that ignores key order and trailing zeros, so 500 matches 500.00."""
    return hashlib.sha256(_encode_sorted(_without_trailing_zeros(value)).encode()).hexdigest()[:32]


def _without_trailing_zeros(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_trailing_zeros(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_trailing_zeros(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and _DECIMAL.fullmatch(value):  # a Decimal travels as text
        return value.rstrip("0").rstrip(".")
    return value


def is_number(value: Any) -> bool:
    """Whether a JSON value is a number, or a Decimal's text."""
    return type(value) in (int, float) or (isinstance(value, str) and _NUMBER.fullmatch(value) is not None)


def preview(value: Any, width: int = 80) -> str:
    """A short, printable form of a JSON value, for messages."""
    text = str(value) if is_number(value) else repr(value)
    return text if len(text) <= width else f"{text[: width - 3]}..."
