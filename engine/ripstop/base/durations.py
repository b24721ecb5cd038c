"""Durations as people write them."""

import re
from datetime import timedelta

from ripstop.errors import InvalidValue

Duration = float | timedelta | str

_LONGEST = 100 * 365 * 86400
_UNITS = {
    spelling: length
    for length, spellings in {
        0.001: "ms msec millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w wk week weeks",
    }.items()
    for spelling in spellings.split()
}
_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
_PART = re.compile(rf"{_NUMBER}\s*([a-z]+)(?:\s*,|\s+and\b)?\s*")


def seconds(duration: Duration, what: str = "duration") -> float:
    """The length of `duration`; `what` names it in the error."""
    length: float | None = None
    if isinstance(duration, timedelta):
        length = duration.total_seconds()
    elif isinstance(duration, str):
        length = _parse(duration.strip().lower())
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        length = duration
    if length is None or not 0 <= length <= _LONGEST:
        raise InvalidValue(
            f"{what} is {_shown(duration)}, which is not a duration from 0 to 100 years. "
            'Write seconds, a timedelta, or text such as "90s", "1h30m" or "3 days".'
        )
    return float(length)


def with_unit(duration: Duration, what: str) -> float:
    """`seconds`, for text that a person typed. Text needs a unit, since "30" may well mean days."""
    if not isinstance(duration, str):
        return seconds(duration, what)
    text = duration.strip()
    if re.fullmatch(_NUMBER, text) and float(text):
        raise InvalidValue(
            f'{what} is {text!r:.80}, with no unit. Write one, as in "{text}s", "{text}min" or "{text}d".'
        )
    if found := re.fullmatch(r"(\d+):(\d\d)", text):
        raise _either(what, text, "{}h{}min".format(*found.groups()), "{}min{}s".format(*found.groups()))
    if found := re.fullmatch(r"([1-9]\d{0,2})[.,](\d{3})(\s*[A-Za-z]+)", text):
        raise _either(what, text, "{}{}{}".format(*found.groups()), "{}.{}0{}".format(*found.groups()))
    _refuse_months(text, "M", what)
    if _parse(text.lower()) is None:
        raise InvalidValue(f'{what} is {text!r:.80}, which is not a duration. Write "90s", "1h30m" or "3 days".')
    return seconds(text, what)


def age(duration: Duration, what: str) -> float:
    """`with_unit`, for an age past which things are removed. There "6m" is more likely months than minutes."""
    if isinstance(duration, str):
        _refuse_months(duration.strip(), "m", what)
    return with_unit(duration, what)


def has_unit(text: str) -> bool:
    return bool((part := _PART.match(text.strip().lower())) and part[2] in _UNITS)


def rate(text: str, what: str = "rate") -> tuple[int, float]:
    """The count and the seconds in text such as "10/s", "100 per minute" or "5/10s"."""
    found = re.fullmatch(r"([1-9]\d{0,5})\s*(?:/|per\s)\s*(.*[a-z])", str(text).strip().lower())
    if found and (window := _UNITS.get(found[2]) or _parse(found[2])) and window <= _LONGEST:
        return int(found[1]), float(window)
    raise InvalidValue(
        f'{what} is {text!r:.80}. Write a count below a million and a time, such as "10/s" or "5 per 2 minutes".'
    )


def describe(length: float) -> str:
    """`length` seconds as short text, to its two largest units."""
    if length < 60:
        return f"{length:.3g}s"
    minutes, secs = divmod(round(length), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [f"{count}{unit}" for count, unit in zip((days, hours, minutes, secs), "dhms", strict=True) if count]
    return "".join(parts[:2])


def _shown(duration: object) -> str:
    return (
        "a number of over 80 digits" if isinstance(duration, int) and abs(duration) >= 10**80 else f"{duration!r:.80}"
    )


def _refuse_months(text: str, letter: str, what: str) -> None:
    if found := re.fullmatch(rf"([1-9]\d{{0,5}})\s*{letter}", text):
        raise _either(what, text, f"{found[1]}min", f"{int(found[1]) * 30}d")


def _either(what: str, text: str, one: str, other: str) -> InvalidValue:
    return InvalidValue(f'{what} is {text!r:.80}, which can be read in two ways. Write "{one}" or "{other}".')


def _parse(text: str) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    total, position = 0.0, 0
    while (part := _PART.match(text, position)) and part[2] in _UNITS:
        total += float(part[1]) * _UNITS[part[2]]
        position = part.end()
    return total if text and position == len(text) else None
