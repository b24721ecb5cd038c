"""Finds payment card numbers and US social security numbers."""

import re
from collections.abc import Iterator

from ripstop.guards.cues import ENDS, STARTS, digits_of, names_other_thing, words_before

_CARD = re.compile(
    r"(?<![0-9A-Za-z])(?<![0-9][-.])"
    r"(?:[0-9]{12,19}|[0-9]{4}(?P<gap> ?- ?|  ?|\.)[0-9]{4,6}(?:(?P=gap)[0-9]{1,7}){1,3})(?![0-9A-Za-z])"
)
_GROUP = re.compile("[0-9]+")
_JOINED_BEFORE = re.compile(r"([0-9A-Za-z][-_]|[$€£])\Z")
_JOINED_AFTER = re.compile(r"[-._][0-9]|-[a-f]+[0-9]")
_ISSUED = re.compile(
    r"4(\d{12}|\d{15}|\d{18})"  # Visa
    r"|(5[1-5]|2[2-7])\d{14}"  # Mastercard, Mir
    r"|3[47]\d{13}"  # American Express
    r"|3(0[0-5]|[689]\d)\d{11}(\d\d)?"  # Diners Club
    r"|35\d{14,17}|(2131|1800)\d{11}"  # JCB
    r"|6[0245]\d{14,17}"  # Discover, UnionPay, RuPay
    r"|(5018|5020|5038|5[6-8]\d\d|6304|639\d|6759|676\d|0604)\d{8,15}"  # Maestro
)
_TIME = re.compile(r"1[0-9]\d{8}(\d{3}){1,3}|(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d(\d\d)?(\d{3})?")
_CARD_WORDS = r"\b(cards?|cc|ccn|pan|creditcard|visa|mastercard|amex|maestro|discover|debit)"
_CARD_CUE = re.compile(rf"{_CARD_WORDS}( [a-z]+){{0,6}}$")
_CARD_LABEL = re.compile(rf"{_CARD_WORDS}( (number|no|num))?( is)?$")

_SSN = re.compile(rf"{STARTS}(?!000|666)[0-9]{{3}}([-. ]?)[0-9]{{2}}\1[0-9]{{4}}{ENDS}")
_SSN_CUE = re.compile(r"\b(ssns?|ss|social|itin|tax ?(payer )?id)( [a-z]+){0,4}$")


def cards(text: str) -> Iterator[tuple[int, int]]:
    position = 0
    while found := _CARD.search(text, position):
        start = found.start()
        # The last groups may be an expiry date, a security code or the next card, and the first a year.
        ends = [group.end() for group in _GROUP.finditer(text, start, found.end())]
        end = next((end for end in reversed(ends) if _is_card(text, start, end)), None)
        if end:
            yield start, end
        position = end or ends[0]


def _is_card(text: str, start: int, end: int) -> bool:
    digits = digits_of(text[start:end])
    if not 12 <= len(digits) <= 19 or _JOINED_AFTER.match(text, end):
        return False
    issued, checks = _ISSUED.fullmatch(digits) is not None, _passes_luhn(digits)
    if not issued and (not checks or _TIME.fullmatch(digits)):
        return False
    words, grouped = words_before(text, start), end - start > len(digits)
    if _CARD_LABEL.search(words):  # a mistyped number gives away nearly as much
        return checks or len(digits) in (15, 16)
    if not checks or _JOINED_BEFORE.search(text, max(0, start - 2), start):
        return False
    if names_other_thing(text, start):
        return issued and grouped and len(digits) >= 15
    return (issued and (len(digits) >= 14 or not grouped)) or _CARD_CUE.search(words) is not None


def _passes_luhn(digits: str) -> bool:
    doubled = digits[-2::-2].translate(str.maketrans("0123456789", "0246813579"))
    return sum(map(int, digits[::-2] + doubled)) % 10 == 0


def ssns(text: str) -> Iterator[tuple[int, int]]:
    for found in _SSN.finditer(text):
        words = words_before(text, found.start())
        if found[1] == "-" or _SSN_CUE.search(words):
            yield found.span()
