"""The channels that notices are kept for, and leaving a notice for each in the transaction of its event."""

import hashlib

from ripstop.journal.transactions import Row, Transaction, statement, transaction
from ripstop.kernel.records import ENDED, Kind, StepStatus

ANY = "EXISTS (SELECT 1 FROM ripstop_channels)"
LAPSE_AFTER = 7 * 86400.0  # seconds in which no worker has had a channel, after which it counts as turned off

_NEEDS = {Kind.QUESTION: "needs_answer", Kind.BUDGET: "needs_top_up"}
_LAPSED = "SELECT name FROM ripstop_channels WHERE seen_at <= {now} - :lapse"
_LEAVE = """
    INSERT INTO ripstop_deliveries (id, channel, event, run_id, workflow, tenant, step, attempt, due_at, created_at)
    SELECT :id, name, :event, :run, :workflow, :tenant, :step, :attempt, {now}, {now} FROM ripstop_channels WHERE true
    ON CONFLICT DO NOTHING"""


def notify(tx: Transaction, run: Row, event: str, step: str | None = None, attempt: int | None = None) -> None:
    id = "msg_" + hashlib.sha256(f"{run.seed} {event} {step} {attempt} {run.now}".encode()).hexdigest()[:32]
    tx.run(_LEAVE, id=id, event=event, run=run.id, workflow=run.workflow, tenant=run.tenant, step=step, attempt=attempt)


def notify_of_need(tx: Transaction, run: Row, step: Row) -> None:
    """A step has just been held, or put in doubt."""
    event = "in_doubt" if step.status == StepStatus.IN_DOUBT else _NEEDS.get(step.kind, "needs_approval")
    notify(tx, run, event, step.key, step.attempt)


@transaction
def vouch(tx: Transaction, name: str) -> None:
    """Have notices kept for a channel from now on. If it had lapsed, the runs that ended meanwhile are old news."""
    old_news = f"DELETE FROM ripstop_deliveries WHERE channel = :name AND event IN :ends AND :name IN ({_LAPSED})"
    tx.run(old_news, name=name, ends=[status.value for status in ENDED], lapse=LAPSE_AFTER)
    tx.run(
        """INSERT INTO ripstop_channels (name, seen_at) VALUES (:name, {now})
           ON CONFLICT (name) DO UPDATE SET seen_at = excluded.seen_at""",
        name=name,
    )


@statement
def prune(tx: Transaction, limit: int) -> int:
    """Remove some of what was kept for lapsed channels, and at last the channels. Gives the deliveries removed."""
    chosen = f"SELECT id, channel FROM ripstop_deliveries WHERE channel IN ({_LAPSED}) LIMIT :limit {{unless_locked}}"
    count = tx.run(f"DELETE FROM ripstop_deliveries WHERE (id, channel) IN ({chosen})", lapse=LAPSE_AFTER, limit=limit)
    if count < limit:
        tx.run(f"DELETE FROM ripstop_channels WHERE name IN ({_LAPSED})", lapse=LAPSE_AFTER)
    return count
