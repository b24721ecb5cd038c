"""The times of a held step: its reminders, its escalation and its expiry. Its `due_at` is the next of them."""

import math
from typing import Any, Unpack

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import entries, moves, outbox
from ripstop.journal.lifecycle.moves import Changes, Move
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.states import StepStatus

MOST_REMINDERS = 1000


def are_wanted(request: dict[str, Any]) -> bool:
    return request.get("remind") is not None or request.get("escalate_to") is not None


def begin(tx: Transaction, step: StepRow, request: dict[str, Any], /, **changes: Unpack[Changes]) -> Move:
    """Hold a step whose request opens now."""
    changes["expires_at"] = step.expires_at = None if request["expires"] is None else tx.now + request["expires"]
    if are_wanted(request):
        terms = {name: request[name] for name in ("remind", "escalate_after", "escalate_to")}
        changes["reminders"] = step.reminders = codec.dumps(terms | {"since": tx.now})
    return hold(tx, step, **changes)


def hold(tx: Transaction, step: StepRow, /, **changes: Unpack[Changes]) -> Move:
    """Keep a step held, or hold it again. Its times still count from when its request first opened."""
    if step.status != StepStatus.HELD:
        changes["asked_at"] = tx.now
    times = [step.expires_at, _escalation(step), _next_reminder(step, tx.now)]
    return moves.to(step, StepStatus.HELD, min((at for at in times if at is not None), default=None), **changes)


def fire_all(tx: Transaction, due: list[StepRow]) -> list[Move]:
    """The moves of held steps that are due. Whatever was missed while no worker ran becomes one notice."""
    made, events, noted = [], [], []
    for step in due:
        if step.reminders is None or (step.expires_at is not None and step.expires_at <= tx.now):
            made.append(moves.to(step, StepStatus.EXPIRED))
            continue
        if (at := _escalation(step)) is not None and at <= tx.now:
            step.escalated_to = codec.loads(step.reminders)["escalate_to"]
            noted.append(entries.entry(step.run_id, step.key, "escalation", role=step.escalated_to))
            events.append((step, "escalated"))
        else:
            noted.append(entries.entry(step.run_id, step.key, "reminder"))
            events.append((step, "reminder"))
        made.append(hold(tx, step, escalated_to=step.escalated_to))
    entries.append_all(tx, noted)
    outbox.notify_all(tx, events)
    return made


def _escalation(step: StepRow) -> float | None:
    terms = codec.loads(step.reminders)
    if terms is None or terms["escalate_to"] is None or step.escalated_to is not None:
        return None
    return float(terms["since"] + terms["escalate_after"])


def _next_reminder(step: StepRow, now: float) -> float | None:
    if (terms := codec.loads(step.reminders)) is None or (every := terms["remind"]) is None:
        return None
    # A millisecond more, so that rounding cannot give the reminder that has just been sent.
    number = math.floor(min((now + 0.001 - terms["since"]) / every, MOST_REMINDERS)) + 1
    return float(terms["since"] + number * every) if number <= MOST_REMINDERS else None
