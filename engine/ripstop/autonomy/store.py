"""The SQL of ledgers, for steps and for clients. Each function locks only the row of the group's standing."""

import hmac
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from ripstop.autonomy.protocol import Entry
from ripstop.autonomy.tables import LedgerRow, StandingRow
from ripstop.errors import NotFound
from ripstop.journal.db.transactions import Journal, Transaction, query, transaction
from ripstop.journal.encryption.keyring import DamagedPayload
from ripstop.journal.lifecycle import runs
from ripstop.journal.records import Claim
from ripstop.journal.tables import RunRow
from ripstop.kernel import codec

T = TypeVar("T")

_THIS = "tenant = :tenant AND ladder = :ladder AND group_name = :group"
_MAKE = """
    INSERT INTO ripstop_standings (tenant, ladder, group_name, queue) VALUES (:tenant, :ladder, :group, :queue)
    ON CONFLICT DO NOTHING"""
_LOCK = f"SELECT head, seal, queue, broken, {{now}} AS now FROM ripstop_standings WHERE {_THIS} {{locked}}"
_LOCK_WITHOUT_HEAD = _LOCK.replace("head, seal", "'' AS head, seal")
_READ = f"""
    SELECT number, kind, case_id, run, at, facts, seal FROM ripstop_ledger
    WHERE {_THIS} AND number >= :first AND number <= :last ORDER BY number"""
# It filters by the case alone, so that no query planner chooses to scan the whole group.
_ABOUT = "SELECT tenant, ladder, group_name, number, kind, case_id FROM ripstop_ledger WHERE case_id IN :cases"
_APPEND = """
    INSERT INTO ripstop_ledger (tenant, ladder, group_name, number, kind, case_id, run, at, facts, seal)
    VALUES (:tenant, :ladder, :group, :number, :kind, :case_id, :run, :at, :facts, :seal)"""
_BROKEN = """
    SELECT group_name FROM ripstop_standings
    WHERE tenant = :tenant AND ladder = :ladder AND broken AND group_name <> :group LIMIT 1"""


class _Standing(NamedTuple):
    head: str | None
    seal: str | None
    queue: str
    broken: bool
    now: float


class Book:
    def __init__(self, tx: Transaction, tenant: str, decision: str, group: str) -> None:
        self._tx, self._tenant, self.decision, self.group = tx, tenant, decision, group
        self._this = {"tenant": tenant, "ladder": decision, "group": group}
        try:
            row = tx.first(_Standing, _LOCK, **self._this)
        except DamagedPayload:  # so that its seal fails, and the group can be reset
            row = tx.one(_Standing, _LOCK_WITHOUT_HEAD, **self._this)
        if row is None:
            raise NotFound(f"The decision {decision!r:.80} has had no case in the group {group!r:.80}.")
        self.head, self.head_seal, self.now = row.head, row.seal, float(row.now)
        self._queue, self.flagged = row.queue, bool(row.broken)
        secret = tx.settings.sealing_key().encode()
        self._key = hmac.digest(secret, codec.dumps(["ripstop ledger", tenant, decision, group]).encode(), "sha256")

    def seal(self, *parts: object) -> str:
        return hmac.digest(self._key, codec.dumps(parts).encode(), "sha256").hex()

    def newest(self) -> int:
        return self._tx.value(int, f"SELECT coalesce(max(number), 0) FROM ripstop_ledger WHERE {_THIS}", **self._this)

    def read(self, first: int, last: int) -> list[Entry]:
        try:
            rows = self._tx.all(Entry, _READ, **self._this, first=first, last=last)
        except DamagedPayload:  # return the readable entries, so that the gap in the chain shows which is damaged
            return [entry for number in range(first, last + 1) if first < last for entry in self.read(number, number)]
        about = self._about([row.case_id for row in rows if row.case_id])
        reversals = {row.case_id: row.number for row in about if row.kind == "reversal"}
        return [row._replace(reversed=reversals.get(row.case_id, 0) > row.number) for row in rows]

    def find(self, case_id: str) -> list[int]:
        return sorted(row.number for row in self._about([case_id]))

    def _about(self, cases: list[str]) -> list[LedgerRow]:
        rows, this = self._tx.all(LedgerRow, _ABOUT, cases=cases) if cases else [], tuple(self._this.values())
        return [row for row in rows if (row.tenant, row.ladder, row.group_name) == this]

    def append(self, entry: Entry) -> None:
        self._tx.run(_APPEND, **self._this, **entry._asdict())

    def remove_before(self, number: int) -> None:
        self._tx.run(f"DELETE FROM ripstop_ledger WHERE {_THIS} AND number < :number", **self._this, number=number)

    def save(self, head: str, seal: str) -> None:
        sql = f"UPDATE ripstop_standings SET head = :head, seal = :seal WHERE {_THIS}"
        self._tx.run(sql, **self._this, head=head, seal=seal)

    def flag(self, broken: bool) -> None:
        if broken != self.flagged:
            self._tx.run(f"UPDATE ripstop_standings SET broken = :broken WHERE {_THIS}", **self._this, broken=broken)
            self.flagged = broken

    def broken_elsewhere(self) -> str | None:
        return row.group_name if (row := self._tx.first(StandingRow, _BROKEN, **self._this)) else None

    def start_run(self, id: str, workflow: str, inputs: dict[str, Any]) -> None:
        runs.insert(self._tx, runs.NewRun(id, workflow, codec.dumps(inputs), tenant=self._tenant, queue=self._queue))

    def is_going(self, run: str) -> bool:
        return self._tx.exists("SELECT 1 FROM ripstop_runs WHERE id = :id AND ended_at IS NULL", id=run)


@dataclass(frozen=True)
class LedgerStore:
    journal: Journal
    claim: Claim

    def update(self, decision: str, group: str, change: Callable[[Book], T]) -> T:
        return _update_for(self.journal, self.claim.run, decision, group, change)


@transaction
def _update_for(tx: Transaction, run: str, decision: str, group: str, change: Callable[[Book], T]) -> T:
    asker = tx.one(RunRow, "SELECT tenant, queue FROM ripstop_runs WHERE id = :run", run=run)
    tx.run(_MAKE, **vars(asker), ladder=decision, group=group)
    return change(Book(tx, asker.tenant, decision, group))


@transaction
def update(tx: Transaction, tenant: str, decision: str, group: str, change: Callable[[Book], T]) -> T:
    """Raises NotFound if the group has had no case."""
    return change(Book(tx, tenant, decision, group))


@query
def groups(tx: Transaction, tenant: str | None, decision: str | None = None) -> list[StandingRow]:
    """The groups of a tenant's decision. None stands for any tenant, or any decision."""
    given = {column: value for column, value in {"tenant": tenant, "ladder": decision}.items() if value is not None}
    where = " AND ".join(["true", *(f"{column} = :{column}" for column in given)])
    sql = f"SELECT tenant, ladder, group_name FROM ripstop_standings WHERE {where} ORDER BY 1, 2, 3"
    return tx.all(StandingRow, sql, **given)


@query
def cases_named(tx: Transaction, tenant: str | None, decision: str, id: str) -> list[LedgerRow]:
    """The cases with that id, or of the run with that id."""
    sql = "SELECT tenant, ladder, group_name, case_id, kind FROM ripstop_ledger WHERE case_id = :id OR run = :id"
    rows = [row for row in tx.all(LedgerRow, sql, id=id) if row.kind in ("case", "uncounted")]
    return [row for row in rows if row.ladder == decision and tenant in (None, row.tenant)]
