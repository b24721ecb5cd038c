"""Keeps text from a run, a model or a person apart from a command's own lines.

Such text never begins a row of the screen. Each row that it takes, by a line break or by its length, has a bar first.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from rich.text import Text

from ripstop.base.escaping import visible
from ripstop.cli.output import console

_MARGIN = "      | "
_LABEL_WIDTH = 10
_NARROWEST = 10


def quoted(text: str, label: str = "") -> list[str]:
    """Any text, behind a bar. The label stands before its first row."""
    width = _LABEL_WIDTH if label else 0
    lines = (Text(visible(line.expandtabs(4))) for line in text.replace("\r\n", "\n").rstrip("\n").split("\n"))
    rows = [row.plain for line in lines for row in _rows(line, width + 4)]
    return [f"  {'' if n else label:<{width}}| {row}".rstrip() for n, row in enumerate(rows)]


def folded(*lines: str) -> list[str]:
    """Lines that begin with the command's own words, and have no command to copy."""
    return [row.plain for row in fold(Text(visible(line)) for line in lines)]


def fold(lines: Iterable[Text]) -> Iterator[Text]:
    columns = _columns()
    for line in lines:
        first, *rest = [line] if line.cell_len <= (columns or line.cell_len) else _rows(line, len(_MARGIN))
        yield first
        yield from (Text(_MARGIN) + row for row in rest)


def _rows(line: Text, margin: int) -> list[Text]:
    if (columns := _columns()) is None or line.cell_len + margin <= columns:
        return [line]
    return list(line.wrap(console(), max(columns - margin, _NARROWEST), overflow="fold"))


def _columns() -> int | None:
    """The width of the terminal. Standard error still has it when the output goes through a pager."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            return os.get_terminal_size(stream.fileno()).columns or None
    return None
