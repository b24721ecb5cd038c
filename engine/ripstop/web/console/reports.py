"""The pages that report on oversight: how each tool's approvals are decided, and where each ladder stands."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from fastapi import Request, Response

from ripstop.autonomy.evidence import agreement, figure
from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import edits
from ripstop.journal.lifecycle.admission import IN_ADVANCE
from ripstop.journal.lifecycle.approvals import is_open
from ripstop.journal.reads import console
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.shapes import Packed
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
    waits: list[float] = field(default_factory=list)  # one for each decision that a person was asked for

    def count(self, call: StepRow, decision: dict[str, Any], is_edited: bool) -> None:
        # A step that ended with no attempt took over an earlier call's outcome, and that call's decision with it.
        is_reused = call.status in (StepStatus.SUCCEEDED, StepStatus.FAILED) and not call.attempt
        if is_open(call):
            self.open += 1
        elif call.status == StepStatus.EXPIRED:
            self.expired += 1
        elif "decision" in decision and not is_reused:
            if decision.get("comment") != IN_ADVANCE:
                self.waits.append(max(decision["at"] - (call.asked_at or 0), 0))
            if decision["decision"] == "reject":
                self.rejected += 1
            elif is_edited:
                self.edited += 1
            else:
                self.unchanged += 1

    @property
    def decided(self) -> int:
        return self.unchanged + self.edited + self.rejected

    @property
    def approval_rate(self) -> float:
        return (self.unchanged + self.edited) / self.decided

    @property
    def median_wait(self) -> float:
        return median(self.waits)

    @property
    def is_waved_through(self) -> bool:
        return self.decided >= _ENOUGH and self.unchanged >= _WAVED * self.decided


def _gates(journal: Journal, calls: list[StepRow]) -> dict[str, Gate]:
    decisions = [codec.loads(call.decision) or {} for call in calls]
    # Format 1 stored an edit even if it changed nothing.
    with_edits = [call.approval_id or "" for call, made in zip(calls, decisions, strict=True) if made.get("edit")]
    asked = console.requests(journal, with_edits) if with_edits else {}
    gates: dict[str, Gate] = defaultdict(Gate)
    for call, made in zip(calls, decisions, strict=True):
        step = asked.get(call.approval_id)
        changed = step and edits.changes(step, Packed(made["edit"], codec.types_of(call.decision))).plain
        gates[call.name].count(call, made, bool(changed))
    return gates


@router.get("/gates")
def gates_page(request: Request, client: ViewersClient) -> Response:
    calls = console.gated_calls(journal_of(request), client._connection.reader, _DAYS * 86_400, _MOST_CALLS)
    gates = _gates(journal_of(request), calls)
    return page(
        request,
        "gates",
        gates=sorted(gates.items(), key=lambda named: (-named[1].decided, named[0])),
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
