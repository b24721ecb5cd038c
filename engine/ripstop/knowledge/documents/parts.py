"""What every reader of documents shares."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ripstop.errors import RipstopError

MAX_CHARACTERS = 100_000_000
TOO_MUCH_TEXT = f"It holds more than {MAX_CHARACTERS:,} characters of text. Split it into several files."
_LONGEST_PLACE = 120


class Part(NamedTuple):
    """Some of a document's text. `place` is "page 3", a heading, "rows 2-40" or empty."""

    text: str
    place: str = ""


class Record(Part):
    """A part with a place such as "row 7", which may share a chunk with the records beside it."""

    __slots__ = ()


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
