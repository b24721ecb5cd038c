"""Turns values, errors and what people type into the forms that are compared."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

_LONGEST_WORD = 100  # a longer one is compared by its start, since an index row has a limit
_LONGEST_MESSAGE = 300
_LONGEST_PATH = 100  # it is repeated before each value
# Accents, and the invisible marks that come with pasted text.
_IGNORED = re.compile("[\u0300-\u036f\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_PLAIN_LETTERS = {"\N{LATIN SMALL LETTER DOTLESS I}": "i", "ø": "o", "ł": "l", "đ": "d"}  # these do not decompose
_HUMP = re.compile("(?<=[a-z])(?=[A-Z])")
# The T of a time, and the zeros that end an amount.
_NOTATION = re.compile(r"(?<![\d.])(?:(\d{4}-\d\d-\d\d)t(?=\d)|(\d++)(?:\.00?|(\.\d)0)(?!\.?\d))")
_AFTER_A_COLON = re.compile(r"\A(\S+:)\s+")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese: each character is a word
_LETTER, _EITHER = rf"[^\W\d_{_UNSPACED}]", rf"[^\W_{_UNSPACED}]"
# ORD4711 is two words, and a hash is one.
_WORD = re.compile(rf"{_LETTER}++(?=\d++(?!{_EITHER}))|\d++(?={_LETTER}++(?!{_EITHER}))|{_EITHER}++|[{_UNSPACED}]")
_BASE64 = re.compile(r"(?<![A-Za-z0-9+/_-])[A-Za-z0-9+/_-]{1000,}")
_STATUS_CODE = r"(?i:\b(http|status|code|error)\W{1,3}[45]\d\d\b)"
_FIELD_NAME = r"""(?<!\w)(?:'[a-z_]+'|"[a-z_]+")"""
_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*")"""
_TOKEN = r"[\w@+-]+(?:[.,:/][\w@+-]+)*"
_PART_OF_A_MESSAGE = re.compile(f"(?P<kept>{_STATUS_CODE}|{_FIELD_NAME})|(?P<quoted>{_QUOTED})|{_TOKEN}")
_VARIES = re.compile(r"[\d@]")
_GAPS = re.compile(r"…(?:[, ]+…)+")


def fold(text: str) -> str:
    """Without case or accents. The databases' own rules for these depend on a locale, or know only ASCII."""
    if text.isascii():
        return text.lower()
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()))
    for letter, plain in _PLAIN_LETTERS.items():
        bare = bare.replace(letter, plain)
    return unicodedata.normalize("NFC", bare)


def phrases(texts: Iterable[str]) -> list[str]:
    """Each different stretch between spaces, as its words: `Refund:A-17` gives `refund a 17`."""
    whole = " ".join(_BASE64.sub(" ", text) if len(text) >= 1000 else text for text in texts)
    found = (
        part[:_LONGEST_WORD]
        if part.isascii() and (part.isalpha() or part.isdigit())
        else " ".join([word[:_LONGEST_WORD] for word in _WORD.findall(_NOTATION.sub(_without_notation, part))])
        for part in dict.fromkeys(fold(whole).split())
    )
    return [phrase for phrase in dict.fromkeys(found) if phrase]


def _without_notation(found: re.Match[str]) -> str:
    return f"{''.join(found.groups(''))} "


def rarest_first(sought: list[str]) -> list[str]:
    """A guess: the longest phrase with a digit is likely to be the one that tells runs apart."""
    return sorted(sought, key=lambda phrase: (any(map(str.isdigit, phrase)), len(phrase)), reverse=True)


def spaced(phrases: Iterable[str]) -> str:
    """With a space at each end, so that a whole word is found as a part of the text."""
    return f" {' '.join(phrases)} "


def has_all(texts: list[str], sought: list[str]) -> bool:
    """Whether each of the phrases `sought` is among the texts' words."""
    whole = fold(" ".join(texts))
    if not all(word in whole for phrase in sought for word in phrase.split()):  # the usual case, and far quicker
        return False
    words = spaced(phrases(texts))
    return all(f" {phrase} " in words for phrase in sought)


def texts_in(value: Any) -> list[str]:
    """The leaves of a JSON value, each after its fields' names as a list's row shows it: `order.id=17`."""
    texts: list[str] = []
    left = [("", value)]
    for path, each in left:
        if (kind := type(each)) is dict and each:
            if len(path) > _LONGEST_PATH:
                texts.append(path)
                path = ""
            left += [(f"{path}.{name}", item) for name, item in each.items()]
            texts += [_HUMP.sub(" ", name) for name in each if not name.islower()]  # so `order` finds orderId
        elif kind is list:
            texts.append(path)
            left += [("", item) for item in each]
        else:
            texts.append(f"{path}={'null' if each is None else each}")
    return texts


def first_line(error: str) -> str:
    """A message that begins with a line break still follows its type."""
    return _AFTER_A_COLON.sub(r"\1 ", error.strip()).partition("\n")[0]


def pattern_of(error: str) -> str:
    """An error's first line without what differs from run to run: numbers, ids, addresses and quoted values."""

    def general(part: re.Match[str]) -> str:
        return "…" if part["quoted"] or (not part["kept"] and _VARIES.search(part[0])) else part[0]

    line = first_line(error)[: 10 * _LONGEST_MESSAGE]
    return _GAPS.sub("…", _PART_OF_A_MESSAGE.sub(general, line))[:_LONGEST_MESSAGE]
