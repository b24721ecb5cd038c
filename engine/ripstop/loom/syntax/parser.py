"""Runs the LALR table over the tokens, choosing what each word is from what may come next, and goes on after errors."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ripstop.loom.problems import Problem
from ripstop.loom.syntax import clauses, error_messages, table, unsupported
from ripstop.loom.syntax.builder import Builder
from ripstop.loom.syntax.lexer import MAX_PROBLEMS, Source, Token, TooMuch, tokenize
from ripstop.loom.syntax.tree import TopLevel, contents
from ripstop.loom.syntax.values import Name, Node

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 100  # of the tree, so that code which recurses over it has stack to spare

# How the clauses of rungs and decisions begin. A comma before one ends a list instead of continuing it.
_CLAUSE_STARTS = {
    *("mode :", "climb when", "slip when", "slip to", "escalate when", "sample NUMBER", "sample :", "trust {"),
    *("proposed by", "group cases", "dangerous mistake", "keep records", "when the"),
    *("ask :", "ceiling :", "proposes :", "choices :", "remember :", "task :", "ladder :"),
}


@dataclass(frozen=True)
class Parsed:
    """What could be read of one file. Whatever a syntax error broke is left out."""

    declarations: tuple[TopLevel, ...]
    problems: tuple[Problem, ...]


@lru_cache(maxsize=128)
def parse(text: str, file: str = "main.loom") -> Parsed:
    if len(text) > MAX_CHARACTERS:
        message = f"The file has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}."
        return Parsed((), (Problem(file, 1, 1, "error", "limit", message),))
    source = Source(file)
    try:
        found = _Parser(tokenize(tidy(text), source), source).run()
    except TooMuch:
        found = ()
    declarations = tuple(node for node in found if _is_shallow(node, source))
    return Parsed(declarations, tuple(sorted(set(source.problems))))


@dataclass(frozen=True)
class Outlook:
    """The parser's view before a token, which is what an editor completes from.

    `trail` has the words and marks of what is begun and not finished, outermost first, without finished parts.
    `expected` has the keywords and marks that may come next, and NAME, STRING or NUMBER.
    """

    trail: tuple[str, ...]
    expected: frozenset[str]


def outlook(tokens: list[Token], index: int) -> Outlook:
    """Raises TooMuch."""
    parser = _Parser(tokens, tokens[0].source)
    parser.run(until=index)
    trail = tuple(value.text for value in parser.values if isinstance(value, Token | Name))
    return Outlook(trail, frozenset(parser.expected() - clauses.not_taken(trail)))


def tidy(text: str) -> str:
    """The text without a byte order mark, and with one kind of line break."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _is_shallow(root: Node, source: Source) -> bool:
    level = [root]
    for _ in range(MAX_DEPTH):
        if not (level := [child for node in level for child in contents(node)]):
            return True
    source.report(level[0], f"This is nested more than {MAX_DEPTH} deep. Split it up.", "limit")
    return False


class _Spliced(list[Any]):
    """The items of a repetition, which become parts of the rule around it."""


class _Parser:
    def __init__(self, tokens: list[Token], source: Source) -> None:
        grammar = table.load()
        self.terminals, self.rules, self.states = grammar["terminals"], grammar["rules"], grammar["states"]
        self.builder = Builder()
        self.stack = [0]
        self.values: list[Any] = [None]  # what each state on the stack was reached with
        self.tokens, self.source, self.index = tokens, source, 0

    def run(self, until: int | None = None) -> tuple[TopLevel, ...]:
        while until is None or self.index < until:
            token = self.tokens[self.index]
            if len(self.source.problems) >= MAX_PROBLEMS:
                self.source.report(token, f"Stopped reading after {MAX_PROBLEMS} problems.", "limit")
                raise TooMuch
            if token.type == "COMMENT":
                self.source.report(token, error_messages.COMMENT)
                self.index += 1
                continue
            if token.type == "CURLY":
                self.source.report(token, error_messages.CURLY)
                token.type = "STRING"
            terminal = self._terminal()
            if terminal is None:
                self._recover()
            elif terminal in unsupported.CONSTRUCTS:
                self._refuse(terminal)
            elif terminal == "$END":
                self._feed(terminal, token)
                return tuple(self.values[-1])
            else:
                self._feed(terminal, token)
                self.index += 1
        return ()

    def expected(self) -> set[str]:
        words = {word for word, terminal in self.terminals.items() if self._takes(terminal)}
        return words | {kind for kind in ("NAME", "STRING", "NUMBER", "SINGLE_QUOTED") if self._takes(kind)}

    def _feed(self, terminal: str, value: Any) -> None:
        """Finishes the rules that end before this terminal, and takes it."""
        stack, values = self.stack, self.values
        while (action := self.states[stack[-1]][terminal]) < 0:
            name, length, method, passes_one = self.rules[~action]
            start = len(stack) - length
            taken = values[start:]
            del stack[start:], values[start:]
            # A list grows in place, or a long one would be copied for each item.
            parts = taken.pop(0) if taken and type(taken[0]) is _Spliced else _Spliced()
            for part in taken:
                parts.extend(part if type(part) is _Spliced else (part,))
            if method is None:
                values.append(parts)
            else:
                values.append(parts[0] if passes_one and len(parts) == 1 else getattr(self.builder, method)([*parts]))
            if name == "start":
                return
            stack.append(self.states[stack[-1]][name])
        stack.append(action)
        values.append(value)

    def _takes(self, terminal: str) -> bool:
        """Whether the terminal can come next. An LALR table alone says yes too often, so its reductions are tried."""
        stack = self.stack
        height, state = len(stack), stack[-1]
        while (action := self.states[state].get(terminal)) is not None:
            if action >= 0:
                return True
            name, length, _, _ = self.rules[~action]
            if name == "start":
                return True
            if not length:  # the only case in which more than the top differs from the real stack
                stack = [*stack[: height - 1], state]
            height += 1 - length
            state = self.states[stack[height - 2]][name]
        return False

    def _terminal(self) -> str | None:
        """What the present token is in this place, or None if it cannot stand here."""
        token = self.tokens[self.index]
        if token.type == "NAME":
            return self._word(token)
        if token.type == "," and self._clause_follows() and self._takes("CLAUSE_COMMA"):
            return "CLAUSE_COMMA"
        terminal = "$END" if token.type == "END" else self.terminals.get(token.type, token.type)
        if self._takes(terminal):
            return terminal
        return "CLAUSE_COMMA" if token.type == "," and self._takes("CLAUSE_COMMA") else None

    def _word(self, token: Token) -> str | None:
        keyword = self.terminals.get(token.text)
        if keyword is None and token.text not in unsupported.WORDS:
            return "NAME" if self._takes("NAME") else None
        if (
            self.index
            and self.tokens[self.index - 1].text == "return"
            and not token.starts_line
            and self._takes("NAME")
        ):
            return "NAME"
        if keyword and self._takes(keyword):
            return keyword
        for terminal, words in unsupported.CONSTRUCTS.items():
            if token.text in words and self._takes(terminal):
                return terminal
        return "NAME" if self._takes("NAME") else None

    def _clause_follows(self) -> bool:
        ahead = ["NUMBER" if t.type == "NUMBER" else t.text for t in self.tokens[self.index + 1 : self.index + 4]]
        is_typed_name = ahead[2:] in (["number"], ["text"], ["flag"])
        return ahead[0] == "}" or (" ".join(ahead[:2]) in _CLAUSE_STARTS and not is_typed_name)

    def _refuse(self, terminal: str) -> None:
        start = self.index
        skipped = unsupported.Skipped()
        self._feed(terminal, skipped)  # first, so that the parser can tell what begins the next thing
        self.index += 1
        self._skip(self.tokens[start].depth, in_construct=True)
        skipped.node = unsupported.refuse(self.tokens[start : self.index])

    def _recover(self) -> None:
        """Reports the present token, drops what was begun, and moves to where the next thing begins."""
        token = self.tokens[self.index]
        before = self.tokens[max(self.index - 1, 0) : self.index]
        keywords = {word for word in self.terminals if word[0].isalpha()}
        self.source.report(token, error_messages.explain(before, token, self.expected(), keywords))
        while not self._takes("BROKEN"):
            self.stack.pop()
            self.values.pop()
        self.source.recovering = True
        self._feed("BROKEN", None)
        self.source.recovering = False
        self._skip(sum(isinstance(value, Token) and value.text == "{" for value in self.values))

    def _skip(self, depth: int, in_construct: bool = False) -> None:
        """Moves to the end of the block at this depth, or to the start of the next thing in it."""
        brackets = 0
        while (token := self.tokens[self.index]).type != "END":
            if token.depth == depth:
                if token.type == "}" and depth:
                    return
                after_value = self.index > 0 and self.tokens[self.index - 1].text[-1] in '}]"'
                if brackets <= 0 and (token.starts_line or after_value) and self._begins_something():
                    return
                if in_construct:
                    brackets += (token.type in ("(", "[")) - (token.type in (")", "]"))
            self.index += 1

    def _begins_something(self) -> bool:
        token, following = self.tokens[self.index : self.index + 2]
        if token.type != "NAME":
            return False
        terminal = self._word(token)
        if terminal in unsupported.CONSTRUCTS and not token.starts_line:
            return self.tokens[self.index - 1].text == "}"  # or else it is a word of the construct being skipped
        if terminal == "NAME":
            return following.type in (":", "{")
        return terminal is not None
