"""A group's rung on its ladder, and the rules that move it up and down. A Standing lasts for one transaction."""

from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import Any, TypeVar, get_args

from ripstop.autonomy.calculator import Calculator, History, unusable
from ripstop.autonomy.evidence import checks, to_enter
from ripstop.autonomy.ledger import BrokenLedger, Ledger
from ripstop.autonomy.protocol import Book, Entry
from ripstop.autonomy.records import Case, Check, Climb, Mode, Rules, RungRules
from ripstop.autonomy.tallies import Tallied, view_of
from ripstop.errors import Conflict, NotFound
from ripstop.kernel import codec

T = TypeVar("T")

CLIMB = "ripstop:climb"  # the workflow that waits for an approver
_ASK_AGAIN_AFTER = 50  # entries, once a climb has been refused
_MOST_GRANTS, _MOST_PRUNED = 20, 10_000


def guarded(change: Callable[["Standing"], T]) -> Callable[[Book], T | BrokenLedger]:
    """Wrap a change to a ledger. A broken seal is returned, not raised, so that the finding is committed."""

    def attempt(book: Book) -> T | BrokenLedger:
        try:
            ledger = Ledger(book)
        except BrokenLedger as broken:  # sealing anything now would make a forged head valid
            book.flag(True)
            return broken
        result: T | BrokenLedger
        try:
            result = change(Standing(ledger))
        except BrokenLedger as broken:
            result, ledger.head["problem"] = broken, str(broken)
        ledger.save()
        book.flag(ledger.head["problem"] is not None)
        return result

    return attempt


class Standing:
    def __init__(self, ledger: Ledger) -> None:
        ledger.check_ends()
        self.ledger, self.head, self._cases = ledger, ledger.head, Tallied(ledger)
        self.history = History(self._cases)

    @property
    def rules(self) -> Rules:
        if self.head["rules"] is None:
            raise NotFound(f"{self.ledger.book.decision} has had no case in this group since it was reset.")
        return self.head["rules"]

    @property
    def rung(self) -> RungRules:
        return self.rules["rungs"][self._place(self.head["rung"])]

    @property
    def next_rung(self) -> RungRules | None:
        return next(iter(self.rules["rungs"][self._place(self.head["rung"]) + 1 :]), None)

    def needs(self) -> list[Check]:
        """The checks that the group must pass to reach its next rung."""
        return to_enter(self.next_rung, self.history, self.ledger.now) if self.next_rung else []

    def slips(self) -> list[Check]:
        return checks([condition for _, condition in self.rung["slip"]], Calculator(self.history, self.ledger.now))

    def route(self, rules: Rules, agent: str | None, defined_at: float, draw: float) -> tuple[Mode, str | None]:
        """How a new case is decided, and why, if the rung alone would not say so. `draw` is random, from 0 to 1.

        The group adopts `rules` and `agent`, unless it has adopted newer ones since `defined_at`.
        """
        self.ledger.check_some()
        if self.head["rules"] is None or defined_at >= self.head["defined_at"]:
            self._adopt(codec.loads(codec.dumps(rules)), agent or self.head["agent"], defined_at)
        self._slip()
        if why := self._broken_elsewhere():
            return "blind", why
        if agent is None or agent != self.head["agent"]:
            return "blind", "This is not the agent that earned the rung."
        return "blind" if draw < self.rung["sample"] else self.rung["mode"], None

    def record(self, id: str, run: str, case: Case) -> str | None:
        """Append a case, unless it is there. For a proposal that may not stand alone, give the reason instead."""
        if known := self.ledger.about(id):  # by another attempt at this step, or by the run that this was forked from
            return None if case["by"] or known[0].run == run else f"Run {known[0].run} has settled this case before."
        if case["by"] is None and (objection := self._objection(case)):
            return objection
        counts = case["proposal"] is not None and case["agent"] is not None and case["agent"] == self.head["agent"]
        dangerous = None if case["by"] is None else [case["proposal"], case["verdict"]] in self.rules["dangerous"]
        self.ledger.append("case" if counts else "uncounted", case | {"dangerous": dangerous}, id, run)
        self._slip()
        self._climb()
        return None

    def reverse(self, id: str, by: str, comment: str | None) -> None:
        if not (entries := self.ledger.about(id)):
            raise NotFound(f"The ledger has no case {id}.")
        if not entries[0].reversed:
            self._cases.reverse(entries[0])
            self.ledger.append("reversal", {"by": by, "comment": comment}, id, entries[0].run)
            self._slip()

    def settle_climb(self, run: str, approved: bool, by: str) -> str:
        """Apply an approver's answer to a climb. Returns "climbed", "refused" or "void"."""
        if (climb := self.head["climb"]) is None or climb["run"] != run:
            return next((codec.loads(each.facts)["outcome"] for each in self.ledger.about(run)), "void")
        self.head["climb"] = None
        self._slip()
        stands = self.next_rung and self.next_rung["name"] == climb["to"] and _all_hold(self.needs())
        outcome = "refused" if not approved else "climbed" if stands else "void"
        self.ledger.append("climb", {"to": climb["to"], "outcome": outcome, "by": by}, run, run)
        if outcome == "climbed" and climb["to"]:
            self._move(climb["to"], "The climb was approved.", by)
        elif outcome == "refused":
            self.head["quiet_until"] = self.head["last"] + _ASK_AGAIN_AFTER
        self._climb()
        return outcome

    def grant(self, agent: str, rung: str, by: str) -> str:
        """Gives the rung that the agent with this fingerprint starts on: `rung`, or at most that of the one before."""
        if self.rules["on_change"] != "test it on past cases":
            raise Conflict(f'When its agent changes, {self.rules["name"]} says "{self.rules["on_change"]}".')
        rung = self.rules["rungs"][self._place(rung)]["name"]  # the ladder may have changed during the replay
        self.ledger.append("grant", {"agent": agent, "rung": rung, "by": by})
        if agent != self.head["agent"]:
            self.head["grants"] = dict([*self.head["grants"].items(), (agent, rung)][-_MOST_GRANTS:])
            return min(rung, self.head["rung"], key=self._place)
        rung = min(rung, self.head["former_rung"] or self.head["rung"], key=self._place)
        if self._place(rung) > self._place(self.head["rung"]):
            self._move(rung, "It was tested on past cases.", by)
            self._slip()
        return self.head["rung"]

    def outdated(self) -> Iterator[Entry]:
        """The entries that are older than the decision keeps."""
        if (keep := self.rules["keep"]) is not None:
            yield from takewhile(lambda entry: entry.at < self.ledger.now - keep, self.ledger.forward(1))

    def prune(self) -> int:
        """Remove a batch of the outdated entries, and return how many."""
        if removed := list(islice(self.outdated(), _MOST_PRUNED)):
            self._cases.forget(removed[-1].number)
            self.ledger.remove_through(removed[-1])
        return len(removed)

    def _adopt(self, rules: Rules, agent: str | None, defined_at: float) -> None:
        head, before = self.head, self.head["rules"]
        if (before, head["agent"]) == (rules, agent):
            return
        head["rules"], head["defined_at"] = rules, defined_at
        if before is None:
            head["rung"] = rules["rungs"][0]["name"]
        else:
            self._change_ladder(before["rungs"])
        if head["agent"] not in (None, agent):
            self._change_agent(agent)
        if head["since"] < head["own_since"] and any(rung["mode"] == "autonomous" for rung in rules["rungs"]):
            head["since"], head["tallies"] = head["own_since"], {}  # an agent never acts alone on another's record
        head["agent"] = agent

    def _change_ladder(self, old: list[RungRules]) -> None:
        """A rung that is gone, or now asks people less, has not been earned. The next below takes its place."""
        head, strictness = self.head, get_args(Mode)[::-1].index
        modes = {rung["name"]: rung["mode"] for rung in self.rules["rungs"]}
        kept, nearest = {}, self.rules["rungs"][0]["name"]
        for rung in old:
            if rung["name"] in modes and strictness(modes[rung["name"]]) >= strictness(rung["mode"]):
                nearest = rung["name"]
            kept[rung["name"]] = nearest
        head["former_rung"] = kept.get(head["former_rung"] or "")
        head["grants"] = {agent: kept[rung] for agent, rung in head["grants"].items() if rung in kept}
        if (climb := head["climb"]) and kept.get(climb["to"] or "") != climb["to"]:
            climb["to"] = None
        if kept[head["rung"]] != head["rung"]:
            self._move(kept[head["rung"]], "The ladder changed.")

    def _change_agent(self, agent: str | None) -> None:
        head, lowest = self.head, self.rules["rungs"][0]["name"]
        if self.rules["on_change"] != "keep the trust":
            tested, old_rung = self.rules["on_change"] == "test it on past cases", head["rung"]
            granted = head["grants"].pop(agent or "", lowest) if tested else lowest
            self._move(min(granted, old_rung, key=self._place), "The agent changed.")
            head["since"], head["tallies"], head["quiet_until"] = head["last"] + 1, {}, 0
            head["former_rung"] = old_rung if tested else None
        head["own_since"] = head["last"] + 1

    def _broken_elsewhere(self) -> str | None:
        other = self.ledger.book.broken_elsewhere()
        return None if other is None else f"The ledger of the group {other!r} cannot be trusted."

    def _objection(self, case: Case) -> str | None:
        """Why a proposal may not stand alone. The group is locked, so a daily limit also holds for parallel cases."""
        self._slip()
        if self.rung["mode"] != "autonomous" or case["agent"] != self.head["agent"]:
            return "The rung or the agent changed while the proposal was made."
        if why := self._broken_elsewhere():
            return why
        view = view_of(case, self.ledger.now)
        if lacking := [name for each in self.rung["escalate"] for name in unusable(each["tree"], view)]:
            return f"The case has no usable {lacking[0]}."
        calculator = Calculator(self.history, self.ledger.now, view)
        met = [each["text"] for each in self.rung["escalate"] if calculator.holds(each["tree"])]
        return f"Escalated, since {' and '.join(met)}." if met else None

    def _slip(self) -> None:
        while True:
            calculator = Calculator(self.history, self.ledger.now)
            if not (met := [(to, each["text"]) for to, each in self.rung["slip"] if calculator.holds(each["tree"])]):
                return
            to, text = min(met, key=lambda pair: self._place(pair[0]))
            self._move(to, f"It slipped, since {text}.")
            self.head["former_rung"] = None

    def _climb(self) -> None:
        head, book = self.head, self.ledger.book
        if head["climb"] and not book.is_going(head["climb"]["run"]):  # cancelled, which is a refusal
            head["climb"], head["quiet_until"] = None, head["last"] + _ASK_AGAIN_AFTER
        while (rung := self.next_rung) and _all_hold(needs := self.needs()):
            if self.rules["automatic"]:
                self._move(rung["name"], "It met the conditions.")
                continue
            if head["climb"] is None and head["last"] >= head["quiet_until"]:
                head["climb"] = climb = Climb(run=f"climb-{head['tip'][:16]}", to=rung["name"])
                request: dict[str, Any] = {"decision": book.decision, "group": book.group, "evidence": needs}
                request |= {"rung": head["rung"], "to": rung["name"], "mode": rung["mode"]}
                book.start_run(climb["run"], CLIMB, {"request": request, "role": self.rules["approver"]})
            return

    def _move(self, to: str, why: str, by: str | None = None) -> None:
        self.ledger.append("move", {"from": self.head["rung"], "to": to, "why": why, "by": by})
        self.head["rung"] = to
        if self.head["climb"]:
            self.head["climb"]["to"] = None

    def _place(self, rung: str) -> int:
        """A rung that the ladder no longer has is as good as its lowest."""
        return next((place for place, each in enumerate(self.rules["rungs"]) if each["name"] == rung), 0)


def _all_hold(needs: list[Check]) -> bool:
    return all(check["holds"] for check in needs)
