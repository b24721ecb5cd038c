"""Reads Word files, with the `documents` extra."""

import io
import re
import zipfile
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ripstop.base.lazy import require
from ripstop.knowledge.documents.parts import LOWERED, RAISED, Cell, Grid, Part, Unreadable, sections

MAX_UNPACKED_BYTES = 200_000_000
MAX_XML_BYTES = 50_000_000  # about 5,000 pages

_LOCKED_OR_OLD = b"\xd0\xcf\x11\xe0"  # how both a .doc and an encrypted .docx begin
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_M = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
_NOT_TEXT = {
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",
    *(f"{_W}{name}" for name in ("moveFrom", "del", "pPr", "rPr")),
}
_SIGNS = {f"{_W}br": "\n", f"{_W}cr": "\n", f"{_W}tab": "\t", f"{_W}ptab": "\t", f"{_W}noBreakHyphen": "-"}
# Word's symbol fonts draw other signs than their codes stand for.
_UNKNOWN = "[symbol]"
_PICTURE_FONTS = ("wingdings", "webdings", "zapf dingbats", "zapfdingbats", "marlett", "mt extra")
_PRIVATE = range(0xF000, 0xF100)  # where Word puts a symbol font's codes
_SYMBOL = {
    **dict(enumerate(" !∀#∃%&∋()*+,-./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_", 0x20)),
    **dict(enumerate("αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}~", 0x61)),
    **dict(enumerate("€ϒ′≤/∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…", 0xA0)),  # noqa: RUF001
    **dict(enumerate("∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑", 0xC6)),  # noqa: RUF001
}
_UNSEEN = ("vanish", "strike", "dstrike")
_PLAIN = ("", "")
_SHIFTS = {"superscript": RAISED, "subscript": LOWERED}
_AROUND = {
    f"{_W}p": ("\n", "\n"),
    f"{_W}rt": ("(", ")"),
    f"{_M}sup": RAISED,
    f"{_M}sub": LOWERED,
    f"{_M}deg": RAISED,
    f"{_M}lim": ("(", ")"),
    f"{_M}mr": ("(", ")"),
    f"{_M}num": ("(", ")"),
    f"{_M}den": ("/(", ")"),
    f"{_M}rad": ("root(", ")"),
}
_DEEPEST_STYLE = 20


def read_word(data: bytes) -> Iterator[Part]:
    docx = require("docx", "documents")
    if data.startswith(_LOCKED_OR_OLD):
        raise Unreadable("It is encrypted, or in Word's old format. Save it as .docx without a password.")
    _check_size(zipfile.ZipFile(io.BytesIO(data)))
    document = docx.Document(io.BytesIO(data))
    return sections(_Body(document).blocks(document.element.body))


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


class _Body:
    """Reads the XML, because python-docx's paragraphs leave out tracked insertions, form fields and text boxes."""

    def __init__(self, document: Any) -> None:
        styles = {each.style_id: each for each in document.styles}
        # A style's name is English in every edition of Word, and its id is not.
        self._headings = {
            id for id, each in styles.items() if (each.name or "").lower().startswith(("heading", "title"))
        }
        self._formats: dict[str | None, dict[str, str]] = {}
        for id, style in styles.items():
            self._formats[id] = {}
            for _ in range(_DEEPEST_STYLE):
                self._formats[id] = _format_of(style.element) | self._formats[id]
                if (style := styles.get(_value(style.element, "basedOn"))) is None:
                    break

    def blocks(self, parent: Any) -> Iterator[tuple[str, str]]:
        for element in _children(parent, "p", "tbl"):
            if element.tag == f"{_W}tbl":
                yield from ((f"{line}\n", "") for line in self._lines(element) if line)
                yield "\n", ""
            elif text := self._text(element):
                yield f"{text}\n\n", text if _value(element, "pPr", "pStyle") in self._headings else ""

    def _lines(self, table: Any) -> Iterator[str]:
        grid, above = Grid(), dict[int, str]()
        for row in _children(table, "tr"):
            if row.find(f"{_W}trPr/{_W}del") is not None:
                continue
            column = int(_value(row, "trPr", "gridBefore") or 0)
            cells = [Cell("", column)] if column else []
            for cell in _children(row, "tc"):
                if _value(cell, "tcPr", "vMerge") not in ("true", "continue"):
                    above[column] = self._text(cell)
                cells.append(Cell(above.get(column, ""), int(_value(cell, "tcPr", "gridSpan") or 1)))
                column += cells[-1].columns
            yield grid.line(cells)

    def _text(self, element: Any) -> str:
        """Word cuts text into runs anywhere, so those beside each other share their brackets."""
        written = []
        for shift, pieces in groupby(self._pieces(element, {}), key=lambda piece: piece[1]):
            text = "".join(piece for piece, _ in pieces)
            written.append(text.join(shift) if text.strip() else text)
        return "".join(written).strip()

    def _pieces(self, element: Any, format: dict[str, str]) -> Iterator[tuple[str, tuple[str, str]]]:
        if element.tag in _NOT_TEXT:
            return
        if element.tag == f"{_W}p":
            # A whole paragraph that its style moves is still on one line.
            format = self._formats.get(_value(element, "pPr", "pStyle"), {}) | {"position": "0"}
        elif element.tag == f"{_W}r":
            format = format | self._formats.get(_value(element, "rPr", "rStyle"), {}) | _format_of(element)
            if any(format.get(name) in ("true", "1", "on") for name in _UNSEEN):
                return
        if text := _own_text(element, format):
            yield text, _shift(format)
        elif element.tag == f"{_W}tbl":
            yield f"({'; '.join(filter(None, self._lines(element)))})", _PLAIN
        elif pieces := [piece for child in element for piece in self._pieces(child, format)]:
            before, after = _around(element)
            yield from (piece for piece in [(before, _PLAIN), *pieces, (after, _PLAIN)] if piece[0])


def _own_text(element: Any, format: dict[str, str]) -> str:
    if element.tag == f"{_W}sym":
        return _as_drawn(chr(int(element.get(f"{_W}char", "F000"), 16)), element.get(f"{_W}font", ""))
    if element.tag in (f"{_W}t", f"{_M}t"):
        return _as_drawn(element.text or "", format.get("font", ""))
    return _SIGNS.get(element.tag, "")


def _shift(format: dict[str, str]) -> tuple[str, str]:
    position = format.get("position", "")  # in half points, or with a unit
    moved = (LOWERED if position.startswith("-") else RAISED) if re.search("[1-9]", position) else _PLAIN
    return _SHIFTS.get(format.get("vertAlign", ""), moved)


def _around(element: Any) -> tuple[str, str]:
    """A formula keeps its brackets, its separators and signs such as that of a sum in properties, and not as text."""
    if element.tag == f"{_M}d":
        return _formula_sign(element, "begChr", "("), _formula_sign(element, "endChr", ")")
    if element.tag == f"{_M}nary":
        return _formula_sign(element, "chr", "∫"), ""
    if element.tag == f"{_M}e" and (previous := element.getprevious()) is not None and previous.tag == element.tag:
        parent = element.getparent()
        return _formula_sign(parent, "sepChr", "|" if parent.tag == f"{_M}d" else "; "), ""
    return _AROUND.get(element.tag, _PLAIN)


def _formula_sign(element: Any, name: str, default: str) -> str:
    found = element[0].find(f"{_M}{name}")  # its properties come first
    return default if found is None else str(found.get(f"{_M}val", ""))


def _children(parent: Any, *names: str) -> Iterator[Any]:
    """The children, including those inside form fields and tracked insertions."""
    for element in parent:
        if element.tag in (f"{_W}{name}" for name in names):
            yield element
        elif element.tag not in _NOT_TEXT:
            yield from _children(element, *names)


def _format_of(element: Any) -> dict[str, str]:
    found = element.iterfind(f"{_W}rPr/*")
    format = {each.tag.removeprefix(_W): each.get(f"{_W}val", "true") for each in found}
    fonts = element.find(f"{_W}rPr/{_W}rFonts")
    if fonts is not None and (font := fonts.get(f"{_W}asciiTheme") or fonts.get(f"{_W}ascii")):
        format["font"] = font
    return format


def _value(element: Any, *path: str) -> str | None:
    """The value of a property. It is "true" if the property is there with no value."""
    found = element.find("/".join(f"{_W}{name}" for name in path))
    return None if found is None else str(found.get(f"{_W}val", "true"))


def _as_drawn(text: str, font: str) -> str:
    """An unknown sign becomes a marker, so that the figures beside it do not silently join or lose their sign."""
    font = font.lower()
    if text.isascii() and not font.startswith(("symbol", *_PICTURE_FONTS)):
        return text
    return "".join(_sign(character, font) for character in text)


def _sign(character: str, font: str) -> str:
    code = ord(character)
    if code < 0x100 or code in _PRIVATE:
        if font == "symbol":
            return _SYMBOL.get(code & 0xFF, _UNKNOWN)
        if code in _PRIVATE or (font.startswith(_PICTURE_FONTS) and not character.isspace()):
            return _UNKNOWN
    return character
