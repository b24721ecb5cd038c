"""What a client sees of ladders, and what an operator may do to one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from ripstop.autonomy import store
from ripstop.autonomy.calculator import Calculator
from ripstop.autonomy.evidence import blind_agreement
from ripstop.autonomy.ledger import BrokenLedger, Ledger
from ripstop.autonomy.protocol import Book, Entry
from ripstop.autonomy.records import Check, Rules
from ripstop.autonomy.standing import Standing, guarded
from ripstop.client.connection import Connection, check_comment, person
from ripstop.client.info import _Info, moment
from ripstop.errors import Conflict, NotFound
from ripstop.journal.reads import views
from ripstop.kernel import codec
from ripstop.kernel.names import check_label, check_name

T = TypeVar("T")

_PAGE = 2000  # entries that are read under one lock


@dataclass(frozen=True)
class StandingInfo(_Info):
    """`needs` are the conditions of `next_rung`, and `climb` is the run that waits for its approver.

    `agreement` is the rate on blind cases. With a `problem`, every case goes to a person, and no figures are given.
    """

    tenant: str | None
    decision: str
    group: str
    problem: str | None = None
    rung: str | None = None
    mode: str | None = None
    agent: str | None = None
    cases: int = 0
    agreement: dict[str, Any] | None = None
    next_rung: str | None = None
    needs: list[Check] = field(default_factory=list)
    slips: list[Check] = field(default_factory=list)
    climb: str | None = None


@dataclass(frozen=True)
class LedgerEntry(_Info):
    """`kind` is case, uncounted, reversal, move, climb, grant or reset."""

    number: int
    kind: str
    case: str | None
    run: str | None
    at: datetime
    facts: dict[str, Any]
    reversed: bool


class Ladders:
    """`client.ladders`. A group is one of the client's tenant, and is "" for a decision with no groups."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._journal = connection, connection.journal

    def standings(self, decision: str | None = None) -> list[StandingInfo]:
        """Each group's rung, its evidence, and what the next rung still needs."""
        rows = store.groups(self._journal, self._connection.tenant, decision and check_name(decision, "A decision"))
        found = [
            store.update(self._journal, row.tenant, row.ladder, row.group_name, partial(_describe, row.tenant))
            for row in rows
        ]
        if (reader := self._connection.reader).roles is None:
            return found
        # A group's evidence comes from many runs. An approver has a say in it only while asked about its climb.
        return [each for each in found if each.climb and views.run(self._journal, each.climb, reader)]

    def entries(self, decision: str, group: str = "") -> Iterator[LedgerEntry]:
        """The ledger, the newest first. It is verified as it is read, and raises Conflict where a seal fails."""

        def read(last: int | None, standing: Standing) -> list[Entry]:
            return list(islice(standing.ledger.backward(last=last), _PAGE))

        last = None
        while last != 0 and (page := self._change(decision, group, partial(read, last))):
            for number, kind, case, run, at, facts, _, reversed in page:
                yield LedgerEntry(number, kind, case or None, run or None, moment(at), codec.loads(facts), reversed)
            last = page[-1].number - 1

    def verify(self, decision: str, group: str = "") -> int:
        """Check every seal now, and give the number of entries. Raises Conflict."""
        return sum(1 for _ in self.entries(decision, group))

    def reverse(self, decision: str, case: str, *, by: str | None = None, comment: str | None = None) -> None:
        """Record that a verdict turned out wrong. `case` is a case's id, or that of a run with one such case."""
        case, who, comment = check_label(case, "A case's id"), person(by), check_comment(comment)
        found = store.cases_named(self._journal, self._connection.tenant, decision, case)
        if not found:
            raise NotFound(f"{decision} has no settled case with the id {case!r}, or in a run with that id.")
        if len(found) > 1:
            raise Conflict(f"Run {case} has several cases. Name one: {', '.join(row.case_id for row in found):.500}")
        (row,) = found
        self._change(decision, row.group_name, lambda standing: standing.reverse(row.case_id, who, comment), row.tenant)

    def reset(self, decision: str, group: str = "", *, by: str | None = None, force: bool = False) -> None:
        """Begin a new chain, on the lowest rung and with no history. It is the way on from a broken seal.

        Without `force`, it raises Conflict if this client may merely have another key than the workers.
        """
        who = person(by)

        def begin_again(book: Book) -> None:
            if not (force or book.flagged):
                _check_key(book)
            ledger = Ledger(book, afresh=True)
            ledger.append("reset", {"by": who})
            ledger.save()
            book.flag(False)

        store.update(self._journal, self._connection.tenant or "", decision, group, begin_again)

    def prune(self, *, dry_run: bool = False) -> int:
        """Remove the entries that are older than their decision keeps, and give how many. A broken ledger is kept."""
        removed = 0
        for row in store.groups(self._journal, self._connection.tenant):
            change: Callable[..., int] = partial(self._change, row.ladder, row.group_name, tenant=row.tenant)
            try:
                if dry_run:
                    removed += change(lambda standing: sum(1 for _ in standing.outdated()))
                while not dry_run and (count := change(Standing.prune)):
                    removed += count
            except (BrokenLedger, NotFound):
                continue
        return removed

    def _rules(self, decision: str, group: str = "") -> Rules:
        return self._change(decision, group, lambda standing: standing.rules)

    def _grant(self, decision: str, group: str, agent: str, rung: str, *, by: str | None = None) -> str:
        """Record the rung that an agent, by its fingerprint, earned on past cases. Gives the rung that it gets."""
        who = person(by)
        return self._change(decision, group, lambda standing: standing.grant(agent, rung, who))

    def _change(self, decision: str, group: str, change: Callable[[Standing], T], tenant: str | None = None) -> T:
        def attempt(book: Book) -> T | BrokenLedger:
            Ledger(book)  # raises, so that a client with the wrong key flags nothing
            return guarded(change)(book)

        try:
            found = store.update(self._journal, tenant or self._connection.tenant or "", decision, group, attempt)
        except BrokenLedger as broken:
            found = broken
        if isinstance(found, BrokenLedger):
            raise BrokenLedger(f"The ledger of {decision} for the group {group!r} cannot be trusted: {found}.")
        return found


def _check_key(book: Book) -> None:
    try:
        Ledger(book)
    except BrokenLedger:
        raise Conflict(
            "The seal fails here, but no worker has found it broken, so nothing was reset. Check that "
            "RIPSTOP_LEDGER_KEY, or else RIPSTOP_SIGNING_KEY, is the workers'. If it is, add --force (force=True)."
        ) from None


def _describe(tenant: str, book: Book) -> StandingInfo:
    known = partial(StandingInfo, tenant or None, book.decision, book.group)
    try:
        standing = Standing(ledger := Ledger(book))
        if ledger.head["rules"] is None:
            return known()
        climb = ledger.head["climb"]
        info = known(
            rung=standing.rung["name"],
            mode=standing.rung["mode"],
            agent=ledger.head["agent"],
            cases=Calculator(standing.history, ledger.now).value(["field", ["history"], "count"]),
            agreement=blind_agreement(standing.history, ledger.now)._asdict(),
            next_rung=standing.next_rung["name"] if standing.next_rung else None,
            needs=standing.needs(),
            slips=standing.slips(),
            climb=climb["run"] if climb and book.is_going(climb["run"]) else None,
        )
    except BrokenLedger as broken:
        return known(problem=str(broken))
    ledger.save()  # the tallies
    return info
