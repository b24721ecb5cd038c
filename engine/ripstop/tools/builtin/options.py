"""Options of the built-in tools, as people and scripts write them."""

import re
from collections.abc import Sequence

from ripstop.errors import UsageError

Names = Sequence[str] | str
Size = int | str

_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}


def names(given: Names) -> list[str]:
    """A list, from a list or from text with commas."""
    parts = given.split(",") if isinstance(given, str) else given
    return [name for part in parts if (name := str(part).strip())]


def size(given: Size, what: str, largest: int = 2**30) -> int:
    """Bytes, from a number or from text such as "64k". `what` names the option in the error."""
    found = re.fullmatch(r"(\d{1,15})\s*(?:([kmg])i?)?b?", str(given).strip().lower())
    if found and 0 < (count := int(found[1]) * _UNITS[found[2] or ""]) <= largest:
        return count
    raise UsageError(f'{what} is {given!r}. Write a size from 1 to {largest:,} bytes, such as 4096 or "64k".')


def flag(given: object, what: str) -> bool:
    """True or False, from a bool or its name. Text such as "false" must never switch a guard off."""
    if (word := str(given).strip().lower()) not in ("true", "false"):
        raise UsageError(f"{what} is {given!r}. Write True or False.")
    return word == "true"
