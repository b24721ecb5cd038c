"""Evaluates a resolved condition. None means unknown: it spreads through every operator, and counts as false."""

import math
import operator
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import Any, NamedTuple, Protocol

from ripstop.autonomy.expressions import LOGIC, Tree

View = dict[str, Any]  # a case, as conditions see it
Filter = list[Any]  # ["where", tree], ["last", n], ["since", seconds] or ["between", seconds, seconds]

MOST_SCANNED = 5000  # entries that are read for a condition that no tally answers
_Z = statistics.NormalDist().inv_cdf(0.975)
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_FUNCTIONS: dict[str, Callable[[list[float]], float]] = {
    "abs": lambda values: abs(values[0]),
    "min": min,
    "max": max,
    "median": statistics.median,
}


class Rate(NamedTuple):
    """A share of `n` cases, with its Wilson interval."""

    value: float | None
    n: int
    lower95: float | None
    upper95: float | None

    @classmethod
    def of(cls, hits: float, n: int) -> "Rate":
        if not n or not 0 <= hits <= n:
            return cls(None, n, None, None)
        centre, spread = hits + _Z**2 / 2, _Z * math.sqrt(hits * (n - hits) / n + _Z**2 / 4)
        return cls(hits / n, n, max((centre - spread) / (n + _Z**2), 0.0), min((centre + spread) / (n + _Z**2), 1.0))


class Totals(NamedTuple):
    """Of `cases` cases, `known` gave a measure a value. True adds 1 to `total`."""

    cases: int
    known: int
    total: float
    oldest: float | None
    newest: float | None


class Source(Protocol):
    def newest_first(self) -> Iterator[View]: ...
    def totals(self, filters: tuple[Filter, ...], measure: Tree | None) -> Totals | None:
        """The totals from a running tally, or None if none can be kept for these filters."""


@dataclass(frozen=True)
class Listed:
    """Cases in memory, the newest first. After `by`, it lists histories."""

    items: list[Any]

    def newest_first(self) -> Iterator[View]:
        return iter(self.items)

    def totals(self, filters: tuple[Filter, ...], measure: Tree | None) -> None:
        return None


@dataclass(frozen=True)
class History:
    source: Source
    filters: tuple[Filter, ...] = ()


@dataclass(frozen=True)
class Calculator:
    history: History | None = None
    now: float = 0.0
    case: View | None = None

    def holds(self, tree: Tree, this: Any = None) -> bool:
        return self.value(tree, this) is True

    def value(self, tree: Tree, this: Any = None) -> Any:
        match tree:
            case ["value", value]:
                return value
            case ["this"]:
                return this
            case ["history" | "case" as name]:
                return getattr(self, name)
            case ["field", owner, name]:
                return self._field(self.value(owner, this), name)
            case ["method", owner, name, *arguments]:
                history = self.value(owner, this)
                return self._method(history, name, arguments, this) if isinstance(history, History) else None
            case ["function", name, *arguments]:
                numbers = _numbers(self.value(each, this) for each in arguments)
                return _FUNCTIONS[name](numbers) if len(numbers) == len(arguments) else None
        return _operate(tree[0], [plain(self.value(each, this)) for each in tree[1:]])

    def _field(self, owner: Any, name: str) -> Any:
        if isinstance(owner, History):
            return self._method(owner, name, [], None) if name in ("count", "span", "age") else None
        if isinstance(owner, Rate):
            return owner._asdict().get(name)
        if isinstance(owner, str):  # a proposal or a verdict
            return owner if name == "choice" else None
        return owner.get(name) if isinstance(owner, dict) else None

    def _method(self, history: History, name: str, arguments: list[Tree], this: Any) -> Any:
        match name:
            case "where":
                return replace(history, filters=(*history.filters, [name, arguments[0]]))
            case "last" | "since" | "between":
                bounds = sorted(_numbers(self.value(each, this) for each in arguments))
                usable = len(bounds) == len(arguments) and bounds[0] >= 0
                return replace(history, filters=(*history.filters, [name, *bounds])) if usable else None
            case "by":
                parts: dict[str, list[View]] = {}
                for case in self._cases(history):
                    parts.setdefault(repr(self.value(arguments[0], case)), []).append(case)
                return History(Listed([History(Listed(part)) for part in parts.values()]))
            case "min" | "max" | "median" | "quantile":
                values = _numbers(self.value(arguments[0], case) for case in self._cases(history))
                if name == "quantile":
                    return _quantile(sorted(values), as_number(self.value(arguments[1])))
                return _FUNCTIONS[name](values) if values else None
        return self._from_totals(name, self._totals(history, arguments[0] if arguments else None), bool(arguments))

    def _from_totals(self, name: str, totals: Totals, measured: bool) -> Any:
        cases, known, total, oldest, newest = totals
        match name:
            case "count":
                return round(total) if measured else cases
            case "sum":
                return total
            case "rate":
                return Rate.of(total, known)
            case "any":
                return total > 0
            case "mean":
                return total / known if known else None
            case "all":
                return total == known if known else None
        if oldest is None or newest is None:
            return None
        return (newest if name == "span" else self.now) - oldest

    def _totals(self, history: History, measure: Tree | None) -> Totals:
        if (kept := history.source.totals(history.filters, measure)) is not None:
            return kept
        cases = list(self._cases(history))
        values = _numbers(self.value(measure, case) for case in cases) if measure else []
        times = [case["_at"] for case in cases if isinstance(case, dict)]
        return Totals(len(cases), len(values), sum(values), min(times, default=None), max(times, default=None))

    def _cases(self, history: History) -> Iterator[Any]:
        cases = history.source.newest_first()
        for each in history.filters:
            cases = self._filtered(cases, *each)
        return cases

    def _filtered(self, cases: Iterator[Any], name: str, *given: Any) -> Iterator[Any]:
        if name == "where":
            return (case for case in cases if self.holds(given[0], case))
        if name == "last":
            return islice(cases, int(min(given[0], 2**31)))
        recent = takewhile(lambda case: isinstance(case, dict) and case["_at"] >= self.now - given[-1], cases)
        return recent if name == "since" else (case for case in recent if case["_at"] <= self.now - given[0])


def unusable(tree: Tree, case: View, wanted: type | None = bool) -> Iterator[str]:
    """The fields of the present case that a condition needs, and that are missing or not of the type that it needs."""
    match tree:
        case ["field", ["case"], name]:
            value = as_number(case.get(name)) if wanted is float else case.get(name)
            if value is None or (wanted is bool and type(value) is not bool):
                yield name
        case [sign, *parts]:
            wanted = bool if sign in LOGIC else float if sign in (*_ORDER, *_ARITHMETIC, "function") else None
            for part in parts:
                yield from unusable(part, case, wanted) if isinstance(part, list) else ()


def plain(value: Any) -> Any:
    """A rate stands for its value, and a history has none."""
    return value.value if isinstance(value, Rate) else None if isinstance(value, History) else value


def as_number(value: Any) -> float | None:
    """Text that reads as a number is one, since a Decimal and a command line's input travel as text."""
    try:
        number = float(plain(value))
    except (TypeError, ValueError, OverflowError):
        return None
    return number if abs(number) < 1e100 else None  # so that no sum overflows


def _numbers(values: Iterable[Any]) -> list[float]:
    return [number for value in values if (number := as_number(value)) is not None]


def _operate(sign: str, operands: list[Any]) -> Any:
    if sign == "list":
        return operands
    if sign in ("and", "or"):
        decisive = sign == "or"
        if any(each is decisive for each in operands):
            return decisive
        return not decisive if all(type(each) is bool for each in operands) else None
    if any(each is None for each in operands):
        return None
    if sign == "not":
        return not operands[0] if type(operands[0]) is bool else None
    if sign == "in":
        return any(_same(operands[0], each) for each in operands[1]) if isinstance(operands[1], list) else None
    if sign in ("==", "!="):
        return _same(*operands) == (sign == "==")
    if len(numbers := _numbers(operands)) < len(operands) or (sign == "/" and not numbers[1]):
        return None
    if sign in _ORDER:
        return _ORDER[sign](*numbers)
    return as_number(_ARITHMETIC[sign](*numbers) if numbers[1:] else -numbers[0])


def _same(left: Any, right: Any) -> bool:
    return bool(left == right or (as_number(left) is not None and as_number(left) == as_number(right)))


def _quantile(ordered: list[float], share: float | None) -> float | None:
    if not ordered or share is None or not 0 <= share <= 1:
        return None
    below, beyond = divmod(share * (len(ordered) - 1), 1)
    return ordered[int(below)] * (1 - beyond) + ordered[min(int(below) + 1, len(ordered) - 1)] * beyond
