"""Parses HTML into a tree of elements. Parsers that follow the whole standard take quadratic time on a deep page."""

from collections import Counter
from html.parser import HTMLParser
from xml.etree.ElementTree import Element, TreeBuilder

HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
BLOCKS = {
    *("address", "article", "aside", "blockquote", "center", "details", "dialog", "div", "dl", "fieldset", "figure"),
    *("footer", "form", "header", "hgroup", "hr", "main", "menu", "nav", "ol", "p", "pre", "section", "table", "ul"),
    *HEADINGS,
}
CELLS, ROW_GROUPS = {"td", "th"}, {"thead", "tbody", "tfoot"}

_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "track", "wbr"}
_OF_THE_HEAD = {"base", "link", "meta", "noscript", "script", "style", "template", "title"}
# End tags may be left out. By start tag: the open elements that it ends, unless one of the second set is nearer.
_IMPLIED_ENDS: dict[str, tuple[set[str], set[str]]] = {
    **{tag: ({"p"}, {"table", "button", "template"}) for tag in BLOCKS},
    **{tag: ({*CELLS, "caption"}, {"table", "template"}) for tag in CELLS},
    **{tag: ({*CELLS, "tr", "caption", "colgroup", *ROW_GROUPS}, {"table", "template"}) for tag in ROW_GROUPS},
    **{tag: ({"dt", "dd"}, {"dl", "table", "template"}) for tag in ("dt", "dd")},
    "tr": ({*CELLS, "tr", "caption", "colgroup"}, {"table", "template"}),
    "li": ({"li"}, {"ul", "ol", "menu", "table", "template"}),
    "option": ({"option"}, {"select", "datalist"}),
    "rt": ({"rt", "rp"}, {"ruby"}),
    "rp": ({"rt", "rp"}, {"ruby"}),
}
_FURTHEST_END = 100  # elements, so that a deep page takes linear time


def parse(text: str) -> Element:
    """The `html` element. It has a `head` and a `body` even if their tags were left out, since selectors name them."""
    parser = _Parser()
    parser.feed(text)
    if not parser.rawdata.startswith("<"):  # a browser drops an unfinished tag too, and old Pythons are slow at it
        parser.close()
    return parser.finish()


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self._tree, self._open, self._counts = TreeBuilder(), list[Element](), Counter[str]()
        self._start("html", {})
        self._start("head", {})

    def finish(self) -> Element:
        self._close_from(0)
        return self._tree.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in reversed(attrs)}
        if tag not in ("html", "head", *_OF_THE_HEAD):
            self._leave_head()
        if tag in ("html", "head", "body"):
            for element in self._open[:2]:
                if element.tag == tag:
                    element.attrib = given | element.attrib
            return
        ended, bounds = _IMPLIED_ENDS.get(tag, (set(), set()))
        if found := self._nearest(ended, bounds):
            self._close_from(found[-1])
        if tag == "tr" and self._open[-1].tag == "table":
            self._start("tbody", {})
        self._start(tag, given)
        if tag in _VOID:
            self._close_from(len(self._open) - 1)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_starttag(tag, attrs)
        if tag not in _VOID:
            self.handle_endtag(tag)

    def handle_endtag(self, tag: str) -> None:
        # An end tag within a table closes nothing outside it.
        bounds = set() if tag in ("table", "template") else {"table"}
        if found := self._nearest(HEADINGS if tag in HEADINGS else {tag}, bounds):
            self._close_from(found[0])
        elif tag in ("p", "br") and not self._counts[tag]:
            self.handle_startendtag(tag, [])

    def handle_data(self, data: str) -> None:
        if data.strip():
            self._leave_head()
        self._tree.data(data)

    def _leave_head(self) -> None:
        if self._open[-1].tag == "head":
            self._close_from(1)
            self._start("body", {})

    def _nearest(self, tags: set[str], bounds: set[str]) -> list[int]:
        """Where such elements are open within the head or the body, from the innermost out to one of `bounds`."""
        found = []
        if any(self._counts[tag] for tag in tags):
            for at in range(len(self._open) - 1, max(1, len(self._open) - _FURTHEST_END), -1):
                if self._open[at].tag in tags:
                    found.append(at)
                elif self._open[at].tag in bounds:
                    break
        return found

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._open.append(self._tree.start(tag, attributes))
        self._counts[tag] += 1

    def _close_from(self, at: int) -> None:
        while len(self._open) > at:
            self._tree.end(tag := self._open.pop().tag)
            self._counts[tag] -= 1
