"""Numbers in a script, in its inputs and in its agents' answers, read without losing a digit."""

import re
from decimal import Decimal

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*+|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_LONGEST = 100


def as_decimal(text: str) -> Decimal | None:
    return Decimal(text.strip()) if len(text) <= _LONGEST and _NUMBER.fullmatch(text.strip()) else None


def fraction(digits: str) -> float | str:
    """A float, unless that would change the value. Then it stays text, which is how a Decimal travels too."""
    number = float(digits)
    return number if Decimal(repr(number)) == as_decimal(digits) else digits
