"""Cuts text into tokens and pairs up the braces. Whether a word is a keyword is for the parser to say."""

import re
from dataclasses import dataclass, field
from typing import TypedDict

from ripstop.loom.problems import Place, Problem

MAX_NESTING = 64
MAX_PROBLEMS = 100
MAX_DIGITS = 18

DECLARATIONS = {
    *("import", "prompts", "substitution", "budget", "audit", "rate_limits", "agent", "tool", "mcp", "routing"),
    *("knowledge", "provider", "persona", "schedule", "approval", "workflow", "measure", "ladder", "decision"),
}
_UNIT = r"(?i:ms|[kmg]b?|[shd]|(?:second|minute|hour|day)s?)(?![\w.]|-[A-Za-z]|[ ]*+[:=](?!=))|%"
_TOKEN = re.compile(
    rf"""(?:[\s;\ufeff]++|//.*+)*+(?:
      (?P<NAME>[A-Za-z_](?:[A-Za-z0-9_]++|[-'](?=[A-Za-z])|\.(?=[A-Za-z0-9_]))*+)
    | (?P<STRING>"(?:[^"\\]++|\\[\s\S])*+")
    | (?P<NUMBER>[0-9]++(?:\.[0-9]++)?(?:[ ]*+(?:{_UNIT}))?)
    | (?P<COMMENT>\#.*+|/\*[\s\S]*?(?:\*/|\Z))
    | (?P<MARK>->|[=!<>]=|=(?!>)|[-+*/.,:<>(){{}}\[\]])
    | (?P<SINGLE_QUOTED>'[^'\n{{}}]*+')
    | (?P<CURLY>[\u201c\u201d\u201e][^\u201c\u201d"\n]*+[\u201c\u201d"]?)
    | (?P<UNCLOSED>".*+)
    | (?P<STRAY>&&|\|\||=>|.)
    | (?P<END>\Z))""",
    re.VERBOSE,
)
_AFTER_TEXT = re.compile(r"[\s)\]},;:+]|->|//|to\b|\Z")


class Position(TypedDict):
    file: str
    line: int
    column: int


def at(place: Place) -> Position:
    return {"file": place.file, "line": place.line, "column": place.column}


@dataclass
class Source:
    """A file being parsed, and the problems found so far."""

    file: str
    problems: list[Problem] = field(default_factory=list)
    recovering: bool = False

    def report(self, place: Place, message: str, code: str = "syntax") -> None:
        # While the parser recovers from an error, the missing rest of that statement is not reported too.
        if not self.recovering and (len(self.problems) < MAX_PROBLEMS or code == "limit"):
            self.problems.append(Problem.at(place, code, message))


@dataclass(slots=True, eq=False, repr=False)
class Token:
    """`type` is a group of the pattern above, or the mark itself."""

    type: str
    text: str
    source: Source
    line: int
    column: int
    starts_line: bool = False
    indent: int = 0
    depth: int = 0  # braces around it; a closing brace is inside its own pair

    @property
    def file(self) -> str:
        return self.source.file


class TooMuch(Exception):
    """A limit was passed and reported, and the rest of the file is not read."""


def tokenize(text: str, source: Source) -> list[Token]:
    """The tokens, with every opening brace closed, and END last."""
    tokens: list[Token] = []
    offset = seen = line_start = indent = unclosed = 0
    line = 1
    while True:
        match = _TOKEN.match(text, offset)
        assert match and match.lastgroup
        kind = match.lastgroup
        start, end = match.span(kind)
        if breaks := text.count("\n", seen, start):
            line, line_start = line + breaks, text.rfind("\n", seen, start) + 1
        starts_line = not tokens or text.find("\n", offset, start) >= 0
        word, column = match[kind], start - line_start + 1
        if kind == "STRING" and "\n" in word and not _AFTER_TEXT.match(text, end):
            # Its closing quote really opens the next text, so its own is missing.
            kind, word = "UNCLOSED", word.partition("\n")[0]
        if starts_line:
            indent = column
        tokens.append(Token(word if kind == "MARK" else kind, word, source, line, column, starts_line, indent))
        seen, offset = start, start + len(word)
        if kind == "END":
            return _pair_braces(tokens, quietly=unclosed > 0)
        if kind == "UNCLOSED" and (unclosed := unclosed + 1) > MAX_PROBLEMS:
            source.report(next(token for token in tokens if token.type == kind), "This text has no closing quote.")
            raise TooMuch


def _pair_braces(tokens: list[Token], quietly: bool) -> list[Token]:
    """Sets each token's depth. Missing braces are added before the next declaration, so that it still parses."""
    missing = sum((token.type == "{") - (token.type == "}") for token in tokens)
    paired: list[Token] = []
    opened: list[Token] = []
    suspect = None
    for index, token in enumerate(tokens):
        if opened and (token.type == "END" or (missing > 0 and _starts_declaration(tokens, index, opened[0]))):
            if not quietly:  # text with no closing quote has swallowed the brace
                token.source.report(suspect or opened[-1], "This `{` is never closed. Add its `}`.")
            paired += [
                Token("}", "}", token.source, token.line, token.column, depth=depth)
                for depth in range(len(opened), 0, -1)
            ]
            missing -= len(opened)
            opened, suspect = [], None
        token.depth = len(opened)
        paired.append(token)
        if token.type == "{":
            opened.append(token)
            if len(opened) > MAX_NESTING:
                token.source.report(token, f"Blocks nest more than {MAX_NESTING} deep here.", "limit")
                raise TooMuch
        elif token.type == "}" and opened:
            opener = opened.pop()
            if not opened:
                suspect = None
            elif token.starts_line and token.column < opener.indent:
                suspect = suspect or opener
    return paired


def _starts_declaration(tokens: list[Token], index: int, outermost: Token) -> bool:
    token = tokens[index]
    return (
        token.starts_line
        and token.column <= outermost.indent
        and token.text in DECLARATIONS
        and tokens[index + 1].type != ":"
    )
