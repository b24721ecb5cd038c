"""Erases cases from ledgers. A case keeps its verdict and numbers, so that rungs and daily limits stay true."""

from collections import defaultdict
from functools import partial
from typing import Any

from ripstop.autonomy import store
from ripstop.autonomy.ledger import BrokenLedger, Ledger
from ripstop.autonomy.tables import LedgerRow, StandingRow
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.erasure.plan import ERASED, Plan, some
from ripstop.kernel import codec

_THIS = "tenant = :tenant AND ladder = :ladder AND group_name = :group"
_REWRITE = f"UPDATE ripstop_ledger SET run = :run, facts = :facts, seal = :seal WHERE {_THIS} AND number = :number"


def add_tasks(plan: Plan) -> None:
    subject = plan.subject
    own = {(it.ladder, it.group_name): it for it in plan.rows(StandingRow, "") if subject.is_called(it.group_name)}
    found, named = defaultdict[tuple[str, str], list[LedgerRow]](list), []
    for row in plan.rows(LedgerRow, "run, facts" if subject.texts else "run"):
        if plan.covers(row.run) or (row.ladder, row.group_name) in own:
            found[row.ladder, row.group_name].append(row)
        elif row.run and subject.texts and subject.is_in(row.run, codec.dumps(codec.loads(row.facts) | {"by": None})):
            named.append(row)
    for row in plan.orphans(named, lambda row: row.run):
        found[row.ladder, row.group_name].append(row)
    plan.claim(StandingRow, own.values())
    for ladder, group in own:
        plan.claim(LedgerRow, rows := found.pop((ladder, group), []))
        plan.add(partial(_remove_group, plan.tenant, ladder, group), cases=len(rows), groups=1)
    for (ladder, group), rows in found.items():
        numbers = sorted(row.number for row in rows)
        try:
            store.update(plan.journal, plan.tenant, ladder, group, partial(_verify, numbers[0]))
        except BrokenLedger as broken:  # sealing it anew would make a forgery valid
            plan.obstacles.append(
                f"The ledger of {ladder} for the group {group!r} cannot be sealed anew: {broken}. Check that "
                "RIPSTOP_LEDGER_KEY, or else RIPSTOP_SIGNING_KEY, is the workers'. If it is: ripstop ladders reset"
            )
        plan.claim(LedgerRow, rows)
        plan.add(partial(_blank, plan, ladder, group, numbers), cases=len(rows))
    if found:
        groups = some([f"{ladder} ({group})" if group else ladder for ladder, group in found])
        plan.left.append(f"Erased cases keep their group, verdict, decider, numbers and flags, in: {groups}.")


def _verify(first: int, book: store.Book) -> None:
    (ledger := Ledger(book)).check_ends()
    for _ in ledger.forward(first):
        pass


def _remove_group(tenant: str, ladder: str, group: str, tx: Transaction) -> None:
    for table in ("standings", "ledger"):
        tx.run(f"DELETE FROM ripstop_{table} WHERE {_THIS}", tenant=tenant, ladder=ladder, group=group)


def _blank(plan: Plan, ladder: str, group: str, numbers: list[int], tx: Transaction) -> None:
    ledger, wanted = Ledger(book := store.Book(tx, plan.tenant, ladder, group)), set(numbers)
    ledger.check_ends()
    first = ledger.head["first"]
    unchained = [entry for number in numbers if number < first for entry in book.read(number, number)]  # by a reset
    entries = [*unchained, *(ledger.forward(later[0]) if (later := numbers[len(unchained) :]) else ())]
    for place, entry in enumerate(entries):
        if entry.number in wanted:
            entries[place] = entry._replace(run="", facts=codec.dumps(_blanked(plan, codec.loads(entry.facts), group)))
    entries[len(unchained) :] = ledger.sealed_anew(entries[len(unchained) :])
    this = {"tenant": plan.tenant, "ladder": ladder, "group": group}
    tx.run_many(_REWRITE, [this | entry._asdict() for entry in entries])
    ledger.head["tallies"] = {}  # they may have counted by a text that is gone
    ledger.save()


def _blanked(plan: Plan, facts: dict[str, Any], group: str) -> dict[str, Any]:
    if "values" in facts:
        kept = {
            name: it if isinstance(it, int | float) or it == group else None for name, it in facts["values"].items()
        }
        facts |= {"task": ERASED, "values": kept, "erased": True}
    if facts.get("comment"):
        facts["comment"] = ERASED
    if facts.get("by") and (facts["by"] == plan.subject.user or plan.subject.may_be_in(facts["by"])):
        facts["by"] = ERASED
    return facts
