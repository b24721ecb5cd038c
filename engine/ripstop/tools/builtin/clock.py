"""The time, time zones and calendar arithmetic."""

from calendar import monthrange
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, Unpack
from zoneinfo import ZoneInfo, available_timezones

from pydantic import FiniteFloat

from ripstop.errors import NotDone
from ripstop.kernel.signatures import Arguments
from ripstop.tools.toolkit import Toolkit, ToolkitOptions, tool

_MOST_ZONES = 100


class Clock(Toolkit):
    """`zone` is for calls that name none. It is never the worker's own, since workers may differ."""

    def __init__(self, name: str = "clock", *, zone: str = "UTC", **options: Unpack[ToolkitOptions]) -> None:
        self._default_zone = zone
        super().__init__(name, "15s", **options)

    def _about(self) -> str:
        return f"Times are ISO 8601 or 'now'. Zones are like Europe/Paris, and {self._default_zone} by default."

    def _send(self, tool: str, arguments: Arguments) -> Any:
        try:
            return super()._send(tool, arguments)
        except OverflowError:
            raise NotDone("That time is outside the years 1 to 9999.") from None

    @tool("{}_now", "read")
    def now(self, zone: str | None = None) -> dict[str, Any]:
        """The date and time now."""
        return _described(datetime.now(self._zone(zone)))

    @tool("{}_zones", "read")
    def zones(self, search: str) -> list[str]:
        """Up to 100 time zones whose names contain `search`, such as a large city or a continent."""
        return [name for key, name in _zones().items() if _normalised(search) in key][:_MOST_ZONES]

    @tool("{}_convert", "read")
    def convert(self, time: str, to_zone: str, zone: str | None = None) -> dict[str, Any]:
        """A time in `zone`, as it is in `to_zone`."""
        return _described(_moment(time, self._zone(zone)).astimezone(self._zone(to_zone)))

    @tool("{}_difference", "read")
    def difference(self, start: str, end: str, zone: str | None = None) -> dict[str, Any]:
        """The time that passes from `start` to `end`, in each of several units."""
        first, last = (_moment(time, self._zone(zone)) for time in (start, end))
        seconds = (last.astimezone(UTC) - first.astimezone(UTC)).total_seconds()
        return {"calendar_days": (last.date() - first.date()).days, "hours": seconds / 3600, "seconds": seconds}

    @tool("{}_add", "read")
    def add(
        self,
        time: str,
        years: int = 0,
        months: int = 0,
        weeks: int = 0,
        days: int = 0,
        hours: FiniteFloat = 0,
        minutes: FiniteFloat = 0,
        seconds: FiniteFloat = 0,
        zone: str | None = None,
    ) -> dict[str, Any]:
        """Add to a time, or subtract with negative numbers. Days and longer keep the time of day."""
        start = _moment(time, self._zone(zone))
        if years or months or weeks or days:  # otherwise skipped, as it turns a repeated 01:30 into the first
            year, month = divmod((start.year + years) * 12 + start.month - 1 + months, 12)
            if not 1 <= year <= 9999:
                raise OverflowError
            start = start.replace(year, month + 1, min(start.day, monthrange(year, month + 1)[1]))
            start += timedelta(weeks=weeks, days=days)
        end = start.astimezone(UTC) + timedelta(hours=hours, minutes=minutes, seconds=seconds)
        return _described(end.astimezone(start.tzinfo))

    def _zone(self, name: str | None) -> ZoneInfo:
        name = name or self._default_zone
        if (known := _zones().get(_normalised(name))) is None:
            hint = ", ".join(self.zones(name.rpartition("/")[2])[:5]) or "Europe/Paris or UTC"
            raise NotDone(f"There is no time zone {name[:100]!r}. Give a full name, such as {hint}.")
        return ZoneInfo(known)


@cache
def _zones() -> dict[str, str]:
    return {_normalised(name): name for name in sorted(available_timezones() - {"localtime"})}


def _normalised(name: str) -> str:
    return name.strip().lower().replace(" ", "_")


def _moment(text: str, zone: ZoneInfo) -> datetime:
    if (text := text.strip().upper()) == "NOW":
        return datetime.now(zone)
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        raise NotDone(f"{text[:100]!r} is not a time. Write it like 2030-01-31 or 2030-01-31T14:30:00+01:00.") from None
    if given.tzinfo:
        return given.astimezone(zone)
    local = given.replace(tzinfo=zone)
    if local.utcoffset() != local.replace(fold=1).utcoffset():
        raise NotDone(f"{text} happens twice or never in {zone}, because the clocks change. Add its offset from UTC.")
    return local


def _described(moment: datetime) -> dict[str, Any]:
    return {"time": moment.isoformat(timespec="seconds"), "zone": str(moment.tzinfo), "weekday": f"{moment:%A}"}
