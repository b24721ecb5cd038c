"""Reads plain text, Markdown and HTML."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser

from ripstop.knowledge.documents.parts import Part, decode, sections

_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")
_HEADING = re.compile(r" {0,3}#{1,6}[ \t](.*)")

_UNSEEN = {"script", "style", "template", "noscript", "svg"}
_HEADINGS = {"title", "h1", "h2", "h3", "h4", "h5", "h6"}
_LINES = {"br", "li", "tr", "dt", "dd", "option", "caption", "summary", "figcaption"}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "body", "details", "div", "dl", "fieldset", "figure", "footer"),
    *("form", "header", "hr", "main", "nav", "ol", "p", "pre", "section", "table", "ul", *_HEADINGS),
}


def read_text(data: bytes) -> Iterator[Part]:
    yield Part(decode(data))


def read_markdown(data: bytes) -> Iterator[Part]:
    return sections(_markdown_lines(decode(data)))


def read_html(data: bytes) -> Iterator[Part]:
    page = _Page()
    page.feed(decode(data))
    if not page.rawdata.startswith("<"):  # a browser drops an unfinished tag too, and old Pythons are slow at it
        page.close()
    page.end_block()
    return sections(page.blocks)


def _markdown_lines(text: str) -> Iterator[tuple[str, str]]:
    fence = ""  # within one, `#` begins a comment
    for line in text.split("\n"):
        if found := _FENCE.match(line):
            if not fence and "`" not in found[2]:
                fence = found[1]
            elif found[1].startswith(fence) and not found[2].strip():
                fence = ""
        heading = None if fence else _HEADING.match(line)
        yield f"{line.rstrip()}\n", heading[1].strip().removesuffix(" #").replace("##", "") if heading else ""


class _Page(HTMLParser):
    """Gathers what a reader sees. It builds no tree, so depth costs nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[tuple[str, str]] = []
        self._pieces: list[str] = []
        self._unseen, self._unseen_depth = "", 0
        self._in_heading = self._in_pre = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._unseen_depth or tag in _UNSEEN:
            self._unseen = self._unseen if self._unseen_depth else tag
            self._unseen_depth += tag == self._unseen
        elif tag in _BLOCKS:
            self.end_block()
            self._in_heading, self._in_pre = tag in _HEADINGS, tag == "pre"
        elif tag in _LINES:
            self._pieces.append("\n")
        elif tag in ("td", "th"):
            self._pieces.append(" | ")

    def handle_endtag(self, tag: str) -> None:
        if self._unseen_depth:
            self._unseen_depth -= tag == self._unseen
        elif tag in _BLOCKS:
            self.end_block()

    def handle_data(self, data: str) -> None:
        if not self._unseen_depth:
            self._pieces.append(data if self._in_pre else data.replace("\n", " "))

    def end_block(self) -> None:
        text = "".join(self._pieces)
        if not self._in_pre:
            lines = (" ".join(line.split()).removeprefix("|").strip() for line in text.split("\n"))
            text = "\n".join(filter(None, lines))
        if text.strip():
            self.blocks.append((f"{text}\n\n", text if self._in_heading else ""))
        self._pieces, self._in_heading, self._in_pre = [], False, False
