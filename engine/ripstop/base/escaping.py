"""Escapes the characters that would mislead a reader, and the cells that a spreadsheet would run as formulas."""

import json
import re

_UNUSUAL = re.compile(r"[^ -~]")
# Python calls these printable, yet they draw nothing: joiners, fillers, variation selectors and the braille blank.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_SIGNS = "=+\\-@\uff1d\uff0b\uff0d\uff20"  # and their full-width forms
# Where the list separator is a semicolon, a spreadsheet also begins a cell at each semicolon and line break.
_INNER_FORMULA = re.compile(rf'(?<=[;\r\n])(?=[ \t"]*[{_SIGNS}])')
_FORMULA = re.compile(rf'[\t\r]|(?:[\s"]|\\[bfrt]|\\u[0-9a-f]{{4}})*[{_SIGNS}]')


def visible(text: str, keep: str = "") -> str:
    """`text` with control, bidirectional and hidden characters, except those in `keep`, as JSON escapes."""

    def show(found: re.Match[str]) -> str:
        character = found[0]
        if character in keep or (character.isprintable() and not _BLANK.match(character)):
            return character
        return json.dumps(character)[1:-1]

    return _UNUSUAL.sub(show, text)


def without_formulas(text: str) -> str:
    """A CSV cell's text, with an apostrophe wherever a spreadsheet would begin a formula."""
    return "'" * bool(_FORMULA.match(text)) + _INNER_FORMULA.sub("'", text)
