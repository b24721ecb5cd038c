"""Reads PDF files, with the `documents` extra."""

import io
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ripstop.base.lazy import require
from ripstop.knowledge.documents.parts import LOWERED, RAISED, Part, Unreadable

MAX_PAGES = 10_000
_SMALLER = 0.85  # than the text beside it, at most, for a superscript
_LEAST_SHIFT, _MOST_SHIFT = 0.08, 0.7  # of that text's size

logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # or it logs each flaw that it mends, and names no file


def read_pdf(data: bytes) -> Iterator[Part]:
    pypdf = require("pypdf", "documents")
    pdf = pypdf.PdfReader(io.BytesIO(data))
    if pdf.is_encrypted and not pdf.decrypt(""):  # one that only forbids editing opens with no password
        raise Unreadable("It is encrypted. Save a copy without the password.")
    if len(pdf.pages) > MAX_PAGES:
        raise Unreadable(f"It has more than {MAX_PAGES:,} pages. Split it into several files.")
    has_text = False
    for number, page in enumerate(pdf.pages, start=1):
        text = _text_of(page)
        has_text = has_text or bool(text.strip())
        yield Part(text, f"page {number}")
    if not has_text:
        raise Unreadable("Its pages have no text, as in a scan. Put it through OCR first.")


class _Piece(NamedTuple):
    text: str
    size: float
    height: float


def _text_of(page: Any) -> str:
    """PDF has no superscripts, only small text a little off the line."""
    pieces: list[_Piece] = []
    rise = drawn_rise = 0.0

    def follow(operator: bytes, operands: Sequence[Any], *_: Any) -> None:
        nonlocal rise, drawn_rise
        if operator == b"Ts" and operands:
            rise = float(operands[0])
        elif operator == b"Q":
            rise = 0.0
        elif operator in (b"Tj", b"TJ"):
            drawn_rise = rise

    def note(text: str, page_matrix: Sequence[float], matrix: Sequence[float], font: Any, size: float) -> None:
        if text.strip():
            scale = matrix[3] * page_matrix[3]
            pieces.append(
                _Piece(text, abs(size * scale), matrix[5] * page_matrix[3] + page_matrix[5] + drawn_rise * scale)
            )

    return _with_shifts(page.extract_text(visitor_text=note, visitor_operand_after=follow), pieces)


def _with_shifts(text: str, pieces: Sequence[_Piece]) -> str:
    written, done, line = [], 0, _Piece("", 0, 0)
    for piece in pieces:
        word = piece.text.strip()
        start = text.find(word, done, done + len(piece.text) + 100)
        if start < 0 or text[done:start].strip():  # pypdf reports the text of an embedded form twice
            continue
        gap, shift = text[done:start], piece.height - line.height
        if piece.size < _SMALLER * line.size and _LEAST_SHIFT * line.size < abs(shift) < _MOST_SHIFT * line.size:
            first, newline, rest = word.partition("\n")
            gap, word = "", first.strip().join(RAISED if shift > 0 else LOWERED) + newline + rest
        else:
            line = piece
        written += [gap, word]
        done = start + len(piece.text.strip())
    return "".join(written) + text[done:]
