"""When a schedule ticks: by a cron line in a time zone, or at an interval. Times are seconds since the epoch."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import cache
from itertools import count, takewhile
from zoneinfo import ZoneInfo, available_timezones

from ripstop.base.durations import Duration, seconds
from ripstop.errors import InvalidValue, suggestion

_LONGEST_LINE = 500
_DAY = 86400
_SHORTHANDS = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_NAMES = (
    "MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY "
    "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
)
_ADVICE = 'Write minute, hour, day, month and weekday, such as "30 9 * * mon-fri", or a shorthand such as "@daily".'


@dataclass(frozen=True)
class Timing:
    cron: str | None
    every: int | None
    timezone: str

    @classmethod
    def checked(cls, cron: str | None, every: Duration | None, timezone: str | tzinfo) -> "Timing":
        if (cron is None) == (every is None):
            raise InvalidValue('A schedule takes one of cron, such as "0 9 * * *", and every, such as "15m".')
        zone = _zone_name(timezone)
        if every is None:
            return cls(_cron_line(cron), None, zone)
        if (length := seconds(every, "every")) < 1 or not length.is_integer():
            raise InvalidValue(f"every is {every!r}. Write a whole number of seconds, 1 or more.")
        if zone != "UTC":
            raise InvalidValue(f"every counts elapsed time, and takes no time zone. For a time in {zone}, use cron.")
        return cls(None, int(length), zone)

    def ticks(self, after: float) -> Iterator[float]:
        if self.every is not None:
            yield from (float(n * self.every) for n in count(int(after // self.every) + 1))
            return
        from cronsim import CronSim

        for moment in CronSim(str(self.cron), self._local(after)):
            if moment.timestamp() > after:  # within an hour that repeats, cronsim may name a time in its first pass
                yield (after := moment.timestamp())

    def next_tick(self, after: float) -> float:
        return next(self.ticks(after))

    def newest(self, first: float, now: float, most: int) -> list[float]:
        """The last `most` of the ticks from `first` to `now`, found without walking through a long outage."""
        span = 1.0
        while True:
            start = max(first, now - span)
            found = list(takewhile(lambda tick: tick <= now, self.ticks(start)))
            if start == first:
                return [first, *found][-most:]
            if len(found) >= most:
                return found[-most:]
            span *= 2

    def between(self, first: float, last: float) -> Iterator[float]:
        """The tick `first`, and those after it up to and including `last`."""
        yield first
        yield from takewhile(lambda tick: tick <= last, self.ticks(first))

    def count(self, first: float, last: float) -> int:
        """How many ticks `between` gives. Whole days far from a clock change are alike, so only one is counted."""
        if self.every is not None:
            return int((last - first) // self.every) + 1
        total, in_a_day, tick = 0, 0, first
        while tick <= last:
            midnight = datetime.combine(local := self._local(tick), time(), local.tzinfo)
            start, end = midnight.timestamp(), max((midnight + timedelta(days=1)).timestamp(), tick + 1)
            # A change near midnight moves ticks into the day beside it, which still has 24 hours.
            offsets = {self._local(at).utcoffset() for at in (start - _DAY, start, end, end + _DAY)}
            is_whole = first <= start and end <= last and len(offsets) == 1
            found = in_a_day if is_whole and in_a_day else sum(1 for _ in self.between(tick, min(end - 1, last)))
            total, in_a_day, tick = total + found, found if is_whole else in_a_day, self.next_tick(end - 1)
        return total

    def _local(self, at: float) -> datetime:
        return datetime.fromtimestamp(at, UTC if self.timezone == "UTC" else ZoneInfo(self.timezone))


def _cron_line(given: object) -> str:
    from cronsim import CronSim, CronSimError

    text = " ".join(given.upper().split()) if isinstance(given, str) and len(given) <= _LONGEST_LINE else ""
    fields = re.sub(r"[A-Z]{4,}", _abbreviated, _SHORTHANDS.get(text, text)).replace("?", "*").split()
    if len(fields) != 5:
        raise InvalidValue(f"cron is {given!r:.80}, which is not five fields. {_ADVICE}")
    fields[4] = re.sub(r"(?<!SUN)-SUN", "-7", fields[4])  # a range that ends the week
    try:
        next(CronSim(line := " ".join(fields), datetime(2000, 1, 1)))
    except CronSimError as error:
        raise InvalidValue(f"cron is {given!r:.80}: {str(error).lower()}. {_ADVICE}") from None
    except StopIteration:
        raise InvalidValue(f"cron is {given!r:.80}, which names a day that never comes.") from None
    return line


def _abbreviated(word: re.Match[str]) -> str:
    return word[0][:3] if any(name.startswith(word[0]) for name in _NAMES.split()) else word[0]


def _zone_name(given: str | tzinfo) -> str:
    wanted = str(given).strip().lower().replace(" ", "_")
    if wanted in ("utc", "z"):
        return "UTC"
    if wanted not in (zones := _zones()):
        cities = [name for name in zones if name.endswith(f"/{wanted}")]
        hint = suggestion(cities[0] if cities else wanted[:80], zones)
        advice = hint if hint.startswith("Did") else 'Write an IANA name, such as "Europe/Berlin".'
        raise InvalidValue(f"There is no time zone {given!r:.80}. {advice}")
    return zones[wanted]


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}  # "localtime" differs by worker
