"""The amounts in a call's arguments, at any depth, and how they are written for people."""

import re
from collections.abc import Collection, Iterator
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from ripstop.kernel.approvals import NAMES_A_SUM

DIGITS = 100  # on each side of the point
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_UNIT = re.compile(r"currenc|ccy|denom|(?:^|_)(?:curr?|units?|asset|coin|symbol)(?:_|$)", re.IGNORECASE)

Path = tuple[str | int, ...]


class Amount(NamedTuple):
    """`number` is None if the value is no number. `units` are the currencies and the like that may apply to it."""

    path: Path
    number: Decimal | None
    units: dict[str, Any]


def find(arguments: dict[str, Any], declared: Collection[str]) -> list[Amount]:
    """The `declared` arguments, and the members of any argument whose names say that they are amounts."""
    units = dict(_units({name: value for name, value in arguments.items() if name not in declared}, ()))
    return [each for name, value in arguments.items() for each in _within(value, (name,), name in declared, units)]


def _within(value: Any, path: Path, is_amount: bool, units: dict[str, Any]) -> Iterator[Amount]:
    if isinstance(value, dict):
        units = units | dict(_units(value, path))
        has_unit = any(map(_is_unit, value))
        for name, member in value.items():
            is_sum = bool(NAMES_A_SUM.search(name)) and not _is_unit(name) and not name.lower().endswith("_id")
            yield from _within(member, (*path, name), is_sum or (has_unit and name == "value"), units)
    elif isinstance(value, list):
        for n, item in enumerate(value):
            yield from _within(item, (*path, n), False, units)
    elif is_amount:
        yield Amount(path, number(value), units)


def _is_unit(name: str) -> bool:
    return bool(_UNIT.search(name)) and not re.search(r"units?_(amount|price)", name, re.IGNORECASE)


def _units(members: dict[str, Any], path: Path) -> Iterator[tuple[str, Any]]:
    for name, value in members.items():
        if _is_unit(name):
            yield label((*path, name)), value
        elif isinstance(value, dict):
            yield from _units(value, (*path, name))


def label(path: Path) -> str:
    """The items of a list share one."""
    return ".".join(name for name in path if isinstance(name, str))


def number(value: Any) -> Decimal | None:
    if type(value) not in (str, int, float) or not _NUMBER.fullmatch(str(value)):
        return None
    try:
        found = Decimal(str(value))
    except InvalidOperation:
        return None
    exponent = found.as_tuple().exponent
    return found if isinstance(exponent, int) and exponent >= -DIGITS and found.adjusted() < DIGITS else None


def figure(value: Any) -> Any:
    """A number with every digit, grouped and with no exponent. Anything else stays as it is."""
    return value if (found := number(value)) is None else f"{found:,f}"


def with_figures(value: Any, paths: Collection[Path], path: Path = ()) -> Any:
    if isinstance(value, dict):
        return {name: with_figures(member, paths, (*path, name)) for name, member in value.items()}
    if isinstance(value, list):
        return [with_figures(item, paths, (*path, n)) for n, item in enumerate(value)]
    return figure(value) if path in paths else value
