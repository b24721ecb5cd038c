"""All of a run's budgets, and the calls that wait for room in them.

It is deterministic code in the execution. It works by callbacks and has no task of its own, so it goes on serving
cleanups and children while the run is being stopped.
"""

import asyncio
import contextvars
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Protocol

from ripstop.errors import BudgetExceeded, Rejected
from ripstop.kernel import codec
from ripstop.kernel.budgets.accounts import Account, Accounts, Call, Slice
from ripstop.kernel.budgets.budget import LARGEST_LIMIT, Budget, Spend, check_budget
from ripstop.kernel.budgets.reservations import Reservation
from ripstop.kernel.endings import Stop
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.loop import WorkflowLoop
from ripstop.kernel.records import DRAW, GRANT, SHARE, SPEND, TOP_UP, Command, Kind, Request, Start

ACCOUNTS: contextvars.ContextVar[Accounts] = contextvars.ContextVar("ripstop_accounts", default=())
RUN = "run"  # the name of the workflow's own budget
SHARED = codec.dumps({"shared": True})
log = logging.getLogger("ripstop.workflow")

_COUNT = {"type": "integer", "minimum": 0, "maximum": LARGEST_LIMIT}
_DOLLARS = {"format": "decimal", "anyOf": [_COUNT | {"type": "number"}, {"type": "string"}]}
_PAST_THE_EDGE = 0.001  # so that rounding cannot wake a run just before its window

Wait = tuple[Account, str]  # an account, and how it waits: pause or sleep


class Recorder(Protocol):
    """The part of an execution through which budgets reach the journal."""

    start: Start
    loop: WorkflowLoop

    @property
    def replaying(self) -> bool: ...
    def next_key(self, name: str) -> str: ...
    def pin(self, key: str, name: str, facts: dict[str, Any] | None) -> Any: ...
    def note(self, under: str, name: str, facts: dict[str, Any]) -> None: ...
    def issue_under(self, key: str, command: Command, shielded: bool) -> StepFuture: ...


class Bookkeeper:
    def __init__(self, recorder: Recorder, stop: Stop, root: str) -> None:
        self.recorder, self._loop, self._stop, self._root = recorder, recorder.loop, stop, root
        self._inherited = codec.loads(recorder.start.budgets) or {}
        self.shared = bool(self._inherited.get("shared"))  # each call needs room in the parent run's budgets too
        self._named: dict[str, Account] = {}
        self._entered: Counter[str] = Counter()
        self._waiting: list[Reservation] = []
        self._waits: dict[Wait, StepFuture] = {}
        self._recheck_due = False

    @property
    def applies(self) -> bool:
        """Whether a model call made by the running code counts against any budget."""
        return bool(ACCOUNTS.get()) or self.shared

    @contextmanager
    def within(self, budget: Budget | None, name: str | None, label: str) -> Iterator[Account]:
        account, outer = self.open(check_budget(budget, "budget="), name, label), ACCOUNTS.get()
        if account.budget and account not in outer:
            ACCOUNTS.set((*outer, account))
        try:
            yield account
        finally:
            ACCOUNTS.set(outer)

    async def reserve(self, call: Call) -> Reservation:
        reservation = self.request(call, ACCOUNTS.get(), self._loop.cleaning_up())
        try:
            refusal = await reservation.decided
            if refusal and not reservation.shielded and self._stop.under_way and self.recorder.start.format > 1:
                await self._loop.create_future()  # the stop cancels this task, once the run's effects have settled
        except asyncio.CancelledError:
            reservation.close(Spend())
            raise
        if refusal:
            raise BudgetExceeded(refusal)
        return reservation

    def open(self, budget: Budget | None, name: str | None, label: str) -> Account:
        if name in self._named:
            return self._named[name]
        if name is None:
            key = self.recorder.next_key("budget")
        else:
            self._entered[name] += 1
            key = f"{self._root}budget:{name}#{self._entered[name]}"
        account = self._pinned(budget, key, label)
        if name is not None and account.budget:
            self._named[name] = account
            if carried := self._inherited.get("accounts", {}).get(name):
                account.resume(carried)
        return account

    def open_for_child(self, budget: Budget | None, child: str) -> Account | None:
        account = self._pinned(budget, f"{child}/budget", f"The budget of child {child}")
        return account if account.budget else None

    def _pinned(self, budget: Budget | None, key: str, label: str) -> Account:
        """Open an account. Its limits are recorded, so a replay uses those even if the code has changed."""
        figures = self.recorder.pin(key, "budget", budget.to_plain() if budget else None)
        return Account(label, key, Budget.from_plain(figures) if figures else None, self._loop.time)

    def carry(self) -> str | None:
        """What `continue_as_new` passes on."""
        accounts = self._inherited.get("accounts", {}) | {name: each.carry() for name, each in self._named.items()}
        return codec.dumps({"shared": self.shared, "accounts": accounts}) if accounts or self.shared else None

    def request(self, call: Call, accounts: Accounts, shielded: bool, slice: Slice | None = None) -> Reservation:
        reservation = Reservation(call, accounts, self._loop.create_future(), self._closed, shielded, slice)
        self._waiting.append(reservation)
        self.recheck()
        return reservation

    def recheck(self) -> None:
        """Schedule another look at the waiting calls."""
        if (self._waiting or self._waits) and not self._recheck_due:
            self._recheck_due = True
            self._loop.call_soon(self._serve, context=contextvars.Context())

    def _serve(self) -> None:
        self._recheck_due = False
        blocked: set[Account] = set()  # first come, first served: small calls must not starve a large one
        wanted: set[Wait] = set()
        crowded: set[Accounts] = set()  # budgets with no room for a child's slice; later children queue behind it

        def waits(reservation: Reservation) -> bool:
            if not reservation.shielded and not blocked.isdisjoint(reservation.accounts):
                return True
            if (slice := reservation.slice) and not slice.begun and (slice.around in crowded or not slice.begin()):
                crowded.add(slice.around)
                return True
            return self._waits_on(reservation, blocked, wanted)

        self._waiting = [each for each in self._waiting if each.is_waiting and waits(each)]
        for wait in [wait for wait in self._waits if wait not in wanted and wait[0] not in blocked]:
            self._waits.pop(wait).cancel()

    def _waits_on(self, reservation: Reservation, blocked: set[Account], wanted: set[Wait]) -> bool:
        """Grant or refuse a reservation, or else ask for what it needs. Returns whether it still waits."""
        call, accounts = reservation.call, reservation.accounts
        lacking = {account: reason for account in accounts if (reason := account.shortfall(call))}
        for account in lacking:
            account.turned_away = True
        if refusal := _refusal(reservation, lacking):
            reservation.refuse(refusal)
            return False
        for account, reason in lacking.items():
            blocked.add(account)
            wanted.update(self._await_more(account, reason, reservation))
        if lacking:
            return True
        replies = [call.reply_within(account.left()) for account in accounts]
        reply = min((each for each in replies if each is not None), default=call.max_tokens)
        if full := [account for account in accounts if call.short_of(account.free(), reply)]:
            blocked.update(full)
            return True
        reservation.take(reply)
        if self.shared:
            self._ask_parent(reservation)
        else:
            reservation.decided.set_result(None)
        return False

    def _await_more(self, account: Account, reason: str, reservation: Reservation) -> list[Wait]:
        """Ask for a top-up or wait for the next window. All the calls that wait for an account use the same step."""
        commands = {}
        if (delay := account.until_next_window()) is not None:
            text = codec.dumps({"seconds": delay, "reason": reason})
            commands[account, "sleep"] = Command(Kind.TIMER, "window", text, delay=delay + _PAST_THE_EDGE)
        if account.budget and account.remedy(reservation.call) == "pause":
            commands[account, "pause"] = _top_up(account.budget, reason)
        for wait, command in commands.items():
            if wait not in self._waits or (reservation.shielded and self._waits[wait].withdrawn):
                self._waits[wait] = future = self.recorder.issue_under(account.key, command, reservation.shielded)
                future.add_done_callback(partial(self._waited, wait))
        return list(commands)

    def _waited(self, wait: Wait, future: Any) -> None:
        if self._waits.get(wait) is future:
            del self._waits[wait]
        if wait[1] == "pause" and not future.cancelled():
            if isinstance(refusal := future.exception(), Rejected):
                wait[0].refused_by = refusal.by + (f" ({refusal.comment})" if refusal.comment else "")
            else:
                wait[0].top_up(Spend.from_plain(future.result()))
        self.recheck()

    def _ask_parent(self, reservation: Reservation) -> None:
        call = asdict(replace(reservation.call, max_tokens=reservation.max_tokens))
        command = Command(Kind.BUDGET, DRAW, codec.dumps({"call": call, "shielded": reservation.shielded}))
        reservation.draw = future = self.recorder.issue_under(f"{self._root}parent", command, reservation.shielded)

        def answered(_: object) -> None:
            if future.cancelled() or not reservation.is_waiting:
                return
            if refusal := future.result()["refusal"]:
                reservation.refuse(refusal)
            else:
                reservation.take(future.result()["max_tokens"])
                reservation.decided.set_result(None)

        future.add_done_callback(answered)
        future.on_kept_back = lambda: reservation.close(Spend())

    def _closed(self, reservation: Reservation, cost: Spend) -> None:
        for account in reservation.accounts:
            if warning := account.charge(cost):
                self.recorder.note(account.key, "budget_warning", {"message": warning})
                if not self.recorder.replaying:
                    log.warning("%s", warning, extra={"run": self.recorder.start.run})
        if reservation.slice:
            reservation.slice.renew()
        if reservation.draw:
            reservation.draw.cancel()
            self.recorder.note(reservation.draw.key, SPEND, {"draw": reservation.draw.key, **cost.to_plain()})
        self.recheck()


def _refusal(reservation: Reservation, lacking: dict[Account, str]) -> str | None:
    for account in reservation.accounts:
        if not reservation.call.priced and "usd" in account.left():
            return (
                f"{account.label} limits dollars, and {reservation.call.model} has no known price. "
                "Give the model a price, or limit tokens= or calls= instead."
            )
    for account, reason in lacking.items():
        if account.refused_by:
            return f"{reason} {account.refused_by} rejected a top-up."
        if account.remedy(reservation.call) == "stop":
            return f'{reason} Raise the limit, or set on_limit="pause" to wait for a top-up.'
    return None


def _top_up(budget: Budget, reason: str) -> Command:
    """An approval whose arguments are the amounts to add."""
    again = {unit: value for unit, value in budget.to_plain().items() if unit in budget.limits}
    properties = {unit: _DOLLARS if unit == "usd" else _COUNT for unit in again}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    request = Request(role=budget.role, schema=schema)
    return Command(Kind.BUDGET, TOP_UP, codec.dumps({"reason": reason, **again}), request=request)


class ChildBudget:
    """Makes a reservation in the parent run for each call that a child asks for. `own` is the child's own budget."""

    def __init__(self, bookkeeper: Bookkeeper, child: str, around: Accounts, own: Account | None) -> None:
        self._recorder, self._bookkeeper, self._child = bookkeeper.recorder, bookkeeper, child
        self._accounts = (*around, own) if own else around
        self._reservations: dict[str, Reservation] = {}  # by the key of the child's draw
        self._slice = Slice(own, around) if own else None

    def listen(self, after: int = 0) -> None:
        """Wait for the child's next requests. The wait is shielded, since a child may call a model as it cleans up."""
        command = Command(Kind.BUDGET, SHARE, codec.dumps({"after": after}), digest=self._child)
        self._recorder.issue_under(self._child, command, shielded=True).add_done_callback(self._heard)

    def _heard(self, future: Any) -> None:
        news: dict[str, Any] = {"draws": {}, "spends": [], "ended": True} if future.cancelled() else future.result()
        for draw, asked in {} if news["ended"] else news["draws"].items():
            call = Call(**asked["call"])
            reservation = self._bookkeeper.request(call, self._accounts, asked["shielded"], self._slice)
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
