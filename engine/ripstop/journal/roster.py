"""Workers report here that they are alive, and what they can do."""

from ripstop.journal.db.transactions import Transaction, query, statement
from ripstop.journal.lifecycle.backlogs import Served
from ripstop.journal.tables.workers import WorkerRow
from ripstop.kernel import codec

REPORT_EVERY = 5.0
SILENT_AFTER = 4 * REPORT_EVERY
_SHOWN_FOR = 600.0  # so that whoever comes to look sees that a worker has died
_REPORT = """
    INSERT INTO ripstop_workers (name, served, slots, busy, draining, started_at, seen_at)
    VALUES (:name, :served, :slots, :busy, :draining, {now}, {now})
    ON CONFLICT (name) DO UPDATE SET busy = excluded.busy, draining = excluded.draining, seen_at = excluded.seen_at"""
_RENEW = "UPDATE ripstop_workers SET busy = :busy, draining = :draining, seen_at = {now} WHERE name = :name"


@statement
def report(tx: Transaction, name: str, served: Served, slots: int, busy: int, draining: bool) -> None:
    state = {"name": name, "busy": busy, "draining": draining}
    if not tx.run(_RENEW, **state):
        tx.run("DELETE FROM ripstop_workers WHERE seen_at < {now} - :within", within=_SHOWN_FOR)
        tx.run(_REPORT, **state, slots=slots, served=codec.dumps([served.handlers, served.workflows, served.queues]))


@statement
def leave(tx: Transaction, name: str) -> None:
    tx.run("DELETE FROM ripstop_workers WHERE name = :name", name=name)


@query
def workers(tx: Transaction) -> list[WorkerRow]:
    sql = "SELECT * FROM ripstop_workers WHERE seen_at >= {now} - :within ORDER BY name"
    return tx.all(WorkerRow, sql, within=_SHOWN_FOR)


def served_by(worker: WorkerRow) -> Served:
    return Served(*codec.loads(worker.served))
