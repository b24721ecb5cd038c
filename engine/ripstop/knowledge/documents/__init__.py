"""Reads a file as text, in parts that each know their place in it."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

from ripstop.errors import UsageError
from ripstop.knowledge.documents.markup import read_markdown, read_text
from ripstop.knowledge.documents.pages import read_html
from ripstop.knowledge.documents.parts import MAX_CHARACTERS, TOO_MUCH_TEXT, Part, Unreadable
from ripstop.knowledge.documents.pdf import read_pdf
from ripstop.knowledge.documents.records import read_json, read_json_lines
from ripstop.knowledge.documents.tables import read_csv
from ripstop.knowledge.documents.word import read_word

__all__ = ["SUFFIXES", "Part", "Unreadable", "read_document"]

MAX_BYTES = 100_000_000

_READERS: dict[str, Callable[[bytes], Iterable[Part]]] = {
    ".txt": read_text,
    ".text": read_text,
    ".rst": read_text,
    ".md": read_markdown,
    ".markdown": read_markdown,
    ".html": read_html,
    ".htm": read_html,
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".pdf": read_pdf,
    ".docx": read_word,
}
SUFFIXES = frozenset(_READERS)  # in lower case

_UNPRINTABLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\xad\u200b\ufeff\ud800-\udfff]")


def read_document(path: str | Path) -> list[Part]:
    """The file's parts, none of them blank. Raises Unreadable, or UsageError if an extra is missing."""
    path = Path(path)
    if not (reader := _READERS.get(path.suffix.lower())):
        raise Unreadable(f"It is not a kind of file that can be read. Save it as one of {', '.join(_READERS)}.")
    data, parts, length = _content(path), [], 0
    try:
        for part in reader(data) if data else ():
            if (length := length + len(part.text)) > MAX_CHARACTERS:
                raise Unreadable(TOO_MUCH_TEXT)
            if text := _clean(part.text):
                parts.append(type(part)(text, _clean(part.place)))
    except (Unreadable, UsageError):
        raise
    except Exception as error:  # parsers raise all kinds of errors at a damaged file
        cause = " ".join(_clean(str(error)[:200]).split()) or type(error).__name__
        raise Unreadable(f"It is damaged, or not really a {path.suffix} file ({cause}). Save it again.") from None
    return parts


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Unreadable(f"It is larger than {MAX_BYTES // 1_000_000} MB. Split it into several files.")
        if not path.is_file():  # reading a pipe would never end
            raise Unreadable("It is not a regular file.")
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(f"It cannot be opened: {error.strerror}.") from None


def _clean(text: str) -> str:
    return unicodedata.normalize("NFC", _UNPRINTABLE.sub("", text)).replace("\xa0", " ").strip()
