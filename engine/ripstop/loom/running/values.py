"""A script's values, which are JSON values: how they print, and how they are read as fields, numbers and flags."""

import json
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any

from ripstop.kernel import codec
from ripstop.kernel.values import digits
from ripstop.loom.numbers import as_decimal, fraction
from ripstop.loom.running.limits import MOST_VALUE_DEPTH, LimitReached, check_size

UNSET = Enum("Unset", "UNSET").UNSET  # type: ignore[attr-defined]

_INDEX = re.compile(r"[0-9]{1,9}")
_NOBODY = ("", "null", "None", "undefined")  # how programs print a missing id


class TaskResult(dict[str, Any]):
    """What `run` binds. Only this can be `ok`, whatever a model writes."""


class Incomplete(str):
    """A text such as "crm-{customer.id}", in which the path `gap` gave no id. It must not say whose memory it is."""

    gap: str


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    text = "" if value is UNSET or value is None else json.dumps(value, ensure_ascii=False)
    return digits.dumps(value) if "." in text else text  # only a fraction needs the slower one


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def is_identity(value: Any) -> bool:
    """Whether the value can tell one user from another."""
    if isinstance(value, str):
        return value.strip() not in _NOBODY and isinstance(structured(value), str)
    return is_number(value)


def exported(value: Any) -> Any:
    """The value as it leaves the script, without the script's own marks."""
    if isinstance(value, dict):
        return {str(name): exported(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(exported, value))
    return str(value) if isinstance(value, Incomplete) else value


def as_flag(value: Any) -> bool | None:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.strip().lower())
    return value if isinstance(value, bool) else None


def as_number(value: Any) -> Decimal | None:
    if is_number(value):
        return Decimal(str(value))
    return as_decimal(value) if isinstance(value, str) else None


def structured(value: Any, parse_float: Callable[[str], Any] = fraction) -> Any:
    """A text that is a JSON list or map, as that. Any other value as it is."""
    return _parsed(value, parse_float) if isinstance(value, str) else value


@lru_cache(maxsize=16)
def _parsed(text: str, parse_float: Callable[[str], Any]) -> Any:
    bare = text.strip()
    if bare.startswith("```") and bare.endswith("```"):
        bare = bare[3:-3].removeprefix("json").strip()
    if not bare.startswith(("{", "[")):
        return text
    try:
        value = json.loads(bare, parse_float=parse_float)
        codec.dumps(value)  # refuses NaN and infinities
    except (ValueError, RecursionError):
        return text
    return text if _too_deep(value) else value


def follow(value: Any, fields: Iterable[str], parsed: Callable[[Any], Any]) -> Any:
    """The value at the end of a path, or UNSET."""
    for field in fields:
        value = parsed(value)
        if isinstance(value, dict):
            value = value.get(field, UNSET)
        elif isinstance(value, list) and _INDEX.fullmatch(field) and int(field) < len(value):
            value = value[int(field)]
        else:
            return UNSET
    return value


def measure(value: Any) -> int:
    """The characters of a value, which must be within the limits."""
    if _too_deep(value):
        raise LimitReached(f"Lists and maps nest at most {MOST_VALUE_DEPTH} deep, and this value goes deeper.")
    check_size(size := len(as_text(value)))
    return size


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MOST_VALUE_DEPTH + 1):
        if not (holders := [each for each in level if isinstance(each, dict | list)]):
            return False
        level = [item for each in holders for item in (each.values() if isinstance(each, dict) else each)]
    return True
