"""The words before a number, which tell a phone from an order and an address from a version."""

import re

REACH = 64  # characters
_WORD = re.compile(r"[A-Z]?[a-zà-ÿ]+|[A-Z]+(?![a-z])|\d+")  # also splits snake_case and camelCase
_OTHER_THING = re.compile(
    r"\b(ids?|uuid|order|invoice|inv|tracking|trace|span|ref|reference|txn|transaction|ticket|case|sku|part|serial"
    r"|isbn|ean|imei|seq|sequence|offset|nonce|hash|checksum|crc|ts|time|timestamp|created|updated|amount|total"
    r"|balance|price|cents|size|bytes|count|duration|version|build|pid|zip|code|licen[cs]e)"
    r"( (number|no|nr|num|at))?( (is|was|of))?$"
)

# A number is not a value if it is part of a longer token, such as a UUID, a decimal or ORD-123.
STARTS = r"(?<![0-9A-Za-z_])(?<![0-9A-Za-z]-)(?<![0-9]\.)"
ENDS = r"(?![0-9A-Za-z_]|[-.][0-9])"


def words_before(text: str, start: int) -> str:
    """The words within reach of `start`, in lower case, with one space between them."""
    return " ".join(_WORD.findall(text, max(0, start - REACH), start)).lower()


def names_other_thing(words: str) -> bool:
    """Whether the words end in a label such as `order_id` or "the total is"."""
    return _OTHER_THING.search(words) is not None


def digits_of(text: str) -> str:
    return "".join(filter(str.isdigit, text))
