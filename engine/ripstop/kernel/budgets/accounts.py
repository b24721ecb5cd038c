"""The arithmetic of one budget in one run: what is spent, what is reserved, and how large a call still fits."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from ripstop.kernel.budgets.budget import UNITS, WINDOWS, Budget, Spend, amount

# Changing these would change which steps a stored run asks for.
_SHORTEST_REPLY = 16  # tokens; providers refuse a smaller limit
_USEFUL_REPLY = 256
_LONGEST_OPEN_REPLY = 8192  # for a call with no max_tokens
_OPEN_CALLS_AT_ONCE = 4

Room = Mapping[str, Any]  # an amount for each unit that has a limit


class Remaining(NamedTuple):
    """What is left of a budget. A unit with no limit is None."""

    tokens: int | None = None
    calls: int | None = None
    usd: Decimal | None = None


@dataclass(frozen=True, slots=True)
class Call:
    """A model call that is yet to be made. Prices are dollars a token, as text."""

    model: str
    input_bound: int
    max_tokens: int | None
    input_usd: str | None
    output_usd: str | None

    @property
    def priced(self) -> bool:
        return self.input_usd is not None and self.output_usd is not None

    def cost(self, reply: int | None) -> Spend:
        """The most that the call can cost with a reply of that many tokens."""
        usd = self.input_bound * Decimal(self.input_usd or 0) + (reply or 0) * Decimal(self.output_usd or 0)
        return Spend(self.input_bound + (reply or 0), 1, usd)

    def short_of(self, room: Room, reply: int | None) -> str | None:
        """A unit in which the call would cost more than `room` has, if there is one."""
        cost = self.cost(reply)
        return next((unit for unit, left in room.items() if getattr(cost, unit) > left), None)

    def reply_within(self, room: Room) -> int | None:
        """The max_tokens to ask for. A call that has no limit of its own leaves room for parallel calls."""
        before, longest = self.cost(0), math.inf
        if "tokens" in room:
            longest = room["tokens"] - before.tokens
        if "usd" in room and (price := Decimal(self.output_usd or 0)):
            longest = min(longest, math.floor((room["usd"] - before.usd) / price))
        if longest == math.inf:
            return self.max_tokens
        portion = min(max(longest // _OPEN_CALLS_AT_ONCE, _USEFUL_REPLY), _LONGEST_OPEN_REPLY)
        return int(min(self.max_tokens or portion, longest))


class Account:
    """`spent` counts a call of unknown cost at its whole reservation. With a window, it covers only this window."""

    def __init__(self, label: str, key: str, budget: Budget | None, now: Callable[[], float]) -> None:
        self.label, self.key, self.budget = label, key, budget
        self.reserved = self.promised = Spend()  # for calls under way, and for child runs
        self._now, self._limits = now, budget.limits if budget else {}
        self._length = WINDOWS[budget.per] if budget and budget.per else None
        self._begin(self._window_now())

    def _begin(self, window: float | None) -> None:
        self._window = window  # when it ends
        self._spent = self._added = Spend()
        self._warned = self.turned_away = False
        self.refused_by: str | None = None  # the person who would not top it up

    def _window_now(self) -> float | None:
        return None if self._length is None else (self._now() // self._length + 1) * self._length

    def _roll(self) -> None:
        if self._window != (window := self._window_now()):
            self._begin(window)

    @property
    def spent(self) -> Spend:
        self._roll()
        return self._spent

    @property
    def remaining(self) -> Remaining:
        return Remaining(**{unit: max(left, left * 0) for unit, left in self.left().items()})

    @property
    def exhausted(self) -> bool:
        """Whether a limit has been reached, or is so near that a call was refused."""
        return any(left <= 0 for left in self.left().values()) or self.turned_away

    def left(self) -> Room:
        net = self.spent - self._added
        return {unit: limit - getattr(net, unit) for unit, limit in self._limits.items()}

    def free(self) -> Room:
        """What is neither spent nor reserved."""
        return {unit: left - getattr(self.reserved, unit) for unit, left in self.left().items()}

    def until_next_window(self) -> float | None:
        return None if (end := self._window_now()) is None else end - self._now()

    def shortfall(self, call: Call) -> str | None:
        """Why the call cannot be made even when all other reservations are given back."""
        # If the budget can refill, waiting is better than a reply that is cut short.
        shortest = min(call.max_tokens or _USEFUL_REPLY, _USEFUL_REPLY)
        if self._on_limit == "stop" or (self._on_limit == "sleep" and call.short_of(self._limits, shortest)):
            shortest = min(shortest, _SHORTEST_REPLY)
        if (unit := call.short_of(self.left(), shortest)) is None:
            return None
        needed = amount(unit, getattr(call.cost(shortest), unit))
        return f"{self._summary(unit)}, and a call to {call.model} needs room for {needed}."

    def remedy(self, call: Call) -> str:
        """What to do about a call that does not fit: stop, pause or sleep."""
        never_fits = call.short_of(self._limits, min(call.max_tokens or _SHORTEST_REPLY, _SHORTEST_REPLY))
        return "stop" if self.refused_by or (self._on_limit == "sleep" and never_fits) else self._on_limit

    @property
    def _on_limit(self) -> str:
        return str(self.budget and self.budget.on_limit)

    def charge(self, cost: Spend) -> str | None:
        """Add a cost. Returns a warning the first time that spending reaches `warn_at`."""
        self._spent = self.spent + cost
        if self._warned or not (self.budget and self.budget.warn_at):
            return None
        for unit in self._limits:
            if getattr(self._spent, unit) >= self._limit(unit) * Decimal(str(self.budget.warn_at)):
                self._warned = True
                return f"{self._summary(unit)}."
        return None

    def top_up(self, more: Spend) -> None:
        self._roll()
        self._added += more
        self._warned = self.turned_away = False

    def _limit(self, unit: str) -> Any:
        return self._limits[unit] + getattr(self._added, unit)

    def _summary(self, unit: str) -> str:
        per = f" per {self.budget.per}" if self.budget and self.budget.per else ""
        spent, limit = amount(unit, getattr(self._spent, unit)), amount(unit, self._limit(unit))
        return f"{self.label} has spent {spent} of its {limit}{per}"

    def carry(self) -> dict[str, Any]:
        """What the run's next generation must know."""
        spent = (self.spent + self.reserved).to_plain()
        return {"spent": spent, "added": self._added.to_plain(), "window": self._window, "warned": self._warned}

    def resume(self, carried: Mapping[str, Any]) -> None:
        """Take over what an earlier generation spent, unless its window has ended."""
        if carried["window"] is None or carried["window"] > self._now():
            self._spent, self._added = Spend.from_plain(carried["spent"]), Spend.from_plain(carried["added"])
            self._warned = carried["warned"]

    def __repr__(self) -> str:
        return f"<{self.label}: {', '.join(amount(unit, getattr(self.spent, unit)) for unit in UNITS)} spent>"


Accounts = tuple[Account, ...]  # those around a call, outermost first


class Slice:
    """A child run's budget, set aside in the budgets around it, so that each child that starts can also finish."""

    def __init__(self, own: Account, around: Accounts) -> None:
        self._own, self.around = own, around
        self._promise = Spend()
        self.begun = False

    def begin(self) -> bool:
        """Whether the child may start to spend. It waits until earlier children leave room for its whole budget."""
        if not self.begun and all(map(self._fits, self.around)):
            self.begun = True
            self.renew()
        return self.begun

    def _fits(self, outer: Account) -> bool:
        wanted = self._own.left()
        return not any(
            (promised := getattr(outer.promised, unit)) > 0 and promised + wanted.get(unit, 0) > left
            for unit, left in outer.left().items()
        )

    def renew(self) -> None:
        """Set aside what the child has not spent yet."""
        promise = Spend.from_plain(self._own.remaining._asdict()) if self.begun else Spend()
        for outer in self.around:
            outer.promised += promise - self._promise
        self._promise = promise

    def end(self) -> None:
        self.begun = False
        self.renew()
