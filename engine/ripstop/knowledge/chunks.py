"""Cuts a document's parts into chunks of a size that an embedding model can take in."""

import re
from collections.abc import Iterable, Iterator

from ripstop.errors import InvalidValue
from ripstop.knowledge.documents.parts import FirstRow, LaterRow, Part, Record

# Where a chunk may end, best first: after a paragraph, a sentence, a line or a word.
_BREAKS = tuple(map(re.compile, (r"\n[ \t]*\n", r"[.!?][\"')\u201d]?\s|[\u3002\uff01\uff1f]", r"\n", r"\s")))
_MOST_FIRST_ROWS = 10


def split(parts: Iterable[Part], size: int, overlap: int) -> list[Part]:
    """Chunks of at most `size` characters, none across two places, except that short records share one.

    A chunk repeats up to `overlap` characters of the one before, and never more than half of it.
    """
    if size < 1 or overlap < 0:
        raise InvalidValue(f"A chunk's size must be 1 or more and its overlap 0 or more, not {size} and {overlap}.")
    return [Part(text, part.place) for part in _packed(parts, size) for text in _pieces(part.text, size, overlap)]


def _packed(parts: Iterable[Part], size: int) -> Iterator[Part]:
    records: list[Part] = []
    first_rows: list[str] = []
    length, head, previous = 0, "", None
    for part in parts:
        if records and (not isinstance(part, Record) or length + len(part.text) > size):
            yield _joined(head, records)
            records, head = [], _head(first_rows, size // 2) if isinstance(part, LaterRow) else ""
            length = len(head)
        if isinstance(part, FirstRow):
            first_rows = (
                [*first_rows[1 - _MOST_FIRST_ROWS :], part.text] if isinstance(previous, FirstRow) else [part.text]
            )
        previous = part
        if isinstance(part, Record):
            records.append(part)
            length += len(part.text) + len("\n\n")
        else:
            yield part
    if records:
        yield _joined(head, records)


def _head(rows: list[str], most: int) -> str:
    """As many of the last rows as fit."""
    heads = ("".join(f"{row}\n\n" for row in rows[at:]) for at in range(len(rows) + 1))
    return next(head for head in heads if len(head) <= most)


def _joined(head: str, records: list[Part]) -> Part:
    (kind, first), (_, last) = records[0].place.split(), records[-1].place.split()
    place = f"{kind} {first}" if first == last else f"{kind}s {first}-{last}"
    return Part(head + "\n\n".join(record.text for record in records), place)


def _pieces(text: str, size: int, overlap: int) -> Iterator[str]:
    start = end = 0
    while end < len(text):
        covered, end = end, _end(text, start, size)
        if text[covered:end].strip():  # or the chunk would hold nothing new
            yield text[start:end].strip()
        start = _start(text, end - min(overlap, (end - start) // 2), end)


def _end(text: str, start: int, size: int) -> int:
    """The best break in the window's second half, so that each chunk moves on by a quarter of `size` at least."""
    if len(text) - start <= size:
        return len(text)
    for pattern in _BREAKS:
        if ends := [found.end() for found in pattern.finditer(text, start + size // 2, start + size)]:
            return ends[-1]
    return start + size


def _start(text: str, earliest: int, end: int) -> int:
    """Where the overlap begins: at a sentence if it holds the start of one, and else at a word."""
    for pattern in _BREAKS:
        if (found := pattern.search(text, earliest, end)) and found.end() < end:
            return found.end()
    return end if text[end - 1].isspace() else earliest
