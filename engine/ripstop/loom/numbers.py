"""Numbers in a script, in its inputs and in its agents' answers, read without losing a digit."""

import re
from decimal import Decimal

from ripstop.kernel.values.digits import Digits

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*+|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_LONGEST = 100


def as_decimal(text: str) -> Decimal | None:
    return Decimal(text.strip()) if len(text) <= _LONGEST and _NUMBER.fullmatch(text.strip()) else None


def fraction(digits: str) -> Digits | str:
    """A float that prints as it was written. If a float would change the value, it stays text, like a Decimal."""
    number = Digits(digits)
    return digits if as_decimal(digits) is None or number.is_rounded else number
