"""Makes an erasure's plan, and carries it out.

One transaction first marks every run as erased, so that none is retried or forked while the rest goes in batches.
A row goes only after all that is found through it, so the same erasure again finds what an interrupted one left.
"""

import secrets
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from ripstop.errors import Conflict
from ripstop.journal.db.transactions import Journal, Transaction, query, transaction
from ripstop.journal.encryption import lookups
from ripstop.journal.erasure import copies, finding, keys, mentions, traces
from ripstop.journal.erasure.plan import PAGE, Plan, Task, parts, some
from ripstop.journal.erasure.subject import Subject
from ripstop.journal.lifecycle import erased, runs
from ripstop.journal.pruning import PARTS_OF_A_RUN
from ripstop.journal.reads import audit, views
from ripstop.journal.tables import RunRow
from ripstop.journal.tables.erasures import ErasureRow
from ripstop.kernel import codec
from ripstop.kernel.decisions import same_person

_PATIENCE = 30.0  # seconds
_CHECKPOINT_TRIES = 20
_MARK = "INSERT INTO ripstop_erased_runs (erased_id, tenant) VALUES (:erased_id, :tenant) ON CONFLICT DO NOTHING"
_RECORD = """
    INSERT INTO ripstop_erasures (id, tenant, data, at) VALUES (:id, :tenant, :data, {now})
    ON CONFLICT (id) DO UPDATE SET data = excluded.data"""
_WRITERS = """
    SELECT virtualtransaction FROM pg_locks
    WHERE mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND relation IN (CAST('ripstop_runs' AS regclass), CAST('ripstop_keys' AS regclass))"""
_PRUNED_THROUGH = "UPDATE ripstop_journal SET pruned_through = :before WHERE coalesce(pruned_through, 0) < :before"


class Erasers(NamedTuple):
    """What the features hand to an erasure."""

    user_tables: Sequence[finding.UserTable]
    planners: Sequence[Callable[[Plan], None]]


class Erasure:
    """Making one changes nothing."""

    def __init__(self, journal: Journal, tenant: str, subject: Subject, by: str, erasers: Erasers) -> None:
        self._journal, self._id = journal, secrets.token_hex(16)
        self._by = "(the person)" if same_person(by, subject.user) or subject.may_be_in(by) else by
        self.plan = plan = Plan(journal, tenant, subject, views.now(journal))
        finding.find(plan, erasers.user_tables)
        self._keys = keys.find(plan)
        copies.add_tasks(plan, self._keys, self._by)
        keys.add_tasks(plan, self._keys)
        traces.add_tasks(plan)
        for add_tasks in erasers.planners:
            add_tasks(plan)
        for part in parts([*reversed(plan.runs.values())]):
            plan.tasks.append(Task(partial(_remove, part), _count(journal, [run.id for run in part])))

    def preview(self) -> list[str]:
        """What it would leave."""
        return self.plan.left + mentions.remaining(self.plan, is_done=False)

    def carry_out(self) -> list[str]:
        """Gives what it has left. Raises Conflict, with nothing changed, if there is an obstacle."""
        plan, journal, done = self.plan, self._journal, Counter[str]()
        if plan.obstacles:
            raise Conflict(" ".join(["Nothing was erased.", *(f"{each}." for each in plan.obstacles)]))
        if plan.counts:
            transaction(self._begin)(journal)
            _outlast_writers(journal)
            for task in plan.tasks:
                done += task.counts
                transaction(self._apply)(journal, task, done)
        left = plan.left + _purge_file(journal) + self._arrivals() + mentions.remaining(plan, is_done=True)
        if plan.counts:
            transaction(self._record)(journal, done, finished=True)
        return left

    def _begin(self, tx: Transaction) -> None:
        plan = self.plan
        planned, changed = plan.runs | plan.holders, []
        for part in parts(sorted(planned), PAGE):
            runs.lock_all(tx, part)
            changed += [id for id in part if id in tx.runs and tx.runs[id].ended_at != planned[id].ended_at]
            later = tx.all(RunRow, finding.OFFSPRING, ids=part, of_tenant=plan.tenant)
            changed += [run.id for run in finding.offspring(plan, plan.runs.keys() & part, later)]
            forks = [run for run in later if run.forked_from in plan.holders and run.created_at > plan.made_at]
            changed += [run.id for run in forks]
            tx.run_many(_MARK, [{"erased_id": erased.id_of(id), "tenant": plan.tenant} for id in part])
        lookups.read_and_check(tx, erased.MARK)
        if changed:
            raise Conflict(
                f"Nothing was erased. These runs were retried or forked just now: {some(changed)}. "
                "Erase again once they have ended."
            )
        self._record(tx, Counter())

    def _apply(self, tx: Transaction, task: Task, done: Counter[str]) -> None:
        task.apply(tx)
        self._record(tx, done)

    def _record(self, tx: Transaction, done: Counter[str], finished: bool = False) -> None:
        data = {"by": self._by, "of": self.plan.subject.kind, "finished": finished, "counts": done}
        tx.run(_RECORD, id=self._id, tenant=self.plan.tenant, data=codec.dumps(data))

    def _arrivals(self) -> list[str]:
        """Runs that began, or were answered by a key, while this was at work."""
        reused = {step.run_id for step in copies.with_keys(self.plan, self._keys.erased) if step.status == "succeeded"}
        late = sorted({*finding.matching(self.plan), *reused})
        return [f"These runs came meanwhile, and stay: {some(late)}. Erase them once they have ended."] * bool(late)


def every(journal: Journal, tenant: str | None, since: float | None) -> Iterator[ErasureRow]:
    """Oldest first, for the export."""
    sql = """SELECT id, tenant, data, at FROM ripstop_erasures
             WHERE (at, id) > (:at, :id) AND (:all OR tenant = :tenant) ORDER BY at, id LIMIT :limit"""
    after: dict[str, Any] = {"at": -1.0 if since is None else since, "id": ""}
    return audit.paged(journal, ErasureRow, sql, after, all=tenant is None, tenant=tenant or "")


@query
def _count(tx: Transaction, ids: list[str]) -> Counter[str]:
    sql = "SELECT count(*) FROM ripstop_%s WHERE run_id IN :ids"
    return Counter({"runs": len(ids)} | {table: tx.value(int, sql % table, ids=ids) for table in PARTS_OF_A_RUN})


def _remove(batch: list[RunRow], tx: Transaction) -> None:
    runs.lock_all(tx, ids := [run.id for run in batch])
    # Without this, a worker would mistake an erased claim of its own for a lost commit.
    tx.run(_PRUNED_THROUGH, before=max(run.ended_at or 0 for run in batch))
    for table in PARTS_OF_A_RUN:
        tx.run(f"DELETE FROM ripstop_{table} WHERE run_id IN :ids", ids=ids)
    tx.run("DELETE FROM ripstop_runs WHERE id IN :ids", ids=ids)


def _outlast_writers(journal: Journal) -> None:
    """Wait for the statements that are under way, without holding any up.

    One that has waited for a lock since before a key or a run was made would see neither its row nor its digest.
    """
    if journal.database.is_sqlite:
        return
    writers, deadline = partial(query(Transaction.column), journal, str, _WRITERS), time.monotonic() + _PATIENCE
    waiting = set(writers())
    while waiting := waiting and waiting.intersection(writers()):
        if time.monotonic() > deadline:
            raise Conflict(
                f"A transaction has been writing to the journal for {_PATIENCE:.0f} s, so nothing was removed. "
                "End it, and erase again."
            )
        time.sleep(0.01)


def _purge_file(journal: Journal) -> list[str]:
    """SQLite leaves a row's earlier versions in free pages, which `secure_delete` would not go back for."""
    database = journal.database
    if not database.is_sqlite:
        return []
    try:
        with closing(database.connect()) as connection:
            with database.write_lock:
                connection.execute("VACUUM")
            why = None if _empty_wal(connection) else "another process is reading it"
    except sqlite3.OperationalError as error:
        why = str(error)
    fix = "To rewrite it, run this in sqlite3: VACUUM; PRAGMA wal_checkpoint(TRUNCATE);"
    return [f"Removed rows may stay in the free space of the journal's file, since {why}. {fix}"] if why else []


def _empty_wal(connection: sqlite3.Connection) -> bool:
    """A checkpoint holds up writers while it waits for readers, so it waits only briefly each time."""
    connection.execute("PRAGMA busy_timeout = 100")
    for _ in range(_CHECKPOINT_TRIES):
        if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            return True
        time.sleep(0.2)
    return False
