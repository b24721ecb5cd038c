"""Lets a child run use its parent's budgets. The parent makes a reservation for each call that the child asks for."""

from functools import partial
from typing import Any

from ripstop.kernel import codec
from ripstop.kernel.budgets.accounts import Account, Accounts, Call, Slice
from ripstop.kernel.budgets.bookkeeper import Bookkeeper
from ripstop.kernel.budgets.budget import Spend
from ripstop.kernel.budgets.reservations import Reservation
from ripstop.kernel.records import GRANT, SHARE, Command, Kind


class ChildBudget:
    """`own` is the budget that the parent gave this child alone."""

    def __init__(self, bookkeeper: Bookkeeper, child: str, around: Accounts, own: Account | None) -> None:
        self._recorder, self._bookkeeper, self._child = bookkeeper.recorder, bookkeeper, child
        self._accounts = (*around, own) if own else around
        self._reservations: dict[str, Reservation] = {}  # by the key of the child's draw
        self._slice = Slice(own, around) if own else None

    def listen(self, after: int = 0) -> None:
        """Shielded, since a child that is being stopped may still call a model as it cleans up."""
        command = Command(Kind.BUDGET, SHARE, codec.dumps({"after": after}), digest=self._child)
        self._recorder.issue_under(self._child, command, shielded=True).add_done_callback(self._heard)

    def _heard(self, future: Any) -> None:
        news: dict[str, Any] = {"draws": {}, "spends": [], "ended": True} if future.cancelled() else future.result()
        for draw, asked in {} if news["ended"] else news["draws"].items():
            reservation = self._bookkeeper.request(
                Call(**asked["call"]), self._accounts, asked["shielded"], self._slice
            )
            self._reservations[draw] = reservation
            reservation.decided.add_done_callback(partial(self._answer, draw, reservation))
        for spend in news["spends"]:
            if spend["draw"] in self._reservations:
                self._reservations.pop(spend["draw"]).close(Spend.from_plain(spend))
        if news["ended"]:
            self._end()
        else:
            self.listen(news["position"])

    def _answer(self, draw: str, reservation: Reservation, decided: Any) -> None:
        answer = {"max_tokens": reservation.max_tokens, "refusal": decided.result()}
        self._recorder.note(f"{self._child}/{draw}", GRANT, {"child": self._child, "draw": draw} | answer)

    def _end(self) -> None:
        for reservation in self._reservations.values():  # the child was cut off, perhaps in the middle of these calls
            reservation.charge(None)
        if self._slice:
            self._slice.end()
            self._bookkeeper.recheck()
