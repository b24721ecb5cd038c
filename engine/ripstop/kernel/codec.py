"""Values as JSON text that both databases store and return unchanged."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any

from ripstop.errors import InvalidValue

_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\\\|\\u(d[89a-f][0-9a-f]{2})")
_DECIMAL = re.compile(r"-?\d+\.\d+")
_KEPT_LOOSELY, _KEPT = {int, type(None)}, {int, type(None), str}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def _encoder(*, ascii: bool, separators: tuple[str, str], sort_keys: bool, allow_nan: bool) -> Callable[[Any], str]:
    """Calls the C encoder directly. The Python around it in `json.dumps` takes longer than encoding a small value."""
    quote = json.encoder.encode_basestring_ascii if ascii else json.encoder.encode_basestring
    refuse, make = json.JSONEncoder().default, json.encoder.c_make_encoder  # type: ignore[attr-defined]
    options = refuse, quote, None, separators[1], separators[0], sort_keys, False, allow_nan
    return lambda value: "".join(make({}, *options)(value, 0))  # the dict is for finding a value that holds itself


_encode = _encoder(ascii=False, separators=(",", ":"), sort_keys=False, allow_nan=False)
_encode_sorted = _encoder(ascii=True, separators=(", ", ": "), sort_keys=True, allow_nan=True)
_decode = json.JSONDecoder().decode


def dumps(value: Any) -> str:
    """JSON that is valid UTF-8 and free of NUL, whatever strings `value` holds."""
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidValue(f"it cannot be stored as JSON ({error})") from None
    return text if text.isascii() else _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def loads(text: str | None) -> Any:
    """The value that `dumps` wrote, or None for no text. A stored value's line of types is ignored."""
    if text is None:
        return None
    text = text.partition("\n")[0]
    if "\\ud" in text:
        # The parser would join two escaped surrogates into one character; it leaves raw ones apart.
        text = _ESCAPED_SURROGATE.sub(lambda found: chr(int(found[1], 16)) if found[1] else found[0], text)
    return _decode(text)


def with_types(text: str, types: Any) -> str:
    """A stored value: a line of plain JSON for people and, if JSON alone would lose its types, a line of them."""
    return f"{text}\n{dumps(types)}" if types else text


def dumps_typed(value: Any, types: Any) -> str:
    return with_types(dumps(value), types)


def types_of(text: str | None) -> Any:
    """What `with_types` added, or None."""
    return loads(lines_of(text)[1] or None) if text and "\n" in text else None


def lines_of(text: str) -> tuple[str, str]:
    """The text of a stored value's plain JSON, and that of its types, which may be empty."""
    plain, _, types = text.partition("\n")
    return plain, types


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
    """A fingerprint of a JSON value that ignores key order, and takes 500.0 for 500."""
    return _hash(_normal(value, loosely=False))


def loose_digest(value: Any) -> str:
    """The digest of format 1, which also takes the text "500.00" for "500". Only to compare with what it stored."""
    return _hash(_normal(value, loosely=True))


def _hash(value: Any) -> str:
    return hashlib.sha256(_encode_sorted(value).encode()).hexdigest()[:32]


def _normal(value: Any, loosely: bool) -> Any:
    kept = _KEPT_LOOSELY if loosely else _KEPT  # most members are of these types, and take no call
    if isinstance(value, dict):
        return {key: item if type(item) in kept else _normal(item, loosely) for key, item in value.items()}
    if isinstance(value, list):
        return [item if type(item) in kept else _normal(item, loosely) for item in value]
    if isinstance(value, str):
        return value.rstrip("0").rstrip(".") if loosely and _DECIMAL.fullmatch(value) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a JSON value, with `change` applied to all that is not a list or an object."""
    if isinstance(value, dict):
        return {name: map_leaves(item, change) for name, item in value.items()}
    return [map_leaves(item, change) for item in value] if isinstance(value, list) else change(value)


def is_number(value: Any) -> bool:
    """Whether a JSON value is a number, or a Decimal's text."""
    return type(value) in (int, float) or (isinstance(value, str) and _NUMBER.fullmatch(value) is not None)


def preview(value: Any, width: int = 80) -> str:
    """A short, printable form of a JSON value, for messages."""
    text = str(value) if is_number(value) else repr(value)
    return text if len(text) <= width else f"{text[: width - 3]}..."
