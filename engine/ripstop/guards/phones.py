"""Finds phone numbers: by shape where that is unmistakable, and otherwise by the words around them."""

import re
from collections.abc import Iterator

from ripstop.guards.cues import ENDS, STARTS, digits_of, names_other_thing, words_before

_EXTENSION = r"(?P<extension>,? ?(?i:x|ext\.?|extension) ?[0-9]{1,6})?"
_NORTH_AMERICAN = re.compile(
    rf"{STARTS}(?:(?:\+|00)?1[-. ]?)?(?:\([0-9]{{3}}\)[- ]?[0-9]{{3}}[-. ]?|[0-9]{{3}}([-.])[0-9]{{3}}\1)[0-9]{{4}}"
    rf"{_EXTENSION}{ENDS}"
)
# Possessive, so that a long row of numbers is read once.
_ROW = re.compile(
    r"(?P<number>(?:\(\+?[0-9]{1,5}\)|\+?[0-9]++)(?:[-. ]?\([0-9]{1,5}\)|(?:[-./ ]|(?<=\)))[0-9]++)*+)" + _EXTENSION
)
_STARTS, _ENDS = re.compile(STARTS), re.compile(rf"{ENDS}(?![:,][0-9]{{2}}\b)")
_LONGEST = 28
_NATIONAL = re.compile(
    r"0[1-9]\d{0,3}([ /-])\d{2,8}([ -]\d{2,4}){0,3}|0[1-9](\.\d\d){4}|\(\d{2,5}\) ?\d{3,5}[- ]\d{3,4}"
)
_SOMETHING_ELSE = re.compile(
    r"\+?((19|20)\d\d([-./ ])[01]?\d\3[0-3]?\d\b.*|[0-3]?\d([-./ ])[0-3]?\d\4(19|20)\d\d\b.*"  # dates
    r"|(19|20)\d\d[-/ ](19|20)\d\d|\d+\.\d+|\d{1,3}(\.\d{1,3}){3}|[\d ]+\.\d\d?|\d{1,3}([ .]\d{3})*[ .]000)"
)
_EPOCH = re.compile(r"1[2-9]\d{8}(\d{3})?")
_CURRENCY_BEFORE = re.compile(r"([$€£¥#]|USD|EUR|GBP) ?\Z")
_UNIT_AFTER = re.compile(r" ?([$€£%]|(?i:usd|eur|gbp|euros?|dollars|[mnu]?s|[kmg]i?b|bytes|tokens|times|rows)\b)")
_NAME_AFTER = re.compile(r" [A-ZÀ-Þ][a-zà-ÿ]")  # as after a house number

_DEVICES = r"(tele|cell)?phones?|t[eé]l|tel[eé]fono?|téléphone|ph|mobile?|mob|cell|fax|(land|hot)line|whats ?app"
_LABEL = re.compile(
    rf"\b({_DEVICES}|msisdn|desk|dial|(call|text|ring|reach|contact|sms) (me|us|him|her|them)( back)?"
    r"|(my|contact) number)( (numbers?|no|nr|num|home|work|office|is|was|are|at|on|to|\d))*$"
)
_CUE = re.compile(
    rf"\b({_DEVICES}|call\w*|dial\w*|ring|rang|text(s|ed)?|sms|messag\w+|voicemail|answer\w*|reach\w*|contact\w*)"
    r"( [a-z]+){0,5}$|\b(office|home|work|direct|(my|your|his|her|their|this|new) number)( (is|at|on))?$"
)
_LABEL_AFTER = re.compile(rf"(?i) ?[-(]? ?({_DEVICES}|office|home|work|desk)\b(?! ?[:=])")
_LIST_GOES_ON = re.compile(r"[\"', ;/]{1,4}((or|and) )?")


def north_american(text: str) -> Iterator[tuple[int, int]]:
    for found in _NORTH_AMERICAN.finditer(text):
        start = found.start()
        has_other_country = re.search(r"\+[0-9]{1,3} ?\Z", text[max(0, start - 5) : start])
        if not has_other_country and not (found[1] and names_other_thing(text, start)):
            yield found.span()


def others(text: str) -> Iterator[tuple[int, int]]:
    last = None
    for found in _ROW.finditer(text):
        start, number = found.start(), found["number"]
        if len(number) < 7 or not _STARTS.match(text, start):
            continue
        listed = last is not None and _LIST_GOES_ON.fullmatch(text, last, start) is not None
        for end in _possible_ends(found):
            if _is_phone(text, start, end, text[start : min(end, found.end("number"))], listed):
                yield start, (last := end)
                break


def _possible_ends(found: re.Match[str]) -> Iterator[int]:
    """The row's end, then its spaces: a country code tells where a phone stops and another number starts."""
    if len(found["number"]) <= _LONGEST:
        yield found.end()
    spaces = [index for index, char in enumerate(found["number"][:_LONGEST]) if char == " "]
    if found[0].startswith("+"):
        yield from (found.start() + index for index in reversed(spaces))
    elif spaces and not _ENDS.match(found.string, found.end()):  # the last group starts a word, as in 9am
        yield found.start() + spaces[-1]


def _is_phone(text: str, start: int, end: int, number: str, listed: bool) -> bool:
    digits = digits_of(number)
    if not 7 <= len(digits) <= 15 or not _ENDS.match(text, end) or _UNIT_AFTER.match(text, end):
        return False
    words = words_before(text, start)
    if _LABEL.search(words):
        return not (_SOMETHING_ELSE.fullmatch(number) and not number.startswith("+"))
    if "+" in number:
        return _is_international(number, digits) and (len(digits) > 10 or not names_other_thing(text, start))
    if _SOMETHING_ELSE.fullmatch(number) or _EPOCH.fullmatch(number):
        return False
    if _CURRENCY_BEFORE.search(text, max(0, start - 4), start) or names_other_thing(text, start):
        return False
    if listed or _LABEL_AFTER.match(text, end):
        return True
    if number == digits:
        has_extension = end - start > len(number)
        return len(digits) in (10, 11) and (has_extension or (_is_spoken_of(words) and _is_dialled(number)))
    if _CUE.search(words) and not _NAME_AFTER.match(text, end):
        return True
    if number.startswith("00"):
        return _is_international(f"+{number[2:]}", digits[2:]) and len(digits) > 11
    if _NATIONAL.fullmatch(number):
        return len(digits) in (10, 11) or number.startswith("(")
    return re.fullmatch(r"\d{3} \d{3}[ -]\d{4}", number) is not None and _is_dialled(number)


def _is_spoken_of(words: str) -> bool:
    """Whether a sentence leads up to a phone number. A log's `call=` or `message:` does not count."""
    return bool(_CUE.search(words) and re.search(r"\b(at|on|to|is|please call|my( [a-z]+)?)$", words))


def _is_dialled(number: str) -> bool:
    import phonenumbers

    try:
        return number.startswith("0") or phonenumbers.is_valid_number(phonenumbers.parse(number, "US"))
    except phonenumbers.NumberParseException:
        return False


def _is_international(number: str, digits: str) -> bool:
    import phonenumbers

    if re.fullmatch(r"\+[\d ]+\.\d{1,8}|\+\d{4}-\d\d-\d\d.*", number):  # a signed amount, or a line of a diff
        return False
    try:
        parsed = phonenumbers.parse(number)
    except phonenumbers.NumberParseException:
        return False
    if len(digits) < 10:
        return number[1:] != digits and phonenumbers.is_valid_number(parsed)
    return phonenumbers.is_possible_number(parsed)
