"""Reads PDF and Word files, with the `documents` extra."""

import io
import logging
import zipfile
from collections.abc import Iterator
from typing import Any

from ripstop.extras import require
from ripstop.knowledge.documents.parts import Part, Unreadable, sections

MAX_PAGES = 10_000
MAX_UNPACKED_BYTES = 200_000_000
MAX_XML_BYTES = 50_000_000  # about 5,000 pages

_LOCKED_OR_OLD = b"\xd0\xcf\x11\xe0"  # how both a .doc and an encrypted .docx begin
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_COPIES = ("{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback", f"{_W}moveFrom")
_SIGNS = {f"{_W}p": "\n", f"{_W}br": "\n", f"{_W}cr": "\n", f"{_W}tab": "\t", f"{_W}noBreakHyphen": "-"}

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
        text = page.extract_text()
        has_text = has_text or bool(text.strip())
        yield Part(text, f"page {number}")
    if not has_text:
        raise Unreadable("Its pages have no text, as in a scan. Put it through OCR first.")


def read_word(data: bytes) -> Iterator[Part]:
    docx = require("docx", "documents")
    if data.startswith(_LOCKED_OR_OLD):
        raise Unreadable("It is encrypted, or in Word's old format. Save it as .docx without a password.")
    _check_size(zipfile.ZipFile(io.BytesIO(data)))
    document = docx.Document(io.BytesIO(data))
    # A style's name is English in every edition of Word, and its id is not.
    headings = {each.style_id for each in document.styles if (each.name or "").lower().startswith(("heading", "title"))}
    for copy in list(document.element.body.iter(*_COPIES)):
        copy.clear()
    return sections(_blocks(document.element.body, headings))


def _check_size(archive: zipfile.ZipFile) -> None:
    members = archive.infolist()
    xml = sum(member.file_size for member in members if member.filename.lower().endswith((".xml", ".rels")))
    if xml > MAX_XML_BYTES or sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise Unreadable(
            f"It unpacks to more than {MAX_UNPACKED_BYTES // 1_000_000} MB, or {MAX_XML_BYTES // 1_000_000} MB "
            "without pictures. Split it into several files."
        )
    if damaged := archive.testzip():  # this also finds a member that understates its size
        raise zipfile.BadZipFile(f"bad checksum of {damaged}")


def _blocks(parent: Any, headings: set[str]) -> Iterator[tuple[str, str]]:
    """Reads the XML, because python-docx's paragraphs leave out tracked insertions, form fields and text boxes."""
    for element in parent:
        if element.tag == f"{_W}p":
            if text := _text(element):
                yield f"{text}\n\n", text if element.style in headings else ""
        elif element.tag == f"{_W}tr":
            cells = element.iterchildren(f"{_W}tc", f"{_W}sdt")
            yield " | ".join(" ".join(_text(cell).split()) for cell in cells) + "\n", ""
        else:
            yield from _blocks(element, headings)
            if element.tag == f"{_W}tbl":
                yield "\n", ""


def _text(element: Any) -> str:
    return "".join(_SIGNS.get(each.tag) or each.text or "" for each in element.iter(f"{_W}t", *_SIGNS)).strip()
