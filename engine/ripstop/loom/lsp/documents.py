"""A file's text, and its positions as the editor counts them and as the parser does."""

import re
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

from lsprotocol import types
from pygls.workspace import PositionCodec

from ripstop.loom.problems import Place
from ripstop.loom.syntax.lexer import Source, Token, TooMuch, tokenize
from ripstop.loom.syntax.parser import MAX_CHARACTERS, parse, tidy
from ripstop.loom.syntax.tree import TopLevel

Point = tuple[int, int]  # a line and a column, which count characters from 1

_MARKED = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\w.\'$-]+|.?')


def point_of(place: Place) -> Point:
    return place.line, place.column


def end_of(token: Token) -> Point:
    *earlier, last = token.text.split("\n")
    return token.line + len(earlier), len(last) + (1 if earlier else token.column)


class Document:
    """`file` is its name in a script. Lines are split here, as pygls also breaks them at form feeds and U+2028."""

    def __init__(self, uri: str, file: str, text: str, codec: PositionCodec) -> None:
        self.uri, self.file, self.text = uri, file, tidy(text)
        self.lines = self.text.split("\n")
        self._units = codec.client_num_units
        self._mark = self._units("\ufeff") if text.startswith("\ufeff") else 0

    @cached_property
    def tokens(self) -> list[Token]:
        try:
            return tokenize(self.text, Source(self.file)) if len(self.text) <= MAX_CHARACTERS else []
        except TooMuch:
            return []

    @cached_property
    def declarations(self) -> tuple[TopLevel, ...]:
        return parse(self.text, self.file).declarations

    def point(self, position: types.Position) -> Point:
        row = min(position.line, len(self.lines) - 1)
        ends = list(accumulate(map(self._units, self.lines[row])))
        return row + 1, bisect_right(ends, position.character - (0 if row else self._mark)) + 1

    def offset(self, point: Point) -> int:
        return sum(len(line) + 1 for line in self.lines[: point[0] - 1]) + point[1] - 1

    def span(self, start: Point, end: Point) -> types.Range:
        return types.Range(self._position(start), self._position(end))

    def word_span(self, place: Place) -> types.Range:
        """Of the word, quoted text or mark that begins at a place."""
        marked = _MARKED.match(self._line(place.line), place.column - 1)
        return self.span(point_of(place), (place.line, place.column + (len(marked[0]) if marked else 0)))

    def end(self, declaration: Place) -> Point:
        """Just past its last token."""
        following = bisect_right(self.declarations, point_of(declaration), key=point_of)
        bound = self.declarations[following] if following < len(self.declarations) else self.tokens[-1]
        return end_of(self.tokens[bisect_right(self.tokens, (bound.line, bound.column - 1), key=point_of) - 1])

    def _line(self, number: int) -> str:
        return self.lines[number - 1] if number <= len(self.lines) else ""

    def _position(self, point: Point) -> types.Position:
        before = self._line(point[0])[: point[1] - 1]
        units = len(before) if before.isascii() else self._units(before)
        return types.Position(point[0] - 1, units + (self._mark if point[0] == 1 else 0))
