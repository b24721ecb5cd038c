"""Reads HTML as a browser shows it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ripstop.knowledge.documents.elements import BLOCKS, CELLS, HEADINGS, ROW_GROUPS, parse
from ripstop.knowledge.documents.parts import LOWERED, RAISED, Cell, Grid, Part, decode, sections
from ripstop.knowledge.documents.styles import Node, Sheet, Style

Block = tuple[str, str]  # its text, and its title if it is a heading

_NOT_TEXT = {"script", "style", "template", "noscript", "svg", "iframe", "noembed", "datalist", "rp", "annotation"}
_HEADINGS = {"title", *HEADINGS}
_BLOCKS = {"title", "body", *BLOCKS}
_LINES = {"br", "li", "dt", "dd", "option", "caption", "summary", "figcaption", "legend"}
_APART = {"button", "img", "input", "label", "select", "textarea", "rt", "td", "th"}  # not one word with what is beside
_SHIFTS = {"sup": RAISED, "super": RAISED, "sub": LOWERED}
_ON_THE_LINE = {"baseline", "0", "inherit", "initial", "unset"}
_FORMULAS = {  # the brackets around each child
    "msup": [("", ""), RAISED],
    "msub": [("", ""), LOWERED],
    "msubsup": [("", ""), LOWERED, RAISED],
    "mfrac": [("(", ")"), ("/(", ")")],
}


def read_html(data: bytes) -> Iterator[Part]:
    return sections(_Page(Sheet(parse(decode(data)))).read())


@dataclass
class _Flow:
    """The text of the page, or of one cell."""

    blocks: list[Block] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)
    has_table: bool = False
    columns: int = 1
    rows: int = 1


@dataclass
class _Table:
    grid: Grid = field(default_factory=Grid)
    row: list[_Flow] = field(default_factory=list)


@dataclass
class _Element:
    """An element that takes room on the page. One that shows no text still does, so a cell keeps its column."""

    node: Node
    children: Iterator[Node]
    is_clear: bool = False
    is_visible: bool = True
    is_struck: bool = False
    in_heading: bool = False
    in_pre: bool = False
    closing: str = ""
    is_cell: bool = False

    @property
    def tag(self) -> str:
        return str(self.node.etree_element.tag)


class _Page:
    """Gathers what a reader sees. It does not recurse, since a page may be very deep."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet, self._flows, self._tables = sheet, [_Flow()], list[_Table]()
        self._open = [_Element(sheet.root, iter([sheet.root]))]

    def read(self) -> list[Block]:
        while (node := next(self._open[-1].children, None)) or len(self._open) > 1:
            if node and self._enter(node):
                self._text(node.etree_element.text)
                continue
            if not node:
                self._end(self._open[-1])
                node = self._open.pop().node
            self._sheet.leave(node)
            self._text(node.etree_element.tail)
        self._end_block()
        return self._flows[0].blocks

    def _enter(self, node: Node) -> bool:
        """Whether the element takes room, and so is now open."""
        tag, parent, style = node.etree_element.tag, self._open[-1], self._sheet.enter(node)
        element = _Element(node, node.iter_children())
        if tag not in ("html", "head", "body"):  # a page that is hidden as a whole waits for its script to show it
            if style.is_removed or tag in _NOT_TEXT:
                return False
            element.is_clear = parent.is_clear or style.is_clear
            element.is_visible = parent.is_visible if style.is_visible is None else style.is_visible
            element.is_struck = parent.is_struck or style.is_struck
        element.in_heading, element.in_pre = parent.in_heading or tag in _HEADINGS, parent.in_pre or tag == "pre"
        self._begin(element, style)
        self._open.append(element)
        return True

    def _text(self, text: str | None) -> None:
        element = self._open[-1]
        if not text or element.is_struck:  # the author has withdrawn text that is struck out
            return
        if element.is_clear or not element.is_visible:
            text = " "
        self._write(text if element.in_pre else text.replace("\n", " "))

    def _begin(self, element: _Element, style: Style) -> None:
        tag, given = element.tag, element.node.etree_element.attrib
        # Many sheets reset the alignment of `sup` and `sub`, and move them in another way.
        alignment = tag if tag in _SHIFTS else min(style.alignments - _ON_THE_LINE, default="")
        if self._tables and tag in ("tr", *ROW_GROUPS):
            self._end_row()
        if self._tables and tag in ROW_GROUPS:
            self._tables[-1].grid = Grid()  # no cell spans two groups
        elif self._tables and tag in CELLS:
            element.is_cell = True
            self._flows.append(_Flow(columns=_span(given.get("colspan")), rows=_span(given.get("rowspan"))))
        elif tag in _BLOCKS:
            self._end_block()
        elif tag in _LINES:
            self._write("\n")
        elif tag in _APART or not style.is_inline or (alignment and alignment not in _SHIFTS):
            self._write(" ")
            element.closing = " "
        if tag == "table":
            self._flows[-1].has_table = True
            self._tables.append(_Table())
        brackets = _FORMULAS.get(self._open[-1].tag, [])[element.node.index :]
        if shift := brackets[0] if brackets else _SHIFTS.get(alignment):
            self._write(shift[0])
            element.closing = shift[1] + element.closing

    def _end(self, element: _Element) -> None:
        self._write(element.closing)
        if element.is_cell:
            self._end_block()
            self._tables[-1].row.append(self._flows.pop())
        elif self._tables and element.tag in ("tr", "table"):
            self._end_row()
        elif element.tag in _LINES - {"br"}:
            self._write("\n")
        if element.tag == "table":
            self._tables.pop()
        if element.tag in _BLOCKS:
            self._end_block()

    def _end_row(self) -> None:
        table = self._tables[-1]
        row, table.row = table.row, []
        # A row only lays the page out if a cell holds a table, or a heading with its text.
        with_heading = [cell for cell in row if any(title for _, title in cell.blocks)]
        if any(cell.has_table for cell in row) or any(len(cell.blocks) > 1 or len(row) == 1 for cell in with_heading):
            self._end_block()
            self._flows[-1].blocks.extend(block for cell in row for block in cell.blocks)
        elif row:
            cells = (Cell("".join(text for text, _ in cell.blocks), cell.columns, cell.rows) for cell in row)
            self._write(f"\n{table.grid.line(cells)}\n")

    def _write(self, text: str) -> None:
        self._flows[-1].pieces.append(text)

    def _end_block(self) -> None:
        flow, element = self._flows[-1], self._open[-1]
        text, flow.pieces = "".join(flow.pieces), []
        if not element.in_pre:
            text = re.sub(r"[\^_]\(( *)\)", r"\1", text)  # around a picture, or around nothing
            text = "\n".join(filter(None, (" ".join(line.split()) for line in text.split("\n"))))
        if text.strip():
            flow.blocks.append((f"{text}\n\n", text if element.in_heading else ""))


def _span(given: str | None) -> int:
    found = re.match(r"\s*(\d{1,5})", given or "")
    return int(found[1]) if found else 1
