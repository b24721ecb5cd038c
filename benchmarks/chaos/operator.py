"""A scripted operator: it decides approvals as planned, and resolves doubts truthfully from the ledger.

It never touches a step that has a reconcile function: the engine must settle those by itself.
"""

import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from benchmarks.chaos.bank import Ledger
from benchmarks.chaos.fleet import Fleet
from benchmarks.chaos.plans import Plan
from ripstop import AlreadyDecided, Client, Conflict, DatabaseUnavailable, NotFound, Run
from ripstop.client import ApprovalInfo, StepInfo

_EVERY = 0.25


class Operator:
    def __init__(self, client: Client, ledger: Ledger, fleet: Fleet, plans: Iterable[Plan]) -> None:
        self._client, self._ledger, self._fleet = client, ledger, fleet
        self._payments = {payment.name: payment for plan in plans for payment in plan.payments}
        self.done: Counter[str] = Counter()
        self.leave = threading.Event()

    def work(self) -> None:
        while not self.leave.wait(_EVERY):
            with suppress(DatabaseUnavailable):
                for approval in self._client.approvals():
                    self._decide(approval)
                for info in self._client.runs("in_doubt", limit=1000):
                    run = self._client.get(info.id)
                    for step in run.steps():
                        if step.status == "in_doubt" and self._payments[step.input["payment"]].style == "blind":
                            self._resolve(run, step)

    def _decide(self, approval: ApprovalInfo) -> None:
        payment = self._payments[approval.arguments["payment"]]
        with suppress(AlreadyDecided):  # by this very call, whose reply an outage lost
            if payment.decision == "reject":
                self._client.reject(approval.id, by="manager")
            else:
                edit = {"amount": payment.due} if payment.decision == "edit" else None
                self._client.approve(approval.id, by="manager", edit=edit)

    def _resolve(self, run: Run[int], step: StepInfo) -> None:
        assert step.worker is not None
        _, pid, _ = step.worker.rsplit("-", 2)
        if self._fleet.may_still_act(int(pid)):
            return
        with suppress(Conflict, NotFound):  # a late result came first, or the call still has its lease
            if paid := self._ledger.amounts(step.input["payment"]):
                run.resolve(step.key, result=paid[0], by="operator")
                self.done["happened"] += 1
            else:
                run.resolve(step.key, retry=True, by="operator")
                self.done["retry"] += 1
