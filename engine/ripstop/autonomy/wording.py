"""Evidence in words, for the command line and the console."""

import math
import re
from collections.abc import Mapping
from typing import Any

from ripstop.autonomy.records import Check

_A_TIME = re.compile(r"\.(span|age) [<>=!]")
_A_PERCENTAGE = re.compile(r"[<>=] [\d.]+%\)?$")
_DAY = 86400


def agreement(rate: Mapping[str, Any] | None) -> str:
    if not rate or not rate["n"]:
        return "none yet"
    agreed = f"{round(rate['value'] * rate['n']):,} of {rate['n']:,} agree"
    return f"{agreed} ({_percent(rate['value'])}, at least {_percent(rate['lower95'])} by the 95% Wilson bound)"


def figure(check: Check) -> str:
    """The present value of a condition, in the unit in which it is written."""
    if (value := check["value"]) is None:
        return "unknown"
    if type(value) not in (int, float):
        return str(value).lower()
    if _A_TIME.search(check["text"]):
        return f"{_down(value / _DAY, 2):g}d"
    return _percent(value) if _A_PERCENTAGE.search(check["text"]) else f"{_down(value, 4):,.12g}"


def _percent(share: float) -> str:
    return f"{_down(100 * share, 1):g}%"


def _down(number: float, places: int) -> float:
    """Rounded down, so that what falls just short of a bound does not seem to meet it."""
    return float(math.floor(number * 10**places + 1e-9) / 10**places)
