"""A script's values, which are JSON values: how they print, how their fields are read and how they compare."""

import json
import operator
import re
from collections.abc import Iterable
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any

from ripstop.kernel import codec
from ripstop.loom.running.limits import MOST_VALUE_DEPTH, LimitReached, check_size

UNSET = Enum("Unset", "UNSET").UNSET  # type: ignore[attr-defined]

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*+|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_LONGEST_NUMBER = 100
_INDEX = re.compile(r"[0-9]{1,9}")
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class TaskResult(dict[str, Any]):
    """What `run` binds. Only this can be `ok`, whatever a model writes."""


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is UNSET or value is None else json.dumps(value, ensure_ascii=False)


def structured(value: Any) -> Any:
    """A text that is a JSON list or map, as that. Any other value as it is."""
    return _parsed(value) if isinstance(value, str) else value


@lru_cache(maxsize=16)
def _parsed(text: str) -> Any:
    bare = text.strip()
    if bare.startswith("```") and bare.endswith("```"):
        bare = bare[3:-3].removeprefix("json").strip()
    if not bare.startswith(("{", "[")):
        return text
    try:
        value = json.loads(bare)
        codec.dumps(value)  # refuses NaN and infinities
    except (ValueError, RecursionError):
        return text
    return text if _too_deep(value) else value


def follow(value: Any, fields: Iterable[str]) -> Any:
    """The value at the end of a path, or UNSET."""
    for field in fields:
        value = structured(value)
        if isinstance(value, dict):
            value = value.get(field, UNSET)
        elif isinstance(value, list) and _INDEX.fullmatch(field) and int(field) < len(value):
            value = value[int(field)]
        else:
            return UNSET
    return value


def compare(left: str, comparison: str, right: str) -> bool:
    """As numbers, if both read as such. Otherwise texts are equal or not, and have no order."""
    if all(len(side) <= _LONGEST_NUMBER and _NUMBER.fullmatch(side.strip()) for side in (left, right)):
        return bool(_COMPARISONS[comparison](Decimal(left.strip()), Decimal(right.strip())))
    return comparison in ("==", "!=") and bool(_COMPARISONS[comparison](left, right))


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
