"""Options of the built-in tools, as people and scripts write them."""

import re
from collections.abc import Collection, Sequence

from ripstop.base.credentials import Secret, expand
from ripstop.errors import UsageError, suggestion

Names = Sequence[str] | str
Size = int | str

_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}
_REFERENCE = re.compile(r"(env|secret)\.\w+")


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


def choice(value: str, known: Collection[str], what: str) -> str:
    if (chosen := str(value).strip().lower()) not in known:
        raise UsageError(f"{what} cannot be {value!r:.60}. {suggestion(chosen, known)}")
    return chosen


def number(value: int | str, what: str, least: int, most: int) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", str(value).strip()) or not least <= int(value) <= most:
        raise UsageError(f"{what} is {value!r:.60}. Write a whole number from {least:,} to {most:,}.")
    return int(value)


def is_reference(value: object) -> bool:
    return isinstance(value, Secret) or (isinstance(value, str) and bool(_REFERENCE.fullmatch(value.strip())))


def look_up(value: str | Secret) -> str:
    """A setting that is no credential, such as a user name: the text itself, or what `env.NAME` holds, unmasked."""
    return expand(f"${{{value.strip()}}}" if isinstance(value, str) and is_reference(value) else value).strip()
