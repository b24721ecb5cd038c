"""The standard types that hold no other values, each as JSON that loses nothing."""

import base64
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyUrl

from ripstop.errors import InvalidValue

# These and their subclasses are made again from their class and their text.
SPELLED = (PurePath, AnyUrl, IPv4Address, IPv6Address, IPv4Network, IPv6Network)


class Scalar(NamedTuple):
    type: type
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _write_clock(value: datetime | time) -> list[Any]:
    kind = datetime if isinstance(value, datetime) else time
    return [kind.isoformat(value.replace(tzinfo=None)), value.fold, _write_zone(value)]  # type: ignore[arg-type]


def _write_zone(value: datetime | time) -> Any:
    """The name of a zone, or an offset in seconds with its name, if it was given one."""
    if (zone := value.tzinfo) is None:
        return None
    if isinstance(zone, ZoneInfo) and zone.key:
        return zone.key
    offset = value.utcoffset()
    # dateutil's tzlocal is taken for its offset, as datetime.astimezone() takes the local zone.
    if offset is not None and (zone.utcoffset(None) is not None or type(zone).__name__ == "tzlocal"):
        name = value.tzname() if type(zone) is timezone else None
        return [offset.total_seconds(), None if name == timezone(offset).tzname(None) else name]
    key = getattr(zone, "zone", None)  # pytz
    if isinstance(key, str) and value.replace(tzinfo=ZoneInfo(key)).utcoffset() == offset:
        return key
    raise InvalidValue(f"its time zone, {zone!r:.80}, cannot be stored. Use zoneinfo.ZoneInfo")


def _read_zone(stored: Any) -> tzinfo | None:
    if stored is None or isinstance(stored, str):
        return None if stored is None else ZoneInfo(stored)
    offset = timedelta(seconds=stored[0])
    return timezone(offset) if stored[1] is None else timezone(offset, stored[1])


def _clock(kind: type[datetime] | type[time]) -> Scalar:
    return Scalar(kind, _write_clock, lambda v: kind.fromisoformat(v[0]).replace(fold=v[1], tzinfo=_read_zone(v[2])))


def _base64(value: bytes) -> str:
    return base64.urlsafe_b64encode(value).decode()


# By the tag that the journal stores. A subclass comes before its base.
SCALARS = {
    "decimal": Scalar(Decimal, str, Decimal),
    "datetime": _clock(datetime),
    "date": Scalar(date, date.isoformat, date.fromisoformat),
    "time": _clock(time),
    "timedelta": Scalar(timedelta, lambda v: [v.days, v.seconds, v.microseconds], lambda v: timedelta(*v)),
    "uuid": Scalar(UUID, str, UUID),
    "bytes": Scalar(bytes, _base64, base64.urlsafe_b64decode),
    "utf8": Scalar(bytes, bytes.decode, str.encode),
    "bytearray": Scalar(bytearray, _base64, lambda v: bytearray(base64.urlsafe_b64decode(v))),
    "float": Scalar(float, repr, float),  # one that is not finite
    "complex": Scalar(complex, repr, complex),
    "pattern": Scalar(re.Pattern, lambda v: [v.pattern, v.flags], lambda v: re.compile(*v)),
    "fraction": Scalar(Fraction, str, Fraction),
}
