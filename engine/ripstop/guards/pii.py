"""Finds personal data in text. Each check reads a bounded stretch, so the time is linear in the length."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from ripstop.errors import InvalidValue
from ripstop.guards import addresses, numbers, phones

Kind = Literal["EMAIL", "PHONE", "SSN", "CARD", "IP"]

# The most reliable finder is first, and what it finds is hidden from the later ones.
_FINDERS: tuple[tuple[Kind, Callable[[str], Iterator[tuple[int, int]]]], ...] = (
    ("EMAIL", addresses.emails),
    ("IP", addresses.ipv6s),
    ("IP", addresses.ipv4s),
    ("SSN", numbers.ssns),
    ("PHONE", phones.north_american),
    ("CARD", numbers.cards),
    ("PHONE", phones.others),
)
_WORTH_READING = re.compile("[0-9@]")
_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|[nrt])|[\u00ad\u200b-\u200d\u2060\ufeff]")
_LOOKALIKES = {
    **dict.fromkeys((0xA0, 0x2007, 0x2009, 0x202F, 0x3000), " "),
    **dict.fromkeys((*range(0x2010, 0x2014), 0x2212), "-"),
    **{wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)},
    **{zero + digit: str(digit) for zero in (0x660, 0x6F0, 0x966) for digit in range(10)},
}


class Span(NamedTuple):
    """`text[start:end]` is a value of this kind."""

    kind: Kind
    start: int
    end: int


def find_pii(text: str) -> list[Span]:
    """The emails, phones, SSNs, cards and IP addresses in `text`, in order and without overlaps."""
    if not isinstance(text, str):
        raise InvalidValue(f"find_pii takes text, not {type(text).__name__}. Decode it, or write it as JSON.")
    plain, original = _unescape(text)
    if not plain.isascii():
        plain = plain.translate(_LOOKALIKES)
    if not _WORTH_READING.search(plain):
        return []
    spans: list[Span] = []
    for kind, find in _FINDERS:
        if found := [Span(kind, start, end) for start, end in find(plain)]:
            spans += found
            plain = replace(plain, found, lambda span: "\0" * (span.end - span.start))
    return [Span(kind, original(start), original(end)) for kind, start, end in sorted(spans, key=lambda s: s.start)]


def replace(text: str, spans: list[Span], by: Callable[[Span], str]) -> str:
    parts, position = [], 0
    for span in spans:
        parts += [text[position : span.start], by(span)]
        position = span.end
    return "".join([*parts, text[position:]])


def _unescape(text: str) -> tuple[str, Callable[[int], int]]:
    """`text` with JSON's escapes read and invisible characters dropped, and a way back to its own offsets."""
    places: list[int] = []
    shifts = [0]

    def read(found: re.Match[str]) -> str:
        char = chr(int(found[1], 16)) if found[1] else "\n" if found[0][0] == "\\" else ""
        places.append(found.start() - shifts[-1])
        shifts.append(shifts[-1] + len(found[0]) - len(char))
        return char

    plain = text if text.isascii() and "\\" not in text else _ESCAPE.sub(read, text)
    return plain, lambda offset: offset + shifts[bisect_left(places, offset)]
