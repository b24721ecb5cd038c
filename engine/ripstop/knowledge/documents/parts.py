"""What every reader of documents shares."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ripstop.errors import RipstopError

MAX_CHARACTERS = 100_000_000
TOO_MUCH_TEXT = f"It holds more than {MAX_CHARACTERS:,} characters of text. Split it into several files."
RAISED, LOWERED = ("^(", ")"), ("_(", ")")  # or $200 with footnote 1 would read as $2001
_LONGEST_PLACE = 120
_MOST_COLUMNS = 1000
_LONGEST_REPEAT = 200  # characters of a cell that spans others


class Part(NamedTuple):
    """Some of a document's text. `place` is "page 3", a heading, "rows 2-40" or empty."""

    text: str
    place: str = ""


class Record(Part):
    """A part with a place such as "row 7", which may share a chunk with the records beside it."""

    __slots__ = ()


class FirstRow(Record):
    """A row with no labels that may be in its table's header. Each chunk of the `LaterRow`s after it begins with it."""

    __slots__ = ()


class LaterRow(Record):
    __slots__ = ()


class Cell(NamedTuple):
    text: str
    columns: int = 1
    rows: int = 1  # 0 for all the rest


class Grid:
    """Writes a table's rows. A cell is repeated wherever it spans, so that each value stays under its header."""

    def __init__(self) -> None:
        self._spanning: dict[int, Cell] = {}  # by column, with the rows that it has left
        self._length = 0

    def line(self, cells: Iterable[Cell]) -> str:
        row = dict(self._spanning)
        column = 0
        for cell in cells:
            text = " ".join(cell.text.split())
            while column in row:
                column += 1
            for nth in range(max(1, min(cell.columns, _MOST_COLUMNS - column))):
                row[column] = cell._replace(text=_shortened(text) if nth else text)
                column += 1
        self._spanning = {
            at: Cell(_shortened(cell.text), 1, max(cell.rows - 1, 0)) for at, cell in row.items() if cell.rows != 1
        }
        texts = [row[at].text if at in row else "" for at in range(max(row, default=-1) + 1)]
        self._length += sum(map(len, texts)) + len(texts)
        if self._length > MAX_CHARACTERS:
            raise Unreadable(TOO_MUCH_TEXT)
        return joined(texts) if any(texts) else ""


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_REPEAT else "(the same cell)"


def joined(cells: Iterable[str]) -> str:
    return " | ".join(cell.replace("|", "\\|") for cell in cells)


class Unreadable(RipstopError):
    """A document cannot be read. The message says why and what to do, and leaves naming the file to the caller."""


def decode(data: bytes) -> str:
    """The text, with every line ended by a line feed."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Unreadable("It is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")


def sections(blocks: Iterable[tuple[str, str]]) -> Iterator[Part]:
    """Groups (text, title) under the latest title, which only a heading has. A heading stays with what follows it."""
    place, has_body = "", False
    gathered: list[str] = []
    for text, title in blocks:
        if title := " ".join(title.split()):
            if has_body:
                yield Part("".join(gathered), place)
                gathered, has_body = [], False
            place = title[:_LONGEST_PLACE]
        elif text.strip():
            has_body = True
        gathered.append(text)
    yield Part("".join(gathered), place)
