"""Numbers, sizes, and yes or no."""

import re
from decimal import Decimal, InvalidOperation

from ripstop.errors import InvalidValue

_MOST_DIGITS = 100  # on each side of the point: 1e999999 is short to type, and a megabyte to print
_PLAIN = re.compile(r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_THOUSANDS_OR_FRACTION = re.compile(r"([1-9][0-9]{0,2}(?=\.)|[1-9][0-9]*(?=,))[.,]([0-9]{3})")
_DECIMAL_COMMA = re.compile(r"[0-9]+,[0-9]+")
# Groups have three digits, or in India two before the last three.
_GROUPED = re.compile(
    r"(?P<whole>[1-9][0-9]{0,2}(?P<gap>[,._'\u2019 \u00a0\u2009\u202f])"
    r"(?:(?:[0-9]{3}(?P=gap))*|(?:[0-9]{2},)+(?<=(?P=gap)))[0-9]{3})"
    r"(?:(?!(?P=gap))[.,](?P<fraction>[0-9]+))?"
)
_CURRENCY = re.compile(r"[$€£¥₹]|^[A-Z]{3}\b|\b[A-Z]{3}$")
_SIZE_UNITS = {"": 1, "k": 1024, "m": 1024**2, "g": 1024**3}
_YES, _NO = ("yes", "y", "true", "t", "on", "1"), ("no", "n", "false", "f", "off", "0")


def number(text: str, what: str, *, exact: bool = False) -> Decimal:
    """With `exact`, a program wrote the text, so a lone point is a decimal point."""
    digits = text.strip().replace("\u2212", "-")
    if what.lower().endswith("usd"):  # elsewhere the field may count cents, or another currency
        digits = digits.removeprefix("$").lstrip()
    sign, digits = (digits[0], digits[1:]) if digits.startswith(("+", "-")) else ("", digits)
    if not (exact and _PLAIN.fullmatch(digits)):
        refuse_two_amounts(sign + digits, what)
    if _PLAIN.fullmatch(digits) or _DECIMAL_COMMA.fullmatch(digits):
        digits = digits.replace(",", ".")
    elif grouped := _GROUPED.fullmatch(digits):
        digits = f"{grouped['whole'].replace(grouped['gap'], '')}.{grouped['fraction'] or ''}"
    elif _CURRENCY.search(digits) and re.search(r"[0-9]", digits):
        raise InvalidValue(f"{what} is {text!r:.80}, with a currency. Write the number alone, in the field's own unit.")
    else:
        raise InvalidValue(f"{what} is {text!r:.80}, which is not a number. Write one such as 1200 or 1200.50.")
    return _bounded(sign + digits, what)


def refuse_two_amounts(text: str, what: str, advice: str = "", unit: str = "") -> None:
    """One mark before three digits groups thousands in some countries, and begins a fraction in others."""
    text = text.strip()
    if found := _THOUSANDS_OR_FRACTION.fullmatch(text.lstrip("+-")):
        whole, last = "-" * text.startswith("-") + found[1], found[2]
        small = f"{whole}.{last}".rstrip("0").rstrip(".") if last.endswith("0") else f"{whole}.{last}0"
        raise InvalidValue(
            f"{what} is {text + unit!r:.80}, which can be read in two ways. "
            f"Write {whole}{last}{unit} or {small}{unit}.{advice}"
        )


def _bounded(digits: str, what: str) -> Decimal:
    try:
        value = Decimal(digits)
        if value.adjusted() < _MOST_DIGITS and int(value.as_tuple().exponent) >= -_MOST_DIGITS:
            return value
    except InvalidOperation:  # an exponent that not even a Decimal holds
        pass
    raise InvalidValue(f"{what} is {digits:.40}, past the limit of {_MOST_DIGITS} digits before or after the point.")


def size(text: str, what: str) -> int:
    """A number of bytes."""
    if found := re.fullmatch(r"([0-9][^a-z]*)(?:([kmg])i?)?(?:b|bytes)?", text.strip().lower()):
        refuse_two_amounts(found[1], what, unit=text.strip()[len(found[1].rstrip()) :])
        count = number(found[1], what) * _SIZE_UNITS[found[2] or ""]
        if count >= 1 and (found[2] or count == int(count)):
            return int(count)
    raise InvalidValue(f'{what} is {text!r:.80}. Write a number of bytes, or a size such as "512KB" or "16MB".')


def boolean(text: str, what: str) -> bool:
    if (word := text.strip().lower()) not in _YES + _NO:
        raise InvalidValue(f"{what} is {text!r:.80}. Write on or off, yes or no, or true or false.")
    return word in _YES
