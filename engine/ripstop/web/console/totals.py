"""Exact sums of the amounts in a list of calls."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Context, Decimal
from typing import Any, NamedTuple

from ripstop.client import ApprovalInfo
from ripstop.kernel import codec
from ripstop.web.console import amounts

_EXACT = Context(prec=3 * amounts.DIGITS)


@dataclass
class Total:
    """One argument of one tool, over the `calls` that agree in `units`. `unsummed` counts values that are no number."""

    tool: str
    argument: str
    units: dict[str, Any]
    sum: Decimal = Decimal(0)
    calls: set[int] = field(default_factory=set)
    unsummed: int = 0

    @property
    def figure(self) -> str:
        return f"{self.sum:,f}"

    @property
    def is_in_its_currency(self) -> bool:
        """Whether the figure is an `amount` whose one unit is the `currency` next to it. Cents are not."""
        within, dot, name = self.argument.rpartition(".")
        return name == "amount" and list(self.units) == [f"{within}{dot}currency"]


class Totals(NamedTuple):
    sums: list[Total]
    left_out: int  # how many calls are in none of them


def of(approvals: Iterable[ApprovalInfo]) -> Totals:
    totals: dict[tuple[str, str, str], Total] = {}
    listed = list(approvals)
    for n, approval in enumerate(listed):
        for amount in amounts.find(approval.arguments, approval.amounts):
            name, units = amounts.label(amount.path), dict(sorted(amount.units.items()))
            total = totals.setdefault((approval.name, name, codec.dumps(units)), Total(approval.name, name, units))
            if amount.number is None:
                total.unsummed += 1
            else:
                total.sum = _EXACT.add(total.sum, amount.number)
                total.calls.add(n)
    sums = [total for _, total in sorted(totals.items()) if total.calls]
    return Totals(sums, len(listed) - len({n for total in sums for n in total.calls}))
