"""Where a command's output goes: results to standard output, all else to standard error."""

import json
import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any, TextIO

from rich.console import Console
from rich.text import Text

from ripstop.base.escaping import visible
from ripstop.redaction import redact

_STATUS_STYLES = {
    "succeeded": "green",
    "running": "cyan",
    **dict.fromkeys(["paused", "held", "halted"], "yellow"),
    **dict.fromkeys(["in_doubt", "unknown", "stuck"], "bold magenta"),
    **dict.fromkeys(["failed", "rejected", "expired"], "red"),
}


class ExitCode(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    OUT_OF_BUDGET = 3
    NEEDS_PERSON = 4
    HALTED = 6
    INTERRUPTED = 130


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup, and leaves wrapping to the terminal, so that a command can be copied."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def write_line(text: str, file: TextIO | None = None) -> None:
    """Write a line at once. An unbuffered print sends the newline apart, and another thread's log can come between."""
    print(f"{text}\n", end="", file=file, flush=True)


def say(line: str) -> None:
    write_line(visible(line))


def tell(line: str) -> None:
    write_line(visible(line), sys.stderr)


def tell_of_more(*options: str) -> None:
    """Say that there may be more after a full page. `options` are those that ask for the next page."""
    tell(f"There may be more. Go on with {shlex.join(options)}")


def complain(cause: str) -> None:
    tell("Error: " + " ".join(part.strip() for part in redact(cause).splitlines()))


def print_json(value: Any, file: TextIO | None = None) -> None:
    write_line(json.dumps(value, indent=2), file)


def styled_status(status: str) -> Text:
    return Text.assemble((status, _STATUS_STYLES.get(status, "")))


def aligned(rows: Sequence[Sequence[str | Text]]) -> list[Text]:
    """Rows as lines with their cells in columns. Nothing is cut or wrapped, since cells hold ids."""
    cells = [[cell if isinstance(cell, Text) else Text(visible(cell)) for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    lines = [
        Text("  ").join(cell + " " * (width - cell.cell_len) for cell, width in zip(row, widths, strict=True))
        for row in cells
    ]
    for line in lines:
        line.rstrip()
    return lines


def print_lines(lines: Iterable[str | Text]) -> None:
    out = console()
    for line in lines:
        out.print(line if isinstance(line, Text) else visible(line))


def reserve_stdout() -> TextIO:
    """The real standard output. From now on, what user code or its child processes print goes to standard error."""
    sys.stdout.flush()
    reserved = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return reserved
