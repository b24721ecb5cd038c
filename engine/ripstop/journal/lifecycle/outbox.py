"""The channels that notices are kept for, and leaving a notice for each in the transaction of its event."""

import hashlib
from collections.abc import Iterable
from typing import Any

from ripstop.journal.db.dialect import record_set
from ripstop.journal.db.transactions import Transaction, statement, transaction
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel.records import Kind
from ripstop.kernel.states import ENDED, StepStatus

LAPSE_AFTER = 7 * 86400.0  # seconds in which no worker has had a channel, after which it counts as turned off

_LASTING_DOUBT = 60.0  # seconds, at least
_NEEDS: dict[str, str] = {Kind.QUESTION: "needs_answer", Kind.BUDGET: "needs_top_up"}
_LAPSED = "SELECT name FROM ripstop_channels WHERE seen_at <= {now} - :lapse"
_DELAYED = """channel IN (SELECT name FROM ripstop_channels) AND due_at > {now}
              AND run_id = :run AND step = :step AND event = 'in_doubt' AND tries = 0"""


def leave(notices: str, step: str = "NULL", attempt: str = "NULL", delay: str = "0") -> str:
    """SQL that leaves each of the `notices`, which a query gives, for every channel. The others are SQL too."""
    return f"""
        INSERT INTO ripstop_deliveries (id, channel, event, run_id, workflow, tenant, step, attempt, due_at, created_at)
        SELECT notice, name, event, run, workflow, tenant, {step}, {attempt}, {{now}} + {delay}, {{now}}
        FROM ({notices}) AS notices CROSS JOIN ripstop_channels WHERE true ON CONFLICT DO NOTHING"""


_FIELDS = dict.fromkeys(("notice", "event", "run", "workflow", "tenant", "step"), "text")
_NOTICES = record_set("rows", "new", _FIELDS | {"attempt": "int", "delay": "float8"})
_LEAVE = leave(f"SELECT * FROM {_NOTICES}", "step", "attempt", "delay")


def notice_id(*about: object) -> str:
    return "msg_" + hashlib.sha256(" ".join(map(str, about)).encode()).hexdigest()[:32]


def notify(tx: Transaction, run: RunRow, event: str, step: str | None = None, attempt: int | None = None) -> None:
    tx.write_set(_LEAVE, [_notice(tx, run, event, step, attempt)])


def notify_all(tx: Transaction, events: Iterable[tuple[StepRow, str]]) -> None:
    tx.write_set(_LEAVE, [_notice(tx, tx.runs[step.run_id], event, step.key, step.attempt) for step, event in events])


def notify_of_needs(tx: Transaction, steps: Iterable[StepRow]) -> None:
    """These steps have just been held, or put in doubt. Doubt that may end by itself is news only if it lasts."""
    notices = []
    for step in steps:
        in_doubt = step.status == StepStatus.IN_DOUBT
        event = "in_doubt" if in_doubt else _NEEDS.get(step.kind, "needs_approval")
        may_end = in_doubt and (step.ask_at is not None or step.due_at is not None)
        delay = max(tx.settings.in_flight, _LASTING_DOUBT) if may_end else 0.0
        notices.append(_notice(tx, tx.runs[step.run_id], event, step.key, step.attempt, delay))
    tx.write_set(_LEAVE, notices)


def _notice(
    tx: Transaction, run: RunRow, event: str, step: str | None, attempt: int | None, delay: float = 0.0
) -> dict[str, Any]:
    about = {"run": run.id, "workflow": run.workflow, "tenant": run.tenant, "step": step, "attempt": attempt}
    return about | {"notice": notice_id(run.seed, event, step, attempt, tx.now), "event": event, "delay": delay}


def hasten(tx: Transaction, step: StepRow) -> None:
    """A step's doubt will not end by itself after all."""
    tx.run(f"UPDATE ripstop_deliveries SET due_at = {{now}} WHERE {_DELAYED}", run=step.run_id, step=step.key)


def withdraw(tx: Transaction, step: StepRow) -> None:
    """A step's doubt did not last."""
    tx.run(f"DELETE FROM ripstop_deliveries WHERE {_DELAYED}", run=step.run_id, step=step.key)


@transaction
def register_channel(tx: Transaction, name: str) -> None:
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
