"""Masks personal data in text, in tables, in JSON values and in a stream."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from ripstop.errors import InvalidValue
from ripstop.guards.cues import REACH
from ripstop.guards.pii import Span, find_pii, replace

_LONGEST_WORD = 640  # more than any email address that is found
_NUMBER_AND_LABEL = 64  # the longest number, with the words after it that can decide its kind
_WORD_BACKWARDS = re.compile(r"[^\s\u3001-\u9fff\uac00-\ud7af]*")
_STARTS_NUMBER = re.compile(r"[\d+(\uff08\uff0b]")
_CELLS = {mark: re.compile(rf'(?:^|[{mark}])((?:"[^"]*+"|\\\||[^{mark}])*+)') for mark in "|\t,;"}
_NUMBER_CELL = re.compile(r"[ \"']*+([+(]{0,2}\d[\d ().-]{5,30}\d)[ \"\r]*+")
_LONGEST_HEADINGS = 20_000  # characters


def screen(value: Any) -> tuple[Any, dict[str, int]]:
    """A copy of a text or a JSON value with masks such as `[EMAIL]`, and how many of each kind it got."""
    counts: Counter[str] = Counter()
    try:
        return _screen(value, "", "", counts), dict(counts)
    except RecursionError:
        raise InvalidValue("The value is nested too deeply to be screened for personal data. Flatten it.") from None


def describe(counts: Mapping[str, int]) -> str:
    """Such as "2 EMAIL, 1 CARD"."""
    return ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _screen(value: Any, parent: str, key: str, counts: Counter[str]) -> Any:
    if isinstance(value, dict):
        masked: dict[Any, Any] = {}
        copies: Counter[str] = Counter()
        for name, item in value.items():
            new = mask = _screen(name, "", "", counts)
            while new != name and (new in masked or new in value):  # two masked keys must not become one
                copies[mask] += 1
                new = f"{mask} {copies[mask] + 1}"
            if name == "rows" and _is_table(columns := value.get("columns", ()), item):
                headings = [column[-REACH:] for column in columns]
                masked[new] = [
                    [_screen(cell, "", heading, counts) for heading, cell in zip(headings, row, strict=True)]
                    for row in item
                ]
            else:
                masked[new] = _screen(item, key, str(new)[-REACH:], counts)
        return masked
    if isinstance(value, list | tuple):
        return [_screen(item, parent, key, counts) for item in value]
    if isinstance(value, str):
        text = value
    elif isinstance(value, int | float) and 1e6 <= value < 1e19 and value == int(value):
        text = str(int(value))
    else:
        return value
    # An object's keys say what a number is, as the words before it do in a sentence.
    spans = _spans_after(f"{parent} {key}: " if key else "", text)
    counts.update(span.kind for span in spans)
    text = _masked(text, spans)
    cells = [
        Span(kind, at + start, at + end)
        for heading, at, until in _numbers_under_headings(text)
        for kind, start, end in _spans_after(f"{heading}: ", text[at:until])
    ]
    counts.update(span.kind for span in cells)
    return _masked(text, cells) if spans or cells else value


def _is_table(columns: Any, rows: Any) -> bool:
    if not (isinstance(columns, list) and isinstance(rows, list) and all(isinstance(each, str) for each in columns)):
        return False
    return all(isinstance(row, list) and len(row) == len(columns) for row in rows)


def _spans_after(before: str, text: str) -> list[Span]:
    skip = len(before)
    return [Span(kind, max(0, start - skip), end - skip) for kind, start, end in find_pii(before + text) if end > skip]


def _masked(text: str, spans: list[Span]) -> str:
    return replace(text, spans, lambda span: f"[{span.kind}]")


class StreamMask:
    """Masks one text that arrives in chunks. It holds back the last word, and a number until its label could follow."""

    def __init__(self) -> None:
        self._sent = ""  # unmasked, for its cues
        self._held = ""

    def feed(self, chunk: str) -> str:
        """The text that is now safe to show, which may be none."""
        self._held += chunk
        cut = self._word_start(len(self._held))
        if number := _STARTS_NUMBER.search(self._held, max(0, cut - _NUMBER_AND_LABEL), cut):
            cut = self._word_start(number.start())
        return self._release(cut) if cut else ""

    def end(self) -> str:
        """The rest. The next chunk starts a new text."""
        rest, self._sent = self._release(len(self._held)), ""
        return rest

    def _word_start(self, end: int) -> int:
        word = _WORD_BACKWARDS.match(self._held[max(0, end - _LONGEST_WORD) : end][::-1])
        return end - (word.end() if word else 0)

    def _release(self, cut: int) -> str:
        spans = _spans_after(self._sent, self._held)
        cut = next((span.start for span in spans if span.start < cut < span.end), cut)
        text, self._held = self._held[:cut], self._held[cut:]
        self._sent = (self._sent + text)[-8 * REACH :]
        return _masked(text, [span for span in spans if span.end <= cut])


def _numbers_under_headings(text: str) -> Iterator[tuple[str, int, int]]:
    """If `text` is a table under a line of headings, the heading, start and end of each cell that is a long number."""
    if (end := text.find("\n", 0, _LONGEST_HEADINGS)) < 0:
        return
    first = text[:end]
    cells = _CELLS[max(_CELLS, key=first.count)]
    headings, offset = [each.strip(' "\r')[-REACH:] for each in cells.findall(first)], end + 1
    if len(headings) == 1 and len(first.split()) > 3:  # a sentence
        return
    for line in text[offset:].split("\n"):
        row = list(cells.finditer(line))
        for heading, cell in zip(headings, row, strict=True) if len(row) == len(headings) else ():
            if number := _NUMBER_CELL.fullmatch(line, *cell.span(1)):
                yield heading, offset + number.start(1), offset + number.end(1)
        offset += len(line) + 1
