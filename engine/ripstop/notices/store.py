"""Claiming the deliveries that are due, and recording how each try went. A row goes when no more will be tried."""

from typing import Literal

from ripstop.journal.db.transactions import Row, Transaction, query, statement, transaction
from ripstop.journal.lifecycle import entries

_CLAIM = """
    UPDATE ripstop_deliveries SET tries = tries + 1, due_at = {now} + :lease
    WHERE (id, channel) IN (
        SELECT id, channel FROM ripstop_deliveries WHERE channel = :channel AND due_at <= {now}
        ORDER BY due_at LIMIT :limit {unless_locked})
    RETURNING id, channel, event, run_id, workflow, tenant, step, attempt, tries, created_at, {now} AS now"""
_CLAIMED = "id = :id AND channel = :channel AND tries = :tries"
_NEED = """
    SELECT name, approval_id, role, request, expires_at FROM ripstop_steps
    WHERE run_id = :run AND key = :key AND status = :status AND attempt = :attempt AND created_at <= :at
      AND (status = 'in_doubt' OR expires_at IS NULL OR expires_at > {now})"""


@statement
def claim(tx: Transaction, channel: str, limit: int) -> list[Row]:
    return tx.all(_CLAIM, channel=channel, limit=limit, lease=tx.settings.lease)


@statement
def renew(tx: Transaction, delivery: Row) -> None:
    sql = f"UPDATE ripstop_deliveries SET due_at = {{now}} + :lease WHERE {_CLAIMED}"
    tx.run(sql, lease=tx.settings.lease, **_claimed(delivery))


@query
def waiting_step(tx: Transaction, delivery: Row) -> Row | None:
    """The delivery's step, if it still waits for the same decision."""
    if delivery.event == "duplicate":  # it stays true
        named = "SELECT name FROM ripstop_steps WHERE run_id = :run AND key = :key"
        return tx.first(named, run=delivery.run_id, key=delivery.step) or Row(name=delivery.step)
    status = "in_doubt" if delivery.event == "in_doubt" else "held"
    return tx.first(
        _NEED, run=delivery.run_id, key=delivery.step, status=status, attempt=delivery.attempt, at=delivery.created_at
    )


@statement
def drop(tx: Transaction, delivery: Row) -> None:
    tx.run("DELETE FROM ripstop_deliveries WHERE id = :id AND channel = :channel", **_claimed(delivery))


@transaction
def record(
    tx: Transaction,
    delivery: Row,
    outcome: Literal["sent", "failed", "gave_up"],
    error: str | None = None,
    pause: float = 0.0,
) -> None:
    """A delivery that `failed` is due again after `pause`. That one was `sent` is news from any try."""
    same_run = "SELECT id FROM ripstop_runs WHERE id = :run AND created_at <= :at {locked}"
    run = tx.first(same_run, run=delivery.run_id, at=delivery.created_at)  # a pruned run's id may be in use again
    sql = {
        "sent": "DELETE FROM ripstop_deliveries WHERE id = :id AND channel = :channel",
        "failed": f"UPDATE ripstop_deliveries SET due_at = {{now}} + :pause WHERE {_CLAIMED}",
        "gave_up": f"DELETE FROM ripstop_deliveries WHERE {_CLAIMED}",
    }[outcome]
    if tx.run(sql, pause=pause, **_claimed(delivery)) and run:
        which = {"notice": delivery.id, "channel": delivery.channel, "event": delivery.event, "about": delivery.step}
        entries.append(tx, run.id, None, "delivery", outcome=outcome, error=error, tries=delivery.tries, **which)


def _claimed(delivery: Row) -> dict[str, object]:
    return {"id": delivery.id, "channel": delivery.channel, "tries": delivery.tries}
