"""Refuses a number that pydantic has read as a time since 1970. It takes 20300131 for a day in August 1970."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

from pydantic import BaseModel, RootModel

from ripstop.base.typed import times

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NUMBER = re.compile(r"[+-]?[0-9]{1,16}(\.[0-9]*)?")
_UNIX_TIME = re.compile(r"([0-9]{10}|[0-9]{13})(\.[0-9]*)?")  # in seconds or milliseconds, from 2001 on


def refuse_numbers_as_dates(plain: Any, loaded: Any, what: str = "") -> None:
    """`loaded` is what pydantic made of the JSON value `plain`. A number that is plainly a Unix time may stay."""
    if isinstance(loaded, RootModel):
        loaded = loaded.root
    if isinstance(plain, dict | list):
        for name, given, made in _parts(plain, loaded):
            refuse_numbers_as_dates(given, made, f"{what}.{name}" if what else str(name))
    elif isinstance(loaded, date) and _counts_from_1970(str(plain), loaded) and not _UNIX_TIME.fullmatch(str(plain)):
        raise times.number_for_date(str(plain), what)


def _counts_from_1970(text: str, loaded: date) -> bool:
    """False if a validator of the user's has read the digits in its own way."""
    if not _NUMBER.fullmatch(text):
        return False
    days = (date(loaded.year, loaded.month, loaded.day) - _EPOCH.date()) / timedelta(days=1)
    return any(abs(float(text) / per_day - days) < 2 for per_day in (86_400, 86_400_000))


def _parts(plain: dict[str, Any] | list[Any], loaded: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each part's name, its JSON value, and what was made of it."""
    if isinstance(plain, list):
        if isinstance(loaded, set | frozenset):  # with no order to go by, each date is compared with each item
            dates = [each for each in loaded if isinstance(each, date) and each.year < 2001]
            yield from (
                (n, given, made) for n, given in enumerate(plain) if _NUMBER.fullmatch(str(given)) for made in dates
            )
        elif isinstance(loaded, Sequence):
            yield from zip(range(len(plain)), plain, loaded, strict=False)
    elif isinstance(loaded, Mapping):
        yield from ((name, item, loaded[name]) for name, item in plain.items() if name in loaded)
        for (name, item), (key, made) in zip(plain.items(), loaded.items(), strict=False):
            if not isinstance(key, str):
                yield from ((name, name, key), (name, item, made))
    elif isinstance(loaded, BaseModel):
        for name, field in type(loaded).model_fields.items():
            for key in (field.validation_alias, name):
                if isinstance(key, str) and key in plain:
                    yield key, plain[key], vars(loaded).get(name)
                    break
    elif dataclasses.is_dataclass(loaded):
        names = [each.name for each in dataclasses.fields(loaded) if each.name in plain]
        yield from ((name, plain[name], getattr(loaded, name, None)) for name in names)
