"""Dates, times of day and lengths of time. Each comes back in ISO 8601, and a zone is never added."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from pydantic_core import to_jsonable_python

from ripstop.base import durations
from ripstop.errors import InvalidValue

_CLOCK = re.compile(
    r"(?P<hour>[0-9]{1,2})(?P<rest>:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?)?\s?(?P<half>AM|PM)?"
    r"\s?(?:(?P<utc>Z|UTC|GMT)|(?P<hours>[+-][0-9]{2})(?::?(?P<minutes>[0-9]{2}))?)?"
)
_DAY_AND_TIME = re.compile(r"(.*?[0-9]),?[T _]([0-9]{1,2}(?::| ?[AP]M).*)")
_DAY_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_LONGEST = 80  # characters
# What pydantic and str(timedelta) write.
_WRITTEN_LENGTH = re.compile(r"[+-]?(P[0-9T][0-9.,YMWDTHS]+|([0-9]+ ?(DAYS?|D),? ?)?[0-9]+:[0-9]{2}:[0-9.]{2,})")


def moment(text: str, what: str) -> str:
    """A date, with its time if it has one."""
    written = " ".join(text.upper().split()) if len(text) <= _LONGEST else ""
    if re.fullmatch(r"[+-]?[0-9]+(\.[0-9]+)?", written):
        raise number_for_date(written, what)
    if re.match(r"[0-9]{8}T", written):  # ISO 8601 without its marks
        with suppress(ValueError):
            return datetime.fromisoformat(written).isoformat()
    day, clock = found.groups() if (found := _DAY_AND_TIME.fullmatch(written)) else (written, None)
    days = set()
    for format in _DAY_FORMATS:
        with suppress(ValueError):
            days.add(datetime.strptime(re.sub(r"[-/., ]+", " ", day), format).date())
    if not days:
        raise InvalidValue(
            f"{what} is {text!r:.80}, which is not a date. Write one such as 2030-01-31 or 2030-01-31T09:30Z."
        )
    ending = f"T{time_of_day(clock, f'The time in {what}')}" if clock else ""
    readings = [f"{each}{ending}" for each in sorted(days)]
    if len(readings) > 1:
        raise InvalidValue(f"{what} is {text!r}, whose day may come first or second. Write {' or '.join(readings)}.")
    return readings[0]


def number_for_date(number: str, what: str) -> InvalidValue:
    """Says how to write the date that the digits spell, and the time that they count from 1970."""
    readings = []
    if re.fullmatch(r"[0-9]{8}", number):
        with suppress(ValueError):
            readings.append(str(date.fromisoformat(number)))
    with suppress(ValueError, OverflowError, OSError):
        readings.append(f"{datetime.fromtimestamp(float(number), UTC):%Y-%m-%dT%H:%M:%SZ} for that Unix time")
    if len(readings) < 2:
        readings.insert(0, "a date such as 2030-01-31")
    return InvalidValue(f"{what} is {number}, a number where a date is wanted. Write {', or '.join(readings)}.")


def time_of_day(text: str, what: str) -> str:
    found = _CLOCK.fullmatch(text.strip().upper())
    if found and (1 <= int(found["hour"]) <= 12 if found["half"] else found["rest"]):
        hour = int(found["hour"]) % 12 + 12 * (found["half"] == "PM") if found["half"] else int(found["hour"])
        zone = f"{found['hours']}:{found['minutes'] or '00'}" if found["hours"] else "Z" * bool(found["utc"])
        written = f"{hour:02}{(found['rest'] or ':00').replace(',', '.')}{zone}"
        with suppress(ValueError):
            time.fromisoformat(written)
            return written
    raise InvalidValue(
        f"{what} is {text!r:.80}, which is not a time of day. Write one such as 09:30, 21:30Z or 21:30+01:00."
    )


def has_zone(text: str) -> bool:
    """Whether a time, or a date and time, ends in its zone."""
    return re.search(r"(:[0-9.,]+|[AP]M)\s?(Z|UTC|GMT|[+-][0-9:]+)$", text.strip().upper()) is not None


def length(text: str, what: str) -> str:
    """A timedelta, which unlike other durations may be negative."""
    if _WRITTEN_LENGTH.fullmatch(written := text.strip().upper()):
        return written
    sign = -1 if written.startswith("-") else 1
    seconds = durations.with_unit(text.strip().removeprefix("-"), what)
    return str(to_jsonable_python(timedelta(seconds=sign * seconds)))


def moment_or_age(text: str, what: str) -> datetime | timedelta:
    """A time, or a length of time before now, for options such as --since."""
    written = re.sub(r"\sago$", "", text.strip(), flags=re.IGNORECASE)
    if re.search(r"[0-9]{4}|[0-9][-/][0-9]|^[0-9]+$", written) and not durations.has_unit(written):
        return datetime.fromisoformat(moment(written, what))
    if not durations.has_unit(written):
        raise InvalidValue(f'{what} is {text!r:.80}. Write a time such as "2030-01-31T09:00Z", a date, or "7 days".')
    return timedelta(seconds=durations.with_unit(written, what))
