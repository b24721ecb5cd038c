"""Options that only the network tools have, as people and scripts write them."""

import re
from collections.abc import Collection

from ripstop.base.credentials import Secret, expand
from ripstop.errors import UsageError, suggestion

_REFERENCE = re.compile(r"(env|secret)\.\w+")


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
