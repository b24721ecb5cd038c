"""The room that one model call takes in its budgets, from its request until its cost is known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from ripstop.kernel.budgets.accounts import Accounts, Call, Slice
from ripstop.kernel.budgets.budget import Spend
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.loop import Future


@dataclass(eq=False)
class Reservation:
    """Only the first call that closes a reservation counts, so a `finally` may safely charge it again."""

    call: Call
    accounts: Accounts
    decided: Future  # gives None once the call may be made, or else the reason why it may not
    on_close: Callable[["Reservation", Spend], None]
    shielded: bool
    slice: Slice | None  # of the child run that asked

    def __post_init__(self) -> None:
        self.max_tokens, self.size, self.closed = self.call.max_tokens, Spend(), False
        self.draw: StepFuture | None = None  # the step that asked the parent run for the same room

    @property
    def is_waiting(self) -> bool:
        return not (self.closed or self.decided.done())

    def refuse(self, reason: str) -> None:
        self.close(Spend())
        self.decided.set_result(reason)

    def charge(self, usage: Mapping[str, Any] | None) -> None:
        """Charge what the provider reported. Whatever it did not report is charged at the whole reservation."""
        cost = self.size
        if usage and usage.get("known", True) and usage.get("tokens") is not None:
            cost = replace(cost, tokens=usage["tokens"])
            if usage.get("usd") is not None:
                cost = replace(cost, usd=Decimal(usage["usd"]))
        self.close(cost)

    def release(self) -> None:
        """Charge one call and no tokens: the request was made, and nothing was billed."""
        self.close(Spend(calls=1))

    def close(self, cost: Spend) -> None:
        if not self.closed:
            self.closed = True
            self._resize(Spend())
            self.on_close(self, cost)

    def take(self, max_tokens: int | None) -> None:
        self.max_tokens = max_tokens
        self._resize(self.call.cost(max_tokens))

    def _resize(self, size: Spend) -> None:
        for account in self.accounts:
            account.reserved += size - self.size
        self.size = size
