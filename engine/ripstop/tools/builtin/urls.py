"""Checks the parts of a request that a model writes, so that none can change the host or add a header."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

from ripstop.errors import InvalidValue
from ripstop.kernel import codec

Pairs = list[tuple[str, str]]

_LONGEST_PATH = 4096
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_OWN_HEADERS = re.compile(
    r"host|content-length|transfer-encoding|accept-encoding|connection|upgrade|te|expect|proxy-.*"
    r"|x-(http-)?method(-override)?|x-(original|rewrite)-url|x-forwarded-host"
)


def clean_path(path: str, allow_paths: Sequence[str] = ()) -> str:
    """`path`, encoded, with a leading slash. It is judged as the most lenient server would decode it."""
    if len(path) > _LONGEST_PATH:
        raise InvalidValue(f"The path has {len(path):,} characters, and the limit is {_LONGEST_PATH:,}.")
    decoded = unquote(unquote(unquote(path)))
    if re.match(r"\s*([a-z][a-z0-9+.-]*:[/\\]|[/\\]{2}|@)", decoded, re.IGNORECASE):
        raise InvalidValue(f"The path {path!r:.100} names a host. Write only a path, such as /orders/81.")
    if re.search(r"[\x00-\x1f\x7f\\\ud800-\udfff]", decoded) or "#" in path or unquote(decoded) != decoded:
        raise InvalidValue(f"The path {path!r:.100} has a control character, a backslash, # or nested encoding.")
    if any(re.fullmatch(r"\s*\.\.?\s*([;?#].*)?", segment) for segment in decoded.split("/")):
        raise InvalidValue(f"The path {path!r:.100} has . or .. in it. Write it in full.")
    spellings = ["/" + each.removeprefix("/") for each in (path, decoded)]
    if allow_paths and not any(all(_matches(pattern, each) for each in spellings) for pattern in allow_paths):
        raise InvalidValue(f"The path {path!r:.100} is not allowed. These are: {', '.join(allow_paths)}.")
    return quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", spellings[0]), safe="/%:@!$&'()*+,;=")


def _matches(pattern: str, path: str) -> bool:
    """`*` stays within a segment, and `**` does not."""
    parts = re.split(r"(\*\*?)", "/" + pattern.removeprefix("/"))
    return bool(re.fullmatch("".join({"**": ".*", "*": "[^/]*"}.get(part, re.escape(part)) for part in parts), path))


def check_header(name: str, value: str = "") -> None:
    if not _HEADER_NAME.fullmatch(name) or _OWN_HEADERS.fullmatch(name.lower()):
        raise InvalidValue(f"{name!r:.60} is not a header that can be set.")
    if not re.fullmatch(r"[ -~]*", value):  # not shown: it may be a credential
        raise InvalidValue(f"The header {name} has a line break or another character that is not printable ASCII.")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else codec.dumps(value)


def pairs(values: Mapping[str, Any]) -> Pairs:
    """For a query or a form: a list repeats its name, and an object is written as name[key]."""
    return [pair for name, value in values.items() for pair in _pairs(name, value)]


def _pairs(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _pairs(f"{name}[{key}]", item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _pairs(f"{name}[{index}]" if isinstance(item, dict | list) else name, item)
    elif value is not None:
        yield name, as_text(value)
