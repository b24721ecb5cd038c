"""Signals: kept until a workflow receives them, and then delivered once, in the order they came."""

from ripstop.errors import Conflict
from ripstop.journal import runs, steps
from ripstop.journal.transactions import Row, Transaction, transaction
from ripstop.kernel.records import StepStatus

MOST_UNRECEIVED = 10_000


@transaction
def send(tx: Transaction, id: str, name: str, value: str, dedup: str) -> bool:
    """False if the run already has a signal of this name with this `dedup`."""
    run = runs.lock(tx, id)
    mine = {"run": id, "name": name, "dedup": dedup}
    if tx.first("SELECT id FROM ripstop_signals WHERE run_id = :run AND name = :name AND dedup = :dedup", **mine):
        return False
    if run.ended_at is not None:
        raise Conflict(f"Run {id} has ended ({run.status}), so it cannot receive the signal {name}.")
    if (
        tx.one("SELECT count(*) AS n FROM ripstop_signals WHERE run_id = :run AND seq IS NULL", run=id).n
        >= MOST_UNRECEIVED
    ):
        raise Conflict(f"Run {id} has {MOST_UNRECEIVED:,} signals that it has not received. Wait for it to catch up.")
    tx.run(
        "INSERT INTO ripstop_signals (run_id, name, dedup, value, sent_at) VALUES (:run, :name, :dedup, :value, {now})",
        **mine,
        value=value,
    )
    receiver = tx.first(
        """SELECT key FROM ripstop_steps WHERE run_id = :run AND name = :name AND waits_for = 'signal'
           ORDER BY position LIMIT 1""",
        run=id,
        name=name,
    )
    if receiver and deliver(tx, run, steps.lock(tx, run, receiver.key)):
        tx.news.hints.append(runs.hint(run))
    return True


def deliver(tx: Transaction, run: Row, receiver: Row) -> bool:
    """Settle a step that waits for a signal with the oldest one of its name, if there is one."""
    signal = tx.first(
        """SELECT id, value FROM ripstop_signals WHERE run_id = :run AND name = :name AND seq IS NULL
           ORDER BY id LIMIT 1""",
        run=run.id,
        name=receiver.name,
    )
    if signal:
        steps.settle(tx, run, receiver, StepStatus.SUCCEEDED, result=signal.value)
        tx.run("UPDATE ripstop_signals SET seq = :seq WHERE id = :id", id=signal.id, seq=run.settled)
    return signal is not None


def put_back(tx: Transaction, run: Row, after: int) -> None:
    """Signals that were delivered after the workflow had chosen to continue as new belong to its next generation."""
    tx.run("UPDATE ripstop_signals SET seq = NULL WHERE run_id = :run AND seq > :after", run=run.id, after=after)
