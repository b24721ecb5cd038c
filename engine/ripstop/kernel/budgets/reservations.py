"""The room that one model call takes in its budgets, from when it asks until its cost is known."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

from ripstop.kernel.budgets.accounts import Account, Call, Slice
from ripstop.kernel.budgets.budget import Spend
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.loop import Future


class Hold:
    """`decided` gives None once the call may be made, or why it may not. Only the first way of closing it counts."""

    def __init__(
        self,
        call: Call,
        accounts: tuple[Account, ...],
        decided: Future,
        on_close: Callable[["Hold", Spend], None],
        shielded: bool,
    ) -> None:
        self.call, self.accounts, self.decided, self.shielded = call, accounts, decided, shielded
        self.max_tokens = call.max_tokens
        self.size = Spend()
        self.draw: StepFuture | None = None  # the step that asked the parent run for the same room
        self.slice: Slice | None = None  # of the child that asked
        self.closed = False
        self._on_close = on_close

    def settle(self, usage: Mapping[str, Any] | None, lost_attempts: int = 0) -> None:
        """Charge what the provider reported. What it did not report costs the whole hold."""
        cost = self.size
        if usage and usage.get("known", True) and usage.get("tokens") is not None:
            cost = replace(cost, tokens=usage["tokens"])
            if usage.get("usd") is not None:
                cost = replace(cost, usd=Decimal(usage["usd"]))
        self.close(sum([self.size] * lost_attempts, cost))

    def release(self) -> None:
        """The request was made, and nothing was billed."""
        self.close(Spend(calls=1))

    def close(self, cost: Spend) -> None:
        if not self.closed:
            self.closed = True
            self._resize(Spend())
            self._on_close(self, cost)

    def take(self, max_tokens: int | None) -> None:
        self.max_tokens = max_tokens
        self._resize(self.call.cost(max_tokens))

    def _resize(self, size: Spend) -> None:
        for account in self.accounts:
            account.held += size - self.size
        self.size = size
