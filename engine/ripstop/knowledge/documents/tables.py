"""Reads CSV. Cells get labels only where the first row is plainly a header, since a wrong label is a false fact."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise, zip_longest
from typing import Any, NamedTuple

from ripstop.knowledge.documents.parts import FirstRow, LaterRow, Part, Record, Unreadable, decode, joined

_DELIMITERS = "\t;,|"  # of two that fit alike, the earlier is less likely to be part of a value
_SAMPLE_ROWS = 50
_END = "\0"  # which no decoded text has
_LABEL_WORDS = (
    "(?:account|address|age|amount|answer|balance|category|city|code|comment|cost|count|country|currency|customer|date"
    "|day|department|description|due|email|employee|end|fee|first|id|invoice|item|key|label|last|limit|name|note|number"
    "|order|payment|phone|price|product|qty|quantity|question|rate|reason|refund|region|role|rule|score|sku|start"
    "|status|subject|tax|text|time|title|topic|total|type|unit|url|user|value|year)s?"
)
# Such as `price`, `order_id` or `Unit price (EUR)`. With any other word it may be a value, as `no limit` is.
_LABEL = re.compile(rf"(?:{_LABEL_WORDS}[ _.-]?){{1,4}}(?: ?\(.*\))?", re.IGNORECASE)
_FIGURE = re.compile(r"\W{0,4}(?:[A-Z]{3} |R\$ ?)?\d.*")  # a number, an amount, a date or a time
_COMMA_OUTSIDE_A_NUMBER = re.compile(r"(?<!\d),|,(?!\d)")


class _Row(NamedTuple):
    number: int  # as a spreadsheet shows it
    cells: list[str]  # up to the last that is filled
    width: int  # with the empty cells after that
    written: str

    @property
    def place(self) -> str:
        return f"row {self.number}"

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.cells))


def read_csv(data: bytes) -> Iterator[Part]:
    text = decode(data)
    if named := re.match(r"sep=(.)\n", text, re.IGNORECASE):  # Excel's hint, which it does not show as a row
        delimiter, text = named[1], text[named.end() :]
    else:
        delimiter = max(_DELIMITERS, key=lambda each: _fit(text[: csv.field_size_limit()], each))
    try:
        for table in _tables(list(_rows(text, delimiter))):
            yield from _records(table, delimiter)
    except csv.Error:
        raise Unreadable(
            f"A cell is longer than {csv.field_size_limit():,} characters. Look for a quote that is never closed."
        ) from None


def _parsed(lines: Iterable[str], delimiter: str, is_unquoted: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quotechar=None if is_unquoted else '"')


def _fit(sample: str, delimiter: str) -> int:
    """How many rows the delimiter cuts to one width. `csv.Sniffer` fails at a title above a table."""
    rows = islice(filter(any, _parsed(io.StringIO(sample), delimiter)), _SAMPLE_ROWS)
    return max(Counter(len(cells) for cells in rows if len(cells) > 1).values(), default=0)


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    """Returns the rows that are not blank."""
    lines = [f"{line}\n" for line in text.split("\n")]
    # Many TSV files quote nothing. If each line is a whole row, a lone `"` is an inch or a ditto mark.
    is_unquoted = (
        delimiter == "\t"
        and any(line.count('"') % 2 for line in lines)
        and len({line.count("\t") for line in lines if line.strip()}) == 1
        and "\t" in text
    )
    reader, start = _parsed([*lines, _END], delimiter, is_unquoted), 0
    for number, row in enumerate(reader, start=1):
        if row == [_END]:
            return
        if row and row[-1].endswith(_END):
            raise Unreadable(f'A quote in row {number} is never closed. Close it, and write one inside a cell as "".')
        cells = [" ".join(cell.split()) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield _Row(number, cells, len(row), "".join(lines[start : reader.line_num]).strip())
        start = reader.line_num


def _tables(rows: list[_Row]) -> Iterator[list[_Row]]:
    """A sheet may hold several, so a blank row ends one, unless there is a blank row after every row."""
    spacing = 2 if len(rows) > 2 and all(two.number - one.number > 1 for one, two in pairwise(rows)) else 1
    starts = [at for at, row in enumerate(rows) if not at or row.number - rows[at - 1].number > spacing]
    return (rows[start:end] for start, end in pairwise([*starts, len(rows)]))


def _records(rows: list[_Row], delimiter: str) -> Iterator[Part]:
    at = _after_titles(rows[:_SAMPLE_ROWS])
    header, body = rows[at], rows[at + 1 :]
    # Another row of labels may be a second header or a row of values, so nothing from there on is labelled.
    end = next((nth for nth, row in enumerate(body) if _is_header(row) and row.cells != header.cells), len(body))
    if not _is_header(header) or 2 * sum(row.width == header.width for row in body[:end]) <= end:
        yield from _unlabelled(rows, delimiter)
        return
    yield from (Record(joined(row.cells), row.place) for row in rows[:at])
    uses = Counter(header.cells)
    labels = [f"{name} (column {n})" if name and uses[name] > 1 else name for n, name in enumerate(header.cells, 1)]
    for row in body[:end]:
        if row.width != header.width:  # a delimiter too many or too few has moved its cells
            yield Record(f"{row.written} (does not fit the header {header.written})", row.place)
        elif row.cells != header.cells:
            pairs = zip_longest(labels, row.cells)
            yield Record("; ".join(f"{name}: {cell}" if name else cell for name, cell in pairs if cell), row.place)
    if body[end:]:
        yield from _unlabelled(body[end:], delimiter)


def _unlabelled(rows: list[_Row], delimiter: str) -> Iterator[Part]:
    """Rows stay as they are written unless the delimiter plainly makes columns, which it does not in `1,200`."""
    has_columns = len({row.width for row in rows}) == 1 and (
        delimiter != "," or any(_COMMA_OUTSIDE_A_NUMBER.search(row.written) for row in rows)
    )
    # What looks like a title may be the header, and a header above figures may take two rows.
    at = _after_titles(rows[:_SAMPLE_ROWS])
    has_two = [_has_figure(row) for row in rows[at : at + 3]] == [False, False, True]
    for nth, row in enumerate(rows):
        kind = FirstRow if nth <= at + has_two else LaterRow
        yield kind(joined(row.cells) if has_columns else row.written, row.place)


def _after_titles(rows: Sequence[_Row]) -> int:
    """A title fills at most half of the usual cells. So may a header, but it reaches the last column."""
    usual = sorted(len(row.filled) for row in rows)[len(rows) // 2]
    width = sorted(len(row.cells) for row in rows)[len(rows) // 2]
    return next(at for at, row in enumerate(rows) if len(row.filled) * 2 > usual or len(row.cells) >= width)


def _is_header(row: _Row) -> bool:
    """Words above figures do not prove a header: `clerk,none,none` may stand above `manager,200,5`."""
    labels = list(filter(_LABEL.fullmatch, row.filled))
    return len(row.cells) > 1 and not _has_figure(row) and 2 * len(labels) > len(row.filled)


def _has_figure(row: _Row) -> bool:
    return any(map(_FIGURE.fullmatch, row.cells))
