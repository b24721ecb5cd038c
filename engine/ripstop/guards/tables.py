"""Finds the numbers in a table that only their column's heading gives away."""

import re
from collections.abc import Iterator

from ripstop.guards.cues import REACH

_CELLS = {mark: re.compile(rf'(?:^|[{mark}])((?:"[^"]*+"|\\\||[^{mark}])*+)') for mark in "|\t,;"}
_NUMBER = re.compile(r"[ \"']*+([+(]{0,2}\d[\d ().-]{5,30}\d)[ \"\r]*+")
_LONGEST_HEADINGS = 20_000  # characters


def numbers_under_headings(text: str) -> Iterator[tuple[str, int, int]]:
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
            if number := _NUMBER.fullmatch(line, *cell.span(1)):
                yield heading, offset + number.start(1), offset + number.end(1)
        offset += len(line) + 1
