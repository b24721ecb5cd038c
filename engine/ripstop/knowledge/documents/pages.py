"""Reads HTML as a browser shows it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser

from ripstop.knowledge.documents.parts import LOWERED, RAISED, Cell, Grid, Part, decode, sections
from ripstop.knowledge.documents.styles import Marks, Sheet, Style, is_unseen

Block = tuple[str, str]  # its text, and its title if it is a heading

_NOT_TEXT = {"script", "style", "template", "noscript", "svg", "iframe", "noembed", "datalist", "rp", "annotation"}
_HEADINGS = {"title", "h1", "h2", "h3", "h4", "h5", "h6"}
_LINES = {"br", "li", "dt", "dd", "option", "caption", "summary", "figcaption", "legend"}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "body", "center", "details", "dialog", "div", "dl", "fieldset"),
    *("figure", "footer", "form", "header", "hgroup", "hr", "main", "menu", "nav", "ol", "p", "pre", "section"),
    *("table", "ul", *_HEADINGS),
}
_APART = {"button", "img", "input", "label", "select", "textarea", "rt", "td", "th"}  # not one word with what is beside
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "track", "wbr"}
_CELLS, _ROW_GROUPS = {"td", "th"}, {"thead", "tbody", "tfoot"}
_DEFAULT_STYLES: dict[str, Style] = {
    **{tag: {"text-decoration": "line-through"} for tag in ("del", "s", "strike")},
    "sup": {"vertical-align": "super"},
    "sub": {"vertical-align": "sub"},
}
_SHIFTS = {"super": RAISED, "sub": LOWERED}
_FORMULAS = {  # the brackets around each child
    "msup": [("", ""), RAISED],
    "msub": [("", ""), LOWERED],
    "msubsup": [("", ""), LOWERED, RAISED],
    "mfrac": [("(", ")"), ("/(", ")")],
}
# End tags may be left out. By start tag: the open elements that it ends, unless one of the second set is nearer.
_IMPLIED_ENDS: dict[str, tuple[set[str], set[str]]] = {
    **{tag: ({"p"}, {"table", "button", "template"}) for tag in _BLOCKS - {"title"}},
    **{tag: ({*_CELLS, "caption"}, {"table", "template"}) for tag in _CELLS},
    **{tag: ({*_CELLS, "tr", "caption", "colgroup", *_ROW_GROUPS}, {"table", "template"}) for tag in _ROW_GROUPS},
    **{tag: ({"dt", "dd"}, {"dl", "table", "template"}) for tag in ("dt", "dd")},
    "tr": ({*_CELLS, "tr", "caption", "colgroup"}, {"table", "template"}),
    "li": ({"li"}, {"ul", "ol", "menu", "table", "template"}),
    "option": ({"option"}, {"select", "datalist"}),
    "rt": ({"rt", "rp"}, {"ruby"}),
    "rp": ({"rt", "rp"}, {"ruby"}),
}
_FURTHEST_END = 100  # elements, so that a deep page takes linear time


def read_html(data: bytes) -> Iterator[Part]:
    text, styles = decode(data), _Styles()
    _feed(styles, text)
    _feed(page := _Page(Sheet("".join(styles.pieces))), text)
    return sections(page.finish())


def _feed(parser: HTMLParser, text: str) -> None:
    parser.feed(text)
    if not parser.rawdata.startswith("<"):  # a browser drops an unfinished tag too, and old Pythons are slow at it
        parser.close()


class _Styles(HTMLParser):
    """Gathers the page's CSS, which applies to the elements before it too."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._inside = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._inside = tag == "style" and (dict(attrs).get("media") or "all").lower() in ("all", "screen")

    def handle_endtag(self, tag: str) -> None:
        self._inside = False

    def handle_data(self, data: str) -> None:
        if self._inside:
            self.pieces.append(data)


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
    tag: str
    is_seen: bool = True
    in_heading: bool = False
    in_pre: bool = False
    closing: str = ""
    children: int = 0
    is_cell: bool = False


class _Page(HTMLParser):
    """Gathers what a reader sees. It keeps only the open elements, and does not recurse."""

    def __init__(self, sheet: Sheet) -> None:
        super().__init__()
        self._sheet, self._flows, self._tables = sheet, [_Flow()], list[_Table]()
        self._open, self._path, self._counts = [_Element("")], list[Marks](), Counter[str]()

    def finish(self) -> list[Block]:
        self._close_from(1)
        self._end_block()
        return self._flows[0].blocks

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._close_implied(tag)
        given, parent = {name: value or "" for name, value in reversed(attrs)}, self._open[-1]
        classes = (f".{name}" for name in given.get("class", "").split())
        self._path.append(frozenset([tag, f"#{given.get('id', '')}", *classes]))
        style = self._sheet.style_of(self._path, _default_style(tag, given), given.get("style", ""))
        # A page that is hidden as a whole is waiting for its script to show it.
        is_seen = parent.is_seen and tag not in _NOT_TEXT and (tag in ("html", "body") or not is_unseen(style))
        element = _Element(tag, is_seen, parent.in_heading or tag in _HEADINGS, parent.in_pre or tag == "pre")
        if is_seen:
            self._begin(element, given, style)
        self._open.append(element)
        self._counts[tag] += 1
        if tag in _VOID:
            self._close_from(len(self._open) - 1)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_starttag(tag, attrs)
        if tag not in _VOID:
            self.handle_endtag(tag)

    def handle_endtag(self, tag: str) -> None:
        tags = _HEADINGS if tag in _HEADINGS else {tag}
        if any(self._counts[each] for each in tags):
            # An end tag within a table closes nothing outside it.
            found = self._nearest(tags, set() if tag in ("table", "template") else {"table"})
            self._close_from(found[0] if found else len(self._open))
        elif tag in ("p", "br"):
            self.handle_startendtag(tag, [])

    def handle_data(self, data: str) -> None:
        if (element := self._open[-1]).is_seen:
            self._write(data if element.in_pre else data.replace("\n", " "))

    def _close_implied(self, tag: str) -> None:
        ended, bounds = _IMPLIED_ENDS.get(tag, (set(), set()))
        if any(self._counts[each] for each in ended) and (found := self._nearest(ended, bounds)):
            self._close_from(found[-1])

    def _nearest(self, tags: set[str], bounds: set[str]) -> list[int]:
        """Where such elements are open, from the innermost out to one of `bounds`."""
        found = []
        for at in range(len(self._open) - 1, max(0, len(self._open) - _FURTHEST_END), -1):
            if self._open[at].tag in tags:
                found.append(at)
            elif self._open[at].tag in bounds:
                break
        return found

    def _begin(self, element: _Element, given: dict[str, str], style: Style) -> None:
        tag, parent = element.tag, self._open[-1]
        if self._tables and tag in ("tr", *_ROW_GROUPS):
            self._end_row()
        if self._tables and tag in _ROW_GROUPS:
            self._tables[-1].grid = Grid()  # no cell spans two groups
        elif self._tables and tag in _CELLS:
            element.is_cell = True
            self._flows.append(_Flow(columns=_span(given.get("colspan")), rows=_span(given.get("rowspan"))))
        elif tag in _BLOCKS:
            self._end_block()
        elif tag in _LINES:
            self._write("\n")
        elif tag in _APART or style.get("display", "inline") != "inline":
            self._write(" ")
            element.closing = " "
        if tag == "table":
            self._flows[-1].has_table = True
            self._tables.append(_Table())
        brackets = _FORMULAS.get(parent.tag, [])[parent.children :]
        if shift := brackets[0] if brackets else _SHIFTS.get(style.get("vertical-align", "")):
            self._write(shift[0])
            element.closing = shift[1] + element.closing
        parent.children += 1

    def _close_from(self, at: int) -> None:
        while len(self._open) > at:
            if self._open[-1].is_seen:
                self._end(self._open[-1])
            self._counts[self._open.pop().tag] -= 1
            self._path.pop()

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
        if any(cell.has_table or any(title for _, title in cell.blocks) for cell in row):  # it only lays the page out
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


def _default_style(tag: str, given: dict[str, str]) -> Style:
    is_hidden = given.get("hidden", "until-found").lower() != "until-found" or (tag == "dialog" and "open" not in given)
    return _DEFAULT_STYLES.get(tag, {}) | ({"display": "none"} if is_hidden else {})


def _span(given: str | None) -> int:
    found = re.match(r"\s*(\d{1,5})", given or "")
    return int(found[1]) if found else 1
