"""A parent's side of sharing its budgets with one child run: it takes a hold for each call that the child asks for."""

from functools import partial
from typing import Any

from ripstop.kernel import codec
from ripstop.kernel.budgets.accounts import Account, Call, Slice
from ripstop.kernel.budgets.budget import Spend
from ripstop.kernel.budgets.reservations import Hold
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import GRANT, SHARE, Command, Kind


class Share:
    """`own` is the budget that the parent gave this child alone."""

    def __init__(self, execution: Execution, child: str, around: tuple[Account, ...], own: Account | None) -> None:
        self._execution, self._bookkeeper, self._child = execution, execution.bookkeeper, child
        self._accounts = (*around, own) if own else around
        self._holds: dict[str, Hold] = {}  # by the key of the child's draw
        self._slice = Slice(own, around) if own else None

    def listen(self, after: int = 0) -> None:
        """Shielded, since a child that is being stopped may still call a model as it cleans up."""
        command = Command(Kind.BUDGET, SHARE, codec.dumps({"after": after}), digest=self._child)
        self._execution.issue_under(self._child, command, shielded=True).add_done_callback(self._heard)

    def _heard(self, future: Any) -> None:
        news: dict[str, Any] = {"draws": {}, "spends": [], "ended": True} if future.cancelled() else future.result()
        for draw, asked in {} if news["ended"] else news["draws"].items():
            call = Call(**asked["call"])
            hold = self._holds[draw] = self._bookkeeper.request(call, self._accounts, asked["shielded"], self._slice)
            hold.decided.add_done_callback(partial(self._answer, draw, hold))
        for spend in news["spends"]:
            if spend["draw"] in self._holds:
                self._holds.pop(spend["draw"]).close(Spend.from_plain(spend))
        if news["ended"]:
            self._end()
        else:
            self.listen(news["position"])

    def _answer(self, draw: str, hold: Hold, decided: Any) -> None:
        grant = {"child": self._child, "draw": draw, "max_tokens": hold.max_tokens, "refusal": decided.result()}
        self._execution.note(f"{self._child}/{draw}", GRANT, grant)

    def _end(self) -> None:
        for hold in self._holds.values():  # the child was cut off, perhaps in the middle of these calls
            hold.settle(None)
        if self._slice:
            self._slice.end()
            self._bookkeeper.stir()
