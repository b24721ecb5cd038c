"""Reads CSV. Cells get labels only where the first row is plainly a header, since a wrong label is a false fact."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ripstop.knowledge.documents.parts import FirstRow, LaterRow, Part, Record, Unreadable, decode, joined

_DELIMITERS = "\t;,|"  # of two that fit alike, the earlier is less likely to be part of a value
_SAMPLE_ROWS = 50
_END = "\0"  # which no decoded text has
# A number, an amount, a date or a time, with at most a short unit before it.
_FIGURE = re.compile(r"\W{0,4}(?:[A-Z]{3} |R\$ ?)?\d.*")
_USUAL_LABEL = re.compile(
    r"(?:.*[ _.-])?(?:account|address|age|amount|answer|balance|category|city|code|comment|cost|count|country|currency"
    r"|customer|date|day|department|description|email|fee|id|item|key|label|limit|name|note|number|order|phone|price"
    r"|product|qty|quantity|question|rate|reason|region|role|rule|score|sku|status|subject|text|time|title|topic|total"
    r"|type|unit|url|value|year)s?(?: ?\(.*\))?",
    re.IGNORECASE,
)


class _Row(NamedTuple):
    number: int  # as a spreadsheet shows it
    cells: list[str]  # up to the last that is filled

    @property
    def place(self) -> str:
        return f"row {self.number}"

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def read_csv(data: bytes) -> Iterator[Part]:
    text = decode(data)
    if named := re.match(r"sep=(.)\n", text, re.IGNORECASE):  # Excel's hint, which it does not show as a row
        delimiter, text = named[1], text[named.end() :]
    else:
        delimiter = max(_DELIMITERS, key=lambda each: _fit(text[: csv.field_size_limit()], each))
    try:
        for table in _tables(_rows(text, delimiter)):
            yield from _records(table)
    except csv.Error:
        raise Unreadable(
            f"A cell is longer than {csv.field_size_limit():,} characters. Look for a quote that is never closed."
        ) from None


def _parsed(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _fit(sample: str, delimiter: str) -> int:
    """How many rows the delimiter cuts to one width. `csv.Sniffer` fails at a title above a table."""
    rows = islice(filter(any, _parsed(sample, delimiter)), _SAMPLE_ROWS)
    return max(Counter(len(cells) for cells in rows if len(cells) > 1).values(), default=0)


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    """Those that are not blank."""
    for number, row in enumerate(_parsed(f"{text}\n{_END}", delimiter), start=1):
        if row == [_END]:
            return
        if row and row[-1].endswith(_END):
            raise Unreadable(f'A quote in row {number} is never closed. Close it, and write one inside a cell as "".')
        cells = [" ".join(cell.split()) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield _Row(number, cells)


def _tables(rows: Iterator[_Row]) -> Iterator[list[_Row]]:
    """A sheet may hold several. After a blank row, one with no figures begins the next, if the one before had some."""
    table: list[_Row] = []
    for row in rows:
        if table and row.number > table[-1].number + 1 and _has_figure(table[-1]) and not _has_figure(row):
            yield table
            table = []
        table.append(row)
    if table:
        yield table


def _records(rows: list[_Row]) -> Iterator[Part]:
    at = _after_titles(rows[:_SAMPLE_ROWS])
    first, body = rows[at], rows[at + 1 :]
    if not _is_header(first, body):
        # What looks like a title may be the header, and a header above figures may take two rows.
        has_two = len(body) > 1 and not _has_figure(first) and not _has_figure(body[0]) and _has_figure(body[1])
        for nth, row in enumerate(rows):
            yield (FirstRow if nth <= at + has_two else LaterRow)(joined(row.cells), row.place)
        return
    yield from (Record(joined(row.cells), row.place) for row in rows[:at])
    uses = Counter(first.cells)
    labels = [f"{name} (column {n})" if name and uses[name] > 1 else name for n, name in enumerate(first.cells, 1)]
    for row in body:
        if len(row.cells) > len(labels):  # a delimiter inside a value may have moved the cells
            yield Record(f"{joined(row.cells)} (more cells than the header has: {joined(first.cells)})", row.place)
        else:
            pairs = zip(labels, row.cells, strict=False)
            yield Record("; ".join(f"{name}: {cell}" if name else cell for name, cell in pairs if cell), row.place)


def _after_titles(rows: Sequence[_Row]) -> int:
    """A title fills at most half of the usual cells. So may a header, but it reaches the last column."""
    usual = sorted(row.filled for row in rows)[len(rows) // 2]
    width = sorted(len(row.cells) for row in rows)[len(rows) // 2]
    return next(at for at, row in enumerate(rows) if row.filled * 2 > usual or len(row.cells) >= width)


def _is_header(first: _Row, body: Sequence[_Row]) -> bool:
    sample = body[:_SAMPLE_ROWS]
    if _has_figure(first) or 2 * sum(len(row.cells) > len(first.cells) for row in sample) >= len(sample):
        return False
    columns = [[row.cells[at] for row in sample if any(row.cells[at : at + 1])] for at in range(len(first.cells))]
    if any(name in column for name, column in zip(first.cells, columns, strict=True)):
        return False
    over_figures = {name for name, column in zip(first.cells, columns, strict=True) if name and _are_figures(column)}
    # One word above figures may be a value itself, as in "clerk,none" above "manager,200".
    return (
        all(map(_USUAL_LABEL.fullmatch, filter(None, first.cells)))
        or any(map(_USUAL_LABEL.fullmatch, over_figures))
        or len(over_figures) >= (1 if len(first.cells) == 1 or not first.cells[0] else 2)
    )


def _has_figure(row: _Row) -> bool:
    return any(map(_FIGURE.fullmatch, row.cells))


def _are_figures(column: Sequence[str]) -> bool:
    """The first must be one, or it may be a second row of the header. Of the rest, a few may say "n/a"."""
    return bool(column and _FIGURE.fullmatch(column[0])) and 2 * len(list(filter(_FIGURE.fullmatch, column))) > len(
        column
    )
