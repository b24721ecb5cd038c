"""All of a run's budgets, and the calls that wait for room in them.

It is deterministic code in the execution. It works by callbacks and has no task of its own, so it goes on serving
cleanups and children while the run is being stopped.
"""

import contextvars
import logging
from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ripstop.errors import Rejected
from ripstop.kernel import codec
from ripstop.kernel.budgets.accounts import Account, Call, Slice
from ripstop.kernel.budgets.budget import LARGEST_LIMIT, Budget, Spend
from ripstop.kernel.budgets.reservations import Hold
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.records import DRAW, SPEND, TOP_UP, Command, Kind, Request

if TYPE_CHECKING:
    from ripstop.kernel.execution import Execution

ACCOUNTS: contextvars.ContextVar[tuple[Account, ...]] = contextvars.ContextVar("ripstop_accounts", default=())
RUN = "run"  # the name of the workflow's own budget
SHARED = codec.dumps({"shared": True})
log = logging.getLogger("ripstop.workflow")

_COUNT = {"type": "integer", "minimum": 0, "maximum": LARGEST_LIMIT}
_DOLLARS = {"format": "decimal", "anyOf": [_COUNT | {"type": "number"}, {"type": "string"}]}
_PAST_THE_EDGE = 0.001  # so that rounding cannot wake a run just before its window

Wait = tuple[Account, str]  # and what for: pause or sleep


class Bookkeeper:
    def __init__(self, execution: "Execution", root: str) -> None:
        self._execution, self._loop, self._root = execution, execution.loop, root
        self._inherited = codec.loads(execution.start.budgets) or {}
        self.shared = bool(self._inherited.get("shared"))  # each call needs room in the parent run's budgets too
        self._named: dict[str, Account] = {}
        self._entered: Counter[str] = Counter()
        self._waiting: list[Hold] = []
        self._waits: dict[Wait, StepFuture] = {}
        self._stirred = False

    def open(self, budget: Budget | None, name: str | None, label: str) -> Account:
        if name in self._named:
            return self._named[name]
        if name is None:
            key = self._execution.next_key("budget")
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
        """The figures are recorded, and a replay takes those, whatever the code says by then."""
        figures = self._execution.pin(key, "budget", budget.to_plain() if budget else None)
        return Account(label, key, Budget.from_plain(figures) if figures else None, self._loop.time)

    def carry(self) -> str | None:
        """What `continue_as_new` passes on."""
        accounts = self._inherited.get("accounts", {}) | {name: each.carry() for name, each in self._named.items()}
        return codec.dumps({"shared": self.shared, "accounts": accounts}) if accounts or self.shared else None

    def request(self, call: Call, accounts: tuple[Account, ...], shielded: bool, slice: Slice | None = None) -> Hold:
        hold = Hold(call, accounts, self._loop.create_future(), self._closed, shielded)
        hold.slice = slice
        self._waiting.append(hold)
        self.stir()
        return hold

    def stir(self) -> None:
        """Look at the waiting calls again, soon."""
        if (self._waiting or self._waits) and not self._stirred:
            self._stirred = True
            self._loop.call_soon(self._serve, context=contextvars.Context())

    def _serve(self) -> None:
        self._stirred = False
        blocked: set[Account] = set()  # first come, first served: small calls must not starve a large one
        wanted: set[Wait] = set()
        crowded: set[tuple[Account, ...]] = set()  # those around a slice that cannot begin; later ones queue behind it

        def waits(hold: Hold) -> bool:
            if not hold.shielded and not blocked.isdisjoint(hold.accounts):
                return True
            if (slice := hold.slice) and not slice.begun and (slice.around in crowded or not slice.begin()):
                crowded.add(slice.around)
                return True
            return self._waits_on(hold, blocked, wanted)

        self._waiting = [hold for hold in self._waiting if not (hold.closed or hold.decided.done()) and waits(hold)]
        for wait in [wait for wait in self._waits if wait not in wanted and wait[0] not in blocked]:
            self._waits.pop(wait).cancel()

    def _waits_on(self, hold: Hold, blocked: set[Account], wanted: set[Wait]) -> bool:
        """Grant or refuse a hold, or else see to it that what it waits for will come."""
        call = hold.call
        lacking = {account: reason for account in hold.accounts if (reason := account.lacks(call))}
        for account in lacking:
            account.turned_away = True
        if refusal := _refusal(hold, lacking):
            hold.close(Spend())
            hold.decided.set_result(refusal)
            return False
        for account, reason in lacking.items():
            blocked.add(account)
            wanted.update(self._await_more(account, reason, hold))
        if lacking:
            return True
        replies = [call.reply_within(account.left()) for account in hold.accounts]
        reply = min((each for each in replies if each is not None), default=call.max_tokens)
        if full := [account for account in hold.accounts if call.short_of(account.free(), reply)]:
            blocked.update(full)
            return True
        hold.take(reply)
        if self.shared:
            self._draw(hold)
        else:
            hold.decided.set_result(None)
        return False

    def _await_more(self, account: Account, reason: str, hold: Hold) -> list[Wait]:
        """One question and one timer serve all the calls that wait for an account."""
        commands = {}
        if (delay := account.until_next_window()) is not None:
            text = codec.dumps({"seconds": delay, "reason": reason})
            commands[account, "sleep"] = Command(Kind.TIMER, "window", text, delay=delay + _PAST_THE_EDGE)
        if account.budget and account.remedy(hold.call) == "pause":
            commands[account, "pause"] = _top_up(account.budget, reason)
        for wait, command in commands.items():
            if wait not in self._waits or (hold.shielded and self._waits[wait].withdrawn):
                self._waits[wait] = future = self._execution.issue_under(account.key, command, hold.shielded)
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
        self.stir()

    def _draw(self, hold: Hold) -> None:
        asked = {"call": asdict(replace(hold.call, max_tokens=hold.max_tokens)), "shielded": hold.shielded}
        command = Command(Kind.BUDGET, DRAW, codec.dumps(asked))
        future = self._execution.issue_under(f"{self._root}parent", command, hold.shielded)
        hold.draw = future

        def answered(_: object) -> None:
            if future.cancelled() or hold.closed or hold.decided.done():
                return
            if refusal := future.result()["refusal"]:
                hold.close(Spend())
            else:
                hold.take(future.result()["max_tokens"])
            hold.decided.set_result(refusal)

        future.add_done_callback(answered)

    def _closed(self, hold: Hold, cost: Spend) -> None:
        for account in hold.accounts:
            if warning := account.charge(cost):
                self._execution.note(account.key, "budget_warning", {"message": warning})
                if not self._execution.replaying:
                    log.warning("%s", warning, extra={"run": self._execution.start.run})
        if hold.slice:
            hold.slice.renew()
        if hold.draw:
            hold.draw.cancel()
            self._execution.note(hold.draw.key, SPEND, {"draw": hold.draw.key, **cost.to_plain()})
        self.stir()


def _refusal(hold: Hold, lacking: dict[Account, str]) -> str | None:
    for account in hold.accounts:
        if not hold.call.priced and "usd" in account.left():
            return (
                f"{account.label} limits dollars, and {hold.call.model} has no known price. "
                "Give the model a price, or limit tokens= or calls= instead."
            )
    for account, reason in lacking.items():
        if account.refused_by:
            return f"{reason} {account.refused_by} rejected a top-up."
        if account.remedy(hold.call) == "stop":
            return f'{reason} Raise the limit, or set on_limit="pause" to wait for a top-up.'
    return None


def _top_up(budget: Budget, reason: str) -> Command:
    """An approval whose arguments are the amounts to add."""
    again = {unit: value for unit, value in budget.to_plain().items() if unit in budget.limits}
    properties = {unit: _DOLLARS if unit == "usd" else _COUNT for unit in again}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    request = Request(role=budget.role, schema=schema)
    return Command(Kind.BUDGET, TOP_UP, codec.dumps({"reason": reason, **again}), request=request)
