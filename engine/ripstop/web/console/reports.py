"""The pages that report on oversight: how each tool's approvals are decided, and where each ladder stands."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median

from fastapi import Request, Response

from ripstop.autonomy.evidence import agreement, figure
from ripstop.journal.lifecycle.approvals import is_open
from ripstop.journal.reads import console
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.states import StepStatus
from ripstop.web.access import journal_of
from ripstop.web.console.login import ViewersClient
from ripstop.web.console.pages import new_router, page

_MOST_GROUPS = 200
_DAYS, _MOST_CALLS = 30, 20_000
_ENOUGH, _WAVED = 20, 0.98

router = new_router()


@dataclass
class Gate:
    unchanged: int = 0
    edited: int = 0
    rejected: int = 0
    expired: int = 0
    open: int = 0
    waits: list[float] = field(default_factory=list)  # one for each decision

    def count(self, call: StepRow) -> None:
        decision = codec.loads(call.decision) or {}
        if is_open(call):
            self.open += 1
        elif call.status == StepStatus.EXPIRED:
            self.expired += 1
        elif "decision" in decision:  # a call that was withdrawn, or reused an earlier result, asked nobody
            self.waits.append(decision["at"] - call.created_at)
            if decision["decision"] == "reject":
                self.rejected += 1
            elif decision.get("edit"):
                self.edited += 1
            else:
                self.unchanged += 1

    @property
    def approval_rate(self) -> float:
        return (self.unchanged + self.edited) / len(self.waits)

    @property
    def median_wait(self) -> float:
        return median(self.waits)

    @property
    def is_waved_through(self) -> bool:
        return len(self.waits) >= _ENOUGH and self.unchanged >= _WAVED * len(self.waits)


@router.get("/gates")
def gates_page(request: Request, client: ViewersClient) -> Response:
    calls = console.gated_calls(journal_of(request), client._connection.reader, _DAYS * 86_400, _MOST_CALLS)
    gates: dict[str, Gate] = defaultdict(Gate)
    for call in calls:
        gates[call.name].count(call)
    return page(
        request,
        "gates",
        gates=sorted(gates.items(), key=lambda named: (-len(named[1].waits), named[0])),
        period=f"The last {_DAYS} days" if len(calls) < _MOST_CALLS else f"The newest {_MOST_CALLS:,} calls",
        enough=_ENOUGH,
        waved=_WAVED,
    )


@router.get("/ladders")
def ladders_page(request: Request, client: ViewersClient, decision: str = "") -> Response:
    """Each group's rung, its evidence, and what the next rung still needs."""
    ladders = client.ladders
    found = sorted(ladders.standings(decision.strip() or None), key=lambda each: each.problem is None)
    return page(
        request,
        "ladders",
        standings=found[:_MOST_GROUPS],
        more=len(found[_MOST_GROUPS:]),
        agreement=agreement,
        figure=figure,
    )
