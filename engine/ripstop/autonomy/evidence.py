"""What a ladder's rules say of a history."""

from collections.abc import Sequence
from dataclasses import replace

from ripstop.autonomy.calculator import Calculator, History, Listed, Rate, View, plain
from ripstop.autonomy.expressions import COMPARISONS, Tree
from ripstop.autonomy.records import Check, Condition, Rules, RungRules


def _of_blind_cases(history: History, now: float) -> Calculator:
    return Calculator(replace(history, filters=(["where", ["field", ["this"], "blind"]],)), now)


def agreement(history: History, now: float) -> Rate:
    rate: Rate = _of_blind_cases(history, now).value(["method", ["history"], "rate", ["field", ["this"], "agrees"]])
    return rate


def checks(conditions: Sequence[Condition], calculator: Calculator) -> list[Check]:
    def check(text: str, tree: Tree) -> Check:
        shown = calculator.value(tree[1] if tree[0] in COMPARISONS else tree)
        return Check(text=text, value=plain(shown), holds=calculator.holds(tree))

    return [check(**condition) for condition in conditions]


def to_enter(rung: RungRules, history: History, now: float) -> list[Check]:
    """Its `climb` conditions on the blind cases, and that it would not be left again at once."""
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
