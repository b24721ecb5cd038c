"""Exact sums of the amounts in a list of calls."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from decimal import Context, Decimal, InvalidOperation
from typing import Any

from ripstop.client import ApprovalInfo
from ripstop.kernel import codec

_UNIT = re.compile(r"currenc|ccy|denom|(?:^|_)(?:curr?|units?|asset|coin|symbol)(?:_|$)", re.IGNORECASE)
_DIGITS = 100  # on each side of the point
_EXACT = Context(prec=3 * _DIGITS)


@dataclass
class Total:
    """One argument of one tool, over the calls that agree in `units`. `unsummed` counts those that hold no number."""

    tool: str
    argument: str
    units: dict[str, Any]
    sum: Decimal = Decimal(0)
    calls: int = 0
    unsummed: int = 0

    @property
    def figure(self) -> str:
        return f"{self.sum:,f}"


def of(approvals: Iterable[ApprovalInfo]) -> list[Total]:
    totals: dict[tuple[str, str, str], Total] = {}
    for approval in approvals:
        units = dict(sorted(_units(approval.arguments, approval.amounts), key=lambda unit: unit[0]))
        for name in approval.amounts:
            total = totals.setdefault((approval.name, name, codec.dumps(units)), Total(approval.name, name, units))
            if (number := _number(approval.arguments.get(name))) is None:
                total.unsummed += 1
            else:
                total.sum, total.calls = _EXACT.add(total.sum, number), total.calls + 1
    return [total for _, total in sorted(totals.items()) if total.calls]


def _units(arguments: dict[str, Any], amounts: Collection[str], within: str = "") -> Iterator[tuple[str, Any]]:
    """The arguments, and members of arguments, whose names say that they hold a currency or another unit."""
    for name, value in arguments.items():
        if _UNIT.search(name) and name not in amounts:
            yield within + name, value
        elif isinstance(value, dict):
            yield from _units(value, (), f"{within}{name}.")


def _number(value: Any) -> Decimal | None:
    if type(value) not in (str, int, float):
        return None
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    exponent = number.as_tuple().exponent
    return number if isinstance(exponent, int) and exponent >= -_DIGITS and number.adjusted() < _DIGITS else None
