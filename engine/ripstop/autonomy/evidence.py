"""What a ladder's rules say of a history, as figures and as words for the command line and the console."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ripstop.autonomy.calculator import Calculator, History, Listed, Rate, View, plain
from ripstop.autonomy.expressions import COMPARISONS, Tree
from ripstop.autonomy.records import Check, Condition, Rules, RungRules

_A_TIME = re.compile(r"\.(span|age) [<>=!]")
_A_PERCENTAGE = re.compile(r"[<>=] [\d.]+%\)?$")
_DAY = 86400


def _of_blind_cases(history: History, now: float) -> Calculator:
    return Calculator(replace(history, filters=(["where", ["field", ["this"], "blind"]],)), now)


def blind_agreement(history: History, now: float) -> Rate:
    rate: Rate = _of_blind_cases(history, now).value(["method", ["history"], "rate", ["field", ["this"], "agrees"]])
    return rate


def checks(conditions: Sequence[Condition], calculator: Calculator) -> list[Check]:
    def check(text: str, tree: Tree) -> Check:
        shown = calculator.value(tree[1] if tree[0] in COMPARISONS else tree)
        return Check(text=text, value=plain(shown), holds=calculator.holds(tree))

    return [check(**condition) for condition in conditions]


def to_enter(rung: RungRules, history: History, now: float) -> list[Check]:
    """The checks to enter a rung: its `climb` conditions on the blind cases, and that it would not slip at once."""
    slips = checks([condition for _, condition in rung["slip"]], Calculator(history, now))
    needs = checks(rung["climb"], _of_blind_cases(history, now))
    return [
        *(needs or [Check(text="a climb condition", value=None, holds=False)]),
        *(Check(text=f"not ({each['text']})", value=each["value"], holds=False) for each in slips if each["holds"]),
    ]


def earned(rules: Rules, cases: Sequence[View], now: float) -> str:
    """The highest rung that these cases, the newest first, would reach from the lowest."""
    history, (reached, *higher) = History(Listed(list(cases))), rules["rungs"]
    for rung in higher:
        if not all(check["holds"] for check in to_enter(rung, history, now)):
            break
        reached = rung
    return reached["name"]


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
    """Round down, so that a value just short of a bound does not seem to meet it."""
    return float(math.floor(number * 10**places + 1e-9) / 10**places)
