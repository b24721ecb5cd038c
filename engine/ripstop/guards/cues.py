"""The words before a number, which tell a phone from an order and an address from a version."""

import re

REACH = 64  # characters
_WORD = re.compile(r"[A-Z]?[a-zà-ÿ]+|[A-Z]+(?![a-z])|\d+")  # also splits snake_case and camelCase
_OTHER_THING = re.compile(
    r"\b(ids?|uuid|orders?|invoices?|inv|tracking|trace|span|ref|reference|txn|transactions?|tickets?|case|sku"
    r"|part|serial|isbn|ean|imei|seq|sequence|offset|nonce|hash|checksum|crc|ts|time|timestamp|created|updated"
    r"|amount|total|balance|price|cents|size|bytes|count|duration|version|build|pid|zip|code|licen[cs]e)"
    r"( (number|no|nr|num|at))?( (is|was|of))?$"
)
_CLAUSE_ENDED = re.compile(r"([?!,;\n]|(?<![Nn][or])(?<![Rr]ef)\.)\W*\Z")

# A number is not a value if it is part of a longer token, such as a UUID, a decimal or ORD-123.
STARTS = r"(?<![0-9A-Za-z_])(?<![0-9A-Za-z]-)(?<![0-9]\.)"
ENDS = r"(?![0-9A-Za-z_]|[-.][0-9]|-[0-9A-Fa-f]{4}[-0-9A-Fa-f])"


def words_before(text: str, start: int) -> str:
    """The words within reach of `start`, in lower case, with one space between them."""
    return " ".join(_WORD.findall(text, max(0, start - REACH), start)).lower()


def names_other_thing(text: str, start: int) -> bool:
    """Whether a label such as `order_id` or "the total is" stands before `start`, in the same clause."""
    if _CLAUSE_ENDED.search(text, max(0, start - 8), start):
        return False
    return _OTHER_THING.search(words_before(text, start)) is not None


def digits_of(text: str) -> str:
    return "".join(filter(str.isdigit, text))
