"""Reads tables and JSON. Each value is written with its label, so that a chunk makes sense alone."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import Any

from ripstop.knowledge.documents.parts import MAX_CHARACTERS, TOO_MUCH_TEXT, Part, Record, Unreadable, decode

MAX_DEPTH = 100
_TOO_DEEP = f"It nests more than {MAX_DEPTH} levels deep. Flatten it."
_DELIMITERS = "\t;,|"  # of two that fit alike, the earlier is less likely to be part of a value
_SAMPLE_ROWS = 50


def read_csv(data: bytes) -> Iterator[Part]:
    text = decode(data)
    if named := re.match(r"sep=(.)\n", text, re.IGNORECASE):  # Excel's hint, which it does not show as a row
        delimiter, text = named[1], text[named.end() :]
    else:
        delimiter = max(_DELIMITERS, key=lambda each: _fit(text[: csv.field_size_limit()], each))
    try:
        yield from _labelled(_rows(text, delimiter))
    except csv.Error:
        raise Unreadable(
            f"A cell is longer than {csv.field_size_limit():,} characters. Look for a quote that is never closed."
        ) from None


def read_json(data: bytes) -> Iterator[Part]:
    value = _parse(decode(data), first_line=1)
    if isinstance(value, list):
        yield from (Record(_flat(item), f"item {number}") for number, item in enumerate(value, start=1))
    else:
        yield Part(_flat(value))


def read_json_lines(data: bytes) -> Iterator[Part]:
    for number, line in enumerate(decode(data).split("\n"), start=1):
        yield Record(_flat(_parse(line, first_line=number)), f"line {number}")


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, numbered as a spreadsheet shows them."""
    for number, row in enumerate(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), start=1):
        if any(cells := [" ".join(cell.split()) for cell in row]):
            yield number, cells


def _fit(sample: str, delimiter: str) -> int:
    """How many rows the delimiter cuts to one width. `csv.Sniffer` fails at a title above a table."""
    widths = Counter(len(cells) for _, cells in islice(_rows(sample, delimiter), _SAMPLE_ROWS) if len(cells) > 1)
    return max(widths.values(), default=0)


def _labelled(rows: Iterator[tuple[int, list[str]]]) -> Iterator[Part]:
    first = list(islice(rows, _SAMPLE_ROWS))
    filled = [sum(map(bool, cells)) for _, cells in first]
    usual = sorted(filled)[len(filled) // 2] if filled else 0
    at = next((at for at, count in enumerate(filled) if count * 2 > usual), 0)  # above the header may be a title
    for number, cells in first[: at + 1] if len(first) == at + 1 else first[:at]:
        yield Record("; ".join(filter(None, cells)), f"row {number}")
    for number, cells in chain(first[at + 1 :], rows):
        pairs = zip_longest(first[at][1][: len(cells)], cells)
        yield Record("; ".join(f"{name}: {cell}" if name else cell for name, cell in pairs if cell), f"row {number}")


def _parse(text: str, first_line: int) -> Any:
    """Objects come as tuples of pairs and numbers as text, so that a repeated key and 12.50 stay as written."""
    try:
        return json.loads(
            text.rstrip() or "null", object_pairs_hook=tuple, parse_int=str, parse_float=str, strict=False
        )
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        fix = "JSON allows no comments, code fences or trailing commas, and .jsonl needs each value on one line."
        if error.msg == "Extra data":
            fix = "If it has one value a line, name it .jsonl."
        line = first_line + error.lineno - 1
        raise Unreadable(f"It is not valid JSON at line {line}, column {error.colno}: {error.msg}. {fix}") from None


def _flat(value: Any) -> str:
    """A line of `path: value` for each value, and a blank line after each object."""
    text = io.StringIO()

    def write(value: Any, path: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise Unreadable(_TOO_DEEP)
        if text.tell() > MAX_CHARACTERS:  # repeated paths can make far more text than the file has
            raise Unreadable(TOO_MUCH_TEXT)
        if isinstance(value, tuple):
            for key, each in value:
                write(each, f"{path}.{key}"[-1000:] if path else key, depth + 1)
            text.write("\n")
        elif isinstance(value, list):
            for each in value:
                write(each, path, depth + 1)
        elif value not in (None, ""):
            shown = value if isinstance(value, str) else json.dumps(value)
            text.write(f"{path}: {shown}\n" if path else f"{shown}\n")

    write(value, "", 0)
    return re.sub(r"\n{3,}", "\n\n", text.getvalue())
