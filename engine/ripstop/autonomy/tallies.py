"""Running totals over a ledger, so that a condition costs the same however long the history is.

A tally covers the entries from `start` to `end`. It takes in new ones and lets go of those that have left its window
whenever it is asked. The first time that it is asked, that means reading the whole history.
"""

from collections.abc import Iterator
from typing import Any

from ripstop.autonomy.calculator import MOST_SCANNED, Calculator, Filter, Totals, View, as_number
from ripstop.autonomy.expressions import Tree, mentions
from ripstop.autonomy.ledger import Ledger
from ripstop.autonomy.protocol import Entry
from ripstop.autonomy.records import Case
from ripstop.kernel import codec

Tally = dict[str, Any]

_MOST_TALLIES = 100
_OF_ONE_CASE = Calculator()


def view_of(case: Case, at: float, reversed: bool = False) -> View:
    """A case as conditions see it. Nobody judged a proposal that stood alone, so for it `agrees` is unknown."""
    agrees = None if case["by"] is None else case["proposal"] == case["verdict"]
    edited = case.get("edited", False)
    return case["values"] | {
        "agrees": agrees,
        "accepted": agrees,
        "rejected": None if agrees is None else not agrees and not edited,
        "edited": edited,
        "dangerous": case["dangerous"],
        "reversed": reversed,
        "blind": case["route"] == "blind",
        "proposal": case["proposal"],
        "verdict": case["verdict"],
        "confidence": case["confidence"],
        "_at": at,
    }


class Tallied:
    """The cases of a group's present agent."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._head = ledger, ledger.head

    def newest_first(self) -> Iterator[View]:
        entries = self._ledger.backward(max(self._head["since"], self._head["last"] - MOST_SCANNED + 1))
        return (_view(entry) for entry in entries if entry.kind == "case")

    def totals(self, filters: tuple[Filter, ...], measure: Tree | None) -> Totals | None:
        if (plan := _plan(filters, measure)) is None:
            return None
        tallies, key, start = self._head["tallies"], codec.digest(plan), self._head["since"]
        empty = {"held": 0, "cases": 0, "known": 0, "total": 0, "oldest": None, "newest": None}
        tally = tallies.setdefault(key, plan | empty | {"start": start, "end": start - 1})
        if len(tallies) > _MOST_TALLIES:  # drop the oldest, which is most likely of a rule that is gone
            del tallies[next(iter(tallies))]
        for entry in self._ledger.forward(tally["end"] + 1):
            if case := _admitted(tally, entry):
                _add(tally, case, 1)
                tally["oldest"], tally["newest"] = tally["oldest"] or entry.at, entry.at
        tally["end"] = self._head["last"]
        if self._overflows(tally, tally["oldest"]):
            self._drop_oldest(tally)
        return Totals(tally["cases"], tally["known"], tally["total"], tally["oldest"], tally["newest"])

    def reverse(self, entry: Entry) -> None:
        """Update the tallies for a reversal. `entry` is the case as it was before."""
        for tally in self._head["tallies"].values():
            if tally["start"] <= entry.number <= tally["end"] and (case := _admitted(tally, entry)):
                _add(tally, case, -1)
                _add(tally, case | {"reversed": True}, 1)

    def forget(self, through: int) -> None:
        """Take out the entries up to that number, before they are removed."""
        for tally in self._head["tallies"].values():
            self._drop_oldest(tally, through)

    def _overflows(self, tally: Tally, oldest: float | None) -> bool:
        if tally["window"] is None or oldest is None:
            return False
        kind, size = tally["window"]
        return bool(tally["held"] > size if kind == "last" else oldest < self._ledger.now - size)

    def _drop_oldest(self, tally: Tally, through: int = 0) -> None:
        for entry in self._ledger.forward(tally["start"], tally["end"]) if tally["held"] else ():
            if case := _admitted(tally, entry):
                if entry.number > through and not self._overflows(tally, entry.at):
                    tally["start"], tally["oldest"] = entry.number, entry.at
                    return
                _add(tally, case, -1)
        tally["start"], tally["oldest"], tally["newest"] = tally["end"] + 1, None, None


def _plan(filters: tuple[Filter, ...], measure: Tree | None) -> Tally | None:
    """A tally's definition, or None. It allows `where` filters around one window, and conditions on single cases."""
    windows = [place for place, each in enumerate(filters) if each[0] != "where"]
    at = windows[0] if windows else len(filters)
    before, after = ([each[1] for each in part] for part in (filters[:at], filters[at + 1 :]))
    if len(windows) > 1 or (windows and filters[at][0] == "between"):
        return None
    if mentions([before, after, measure], "case") or mentions([before, after, measure], "history"):
        return None
    # A reversal must not change which cases it holds, and `span` and `age` are those of all that it holds.
    if mentions(before, "reversed") or (after and not measure):
        return None
    return {"before": before, "window": filters[at] if windows else None, "after": after, "measure": measure}


def _view(entry: Entry) -> View:
    return view_of(codec.loads(entry.facts), entry.at, entry.reversed)


def _admitted(tally: Tally, entry: Entry) -> View | None:
    case = _view(entry) if entry.kind == "case" else None
    return case if case and all(_OF_ONE_CASE.holds(each, case) for each in tally["before"]) else None


def _add(tally: Tally, case: View, sign: int) -> None:
    tally["held"] += sign
    if all(_OF_ONE_CASE.holds(each, case) for each in tally["after"]):
        tally["cases"] += sign
        if tally["measure"] and (value := as_number(_OF_ONE_CASE.value(tally["measure"], case))) is not None:
            tally["known"] += sign
            tally["total"] = round(tally["total"] + sign * value, 9) if tally["known"] else 0
