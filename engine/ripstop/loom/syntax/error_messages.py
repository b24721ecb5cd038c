"""Words for a syntax error. They never quote text or an unknown word from the script, which might be a secret."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

from ripstop.loom.syntax.lexer import Token

COMMENT = "A comment starts with `//` and ends with its line."
CURLY = 'These quotes are curly. Use straight ones: ".'
_ONE_COMPARISON = "A condition is one comparison. Put one `alt` inside another to test two things."
_KINDS = {"NAME": "a name", "STRING": "quoted text", "NUMBER": "a number", "END": "the end of the file"}
# A long list of expected tokens is replaced by a summary. The key is a token that only that list has.
_SUMMARIES = {
    "delegate": "a statement, such as `delegate`, `run` or `alt`",
    "workflow": "a declaration, such as `agent`, `tool` or `workflow`",
    "output_schema": "an option, written `name: value`",
    "choices": "a clause of the decision, such as `choices:` or `ask:`",
    "climb": "`mode`, `climb`, `slip`, `sample` or `escalate`",
    "SINGLE_QUOTED": "a value",
}
_FOREIGN = {"if": "alt", "while": "loop until", "foreach": "for each", "print": "note", "let": "set", "elif": "else"}


def explain(before: Sequence[Token], token: Token, expected: Collection[str], keywords: Collection[str]) -> str:
    """`before` are the last few tokens. `expected` holds keywords, marks and the kinds of other tokens."""
    if slip := _known_slip(before, token, expected):
        return slip
    if token.type == "NAME" and (meant := _meant(token.text, expected, keywords)):
        return f"`{token.text}` is not a keyword here. Did you mean `{meant}`?"
    if token.type in _KINDS and token.text not in keywords:
        found = _KINDS[token.type]
    elif token.text.isascii() and token.text.isprintable():
        found = f"`{token.text}`"
    else:
        found = f"the character U+{ord(token.text[0]):04X}"
    return f"Expected {_in_words(expected)}, but found {found}."


def _known_slip(before: Sequence[Token], token: Token, expected: Collection[str]) -> str | None:
    previous = before[-1].text if before else ""
    in_condition = ")" in expected and "and" not in expected and "," not in expected
    if token.type == "UNCLOSED":
        return 'This text has no closing quote. Add ", and write \\" for a quote inside it.'
    if token.type == "SINGLE_QUOTED" or token.text in ("'", "`", "\u2018", "\u2019"):
        return 'Text goes in straight double quotes: ".'
    if token.text in ("&&", "||", "!") and not in_condition and ("and" in expected or "not" in expected):
        return f"Write `{ {'&&': 'and', '||': 'or', '!': 'not'}[token.text] }` for `{token.text}`."
    if token.text in ("&&", "||", "and", "or") and in_condition:
        return _ONE_COMPARISON
    if previous == "not" and "is" in expected:
        return "A condition has no `not`. Compare with `!=`, or use `else`."
    if token.text == "=" and "==" in expected:
        return "Write `==` to compare."
    if token.text == "=" and ":" in expected:
        return "Write `:` between a name and its value here, not `=`."
    if token.text == ":" and "=" in expected:
        return "Write `=` between a name and its value here, not `:`."
    if token.text in ("=>", "\u2192") and "->" in expected:
        return "The arrow is written `->`."
    if previous == "else" and token.text in ("alt", "if"):
        return f"There is no `else {token.text}`. Write `else {{ alt (...) {{ ... }} }}`."
    if previous in ("alt", "until") and "(" in expected:
        return "A condition goes in parentheses."
    if (previous, token.text) in (("enum", "["), ("list", "<")):
        return "A schema stands only after `output_schema:` or `expecting`. Check the spelling of that word."
    if token.type == "STRAY" and token.text.isalpha():
        return "A name has only ASCII letters, digits and `_`. Other text goes in double quotes."
    if token.text == "}" and token.depth == 0:
        return "This `}` closes nothing."
    if token.text in ("-", "/", ".", ":") and "output_schema" in expected and not token.starts_line:
        return "A value with punctuation in it goes in double quotes."
    return None


def _meant(word: str, expected: Collection[str], keywords: Collection[str]) -> str | None:
    if word in _FOREIGN and _FOREIGN[word].split()[0] in expected:
        return _FOREIGN[word]
    if len(word) > 20:
        return None
    close = get_close_matches(word.lower(), sorted(set(expected) & set(keywords)), n=1, cutoff=0.72)
    return close[0] if close else None


def _in_words(expected: Collection[str]) -> str:
    for member, summary in _SUMMARIES.items():
        if member in expected:
            return summary
    *others, last = sorted(_KINDS.get(each, f"`{each}`") for each in expected)
    return f"{', '.join(others)} or {last}" if others else last
