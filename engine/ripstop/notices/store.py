"""Claims the deliveries that are due, and records how each try went. A row is deleted after its last try."""

from typing import Literal

from ripstop.journal.db.transactions import Transaction, query, statement, transaction
from ripstop.journal.lifecycle import entries
from ripstop.journal.tables import StepRow
from ripstop.journal.tables.outbox import DeliveryRow

_CLAIM = """
    UPDATE ripstop_deliveries SET tries = tries + 1, due_at = {now} + :lease
    WHERE (id, channel) IN (
        SELECT id, channel FROM ripstop_deliveries WHERE channel = :channel AND due_at <= {now}
        ORDER BY due_at LIMIT :limit {unless_locked})
    RETURNING id, channel, event, run_id, workflow, tenant, step, attempt, tries, created_at, due_at"""
_DROP = "DELETE FROM ripstop_deliveries WHERE id = :id AND channel = :channel"
_CLAIMED = "id = :id AND channel = :channel AND tries = :tries"
_WAITING_STEP = """
    SELECT kind, name, approval_id, role, escalated_to, request, tally, expires_at FROM ripstop_steps
    WHERE run_id = :run AND key = :key AND status = :status AND attempt = :attempt AND created_at <= :at
      AND (status = 'in_doubt' OR expires_at IS NULL OR expires_at > {now})"""


@statement
def claim(tx: Transaction, channel: str, limit: int) -> list[DeliveryRow]:
    return tx.all(DeliveryRow, _CLAIM, channel=channel, limit=limit, lease=tx.settings.lease)


@statement
def renew(tx: Transaction, delivery: DeliveryRow) -> None:
    sql = f"UPDATE ripstop_deliveries SET due_at = {{now}} + :lease WHERE {_CLAIMED}"
    tx.run(sql, lease=tx.settings.lease, **_claimed(delivery))


@query
def waiting_step(tx: Transaction, delivery: DeliveryRow) -> StepRow | None:
    """The delivery's step, if it still waits for the same decision."""
    step = {"run": delivery.run_id, "key": delivery.step}
    if delivery.event == "duplicate":  # this notice stays true, even once the run is pruned
        named = "SELECT coalesce(max(name), :key) AS name FROM ripstop_steps WHERE run_id = :run AND key = :key"
        return tx.one(StepRow, named, **step)
    status = "in_doubt" if delivery.event == "in_doubt" else "held"
    return tx.first(StepRow, _WAITING_STEP, **step, status=status, attempt=delivery.attempt, at=delivery.created_at)


@query
def why_stuck(tx: Transaction, run: str) -> str | None:
    """None if it no longer is. Format 1 kept no reason, and had only one."""
    sql = "SELECT coalesce(stuck_for, 'mismatch') FROM ripstop_runs WHERE id = :run AND status = 'stuck'"
    return next(iter(tx.column(str, sql, run=run)), None)


@statement
def drop(tx: Transaction, delivery: DeliveryRow) -> None:
    tx.run(_DROP, **_claimed(delivery))


@transaction
def record(
    tx: Transaction,
    delivery: DeliveryRow,
    outcome: Literal["sent", "failed", "gave_up"],
    error: str | None = None,
    pause: float = 0.0,
) -> None:
    """A delivery that `failed` is due again after `pause`. `sent` counts even from a try that has lost its lease."""
    same_run = "SELECT id FROM ripstop_runs WHERE id = :run AND created_at <= :at {locked}"
    has_run = tx.exists(same_run, run=delivery.run_id, at=delivery.created_at)  # a pruned id may be reused
    sql = {
        "sent": _DROP,
        "failed": f"UPDATE ripstop_deliveries SET due_at = {{now}} + :pause WHERE {_CLAIMED}",
        "gave_up": f"DELETE FROM ripstop_deliveries WHERE {_CLAIMED}",
    }[outcome]
    if tx.run(sql, pause=pause, **_claimed(delivery)) and has_run:
        which = {"notice": delivery.id, "channel": delivery.channel, "event": delivery.event, "about": delivery.step}
        how = {"outcome": outcome, "error": error, "tries": delivery.tries}
        entries.append(tx, delivery.run_id, None, "delivery", **how, **which)


def _claimed(delivery: DeliveryRow) -> dict[str, object]:
    return {"id": delivery.id, "channel": delivery.channel, "tries": delivery.tries}
