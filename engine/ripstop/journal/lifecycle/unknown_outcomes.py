"""A `once` step whose outcome is unknown, and the inquiries that ask its reconcile function about it.

Such a step is `waiting` for reconcile, or `in_doubt` once the engine has failed to find out. Two times say the rest:

    ask_at  due_at
    set     -       the next inquiry is due at ask_at
    set     set     an inquiry is under way, with a lease until due_at
    -       set     the call itself is still running, past its deadline
    -       -       only a person can say

An inquiry is no attempt: it never calls the step, and takes no seat and no turn of a rate.
"""

import logging
from typing import Any

from ripstop.base.durations import describe
from ripstop.journal.db.transactions import Row, Transaction, statement
from ripstop.journal.encryption.required_keys import HAS_EVERY_KEY
from ripstop.journal.lifecycle import entries, outbox, steps
from ripstop.journal.records import Claim, Hint, Inquiry
from ripstop.kernel import codec
from ripstop.kernel.records import error_text
from ripstop.kernel.states import StepStatus

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_CLAIM = f"""
    UPDATE ripstop_steps SET asks = asks + 1, due_at = {{now}} + :lease
    WHERE run_id = :run AND key = :key AND ask_at IS NOT NULL AND due_at IS NULL AND {HAS_EVERY_KEY}
    RETURNING {steps.CLAIM_COLUMNS}, asks, {{now}} AS now"""
_IN_FLIGHT = (
    "Reconcile found nothing for step %r of run %r, but its request can still arrive for %s. "
    "To shorten such waits, set in_flight= on the reconcile function, or RIPSTOP_IN_FLIGHT."
)
log = logging.getLogger("ripstop.step")


def begin(tx: Transaction, run: Row, step: Row, error: str, outcome: str, *, asks: bool, **columns: Any) -> None:
    """An attempt has ended with its outcome unknown. `outcome` is its word in the history."""
    if step.status == StepStatus.RUNNING:
        entries.append_attempt(tx, step, outcome, error)
        columns["asks"] = 0
    columns |= {"error": error, "unsure": True, "in_flight_until": None, "ask_at": run.now if asks else None}
    if asks and step.status != StepStatus.IN_DOUBT:
        steps.wait(tx, run, step, "reconcile", None, **columns)
    elif asks:
        steps.change(tx, run, step, due_at=None, **columns)
    else:
        leave_to_person(tx, run, step, **columns)


def leave_to_person(tx: Transaction, run: Row, step: Row, **columns: Any) -> None:
    if step.status == StepStatus.IN_DOUBT:
        outbox.hasten(tx, run, step)
    steps.change(tx, run, step, **{**columns, "status": "in_doubt", "ask_at": None, "due_at": None})


def call_is_running(run: Row, step: Row) -> bool:
    """Also when its worker was taken for dead, and has been heard from since."""
    leased = step.ask_at is None and (step.due_at or 0) > run.now
    return bool(leased or (step.called_until or 0) > run.now)


@statement
def claim(tx: Transaction, hint: Hint) -> Claim | None:
    row = tx.first(_CLAIM, run=hint.run, key=hint.step, lease=tx.settings.lease, key_ids=tx.journal.keyring.ids)
    if row is None:
        return None
    row.inquiry = Inquiry(vars(row).pop("asks"), vars(row).pop("now"))
    return steps.claim_of(row)


def is_current(step: Row, claim: Claim) -> bool:
    """Whether the step still waits for this inquiry."""
    number = claim.inquiry and claim.inquiry.number
    return (step.attempt, step.asks) == (claim.attempt, number) and None not in (step.ask_at, step.due_at)


def ask_again(tx: Transaction, run: Row, step: Row, *, in_flight_until: float) -> None:
    """Reconcile found nothing, but the request can still arrive."""
    if step.in_flight_until is None:
        log.info(_IN_FLIGHT, step.key, run.id, describe(max(in_flight_until - run.now, 0)))
    columns = {"ask_at": min(run.now + _pause(step), in_flight_until), "in_flight_until": in_flight_until}
    if step.status == StepStatus.IN_DOUBT:
        outbox.withdraw(tx, run, step)
    steps.wait(tx, run, step, "reconcile", None, error=first_error(step), **columns)


def ask_again_after_failure(tx: Transaction, run: Row, step: Row, failure: str) -> None:
    """Reconcile could not say. The step's error tells both why it is in doubt and why that lasts."""
    first, last = codec.loads(first_error(step)), codec.loads(failure)
    details = first["details"] | {"first": {"type": first["type"], "message": first["message"]}}
    error = error_text(last["type"], f"{last['message']} (asked after {first['type']}: {first['message']})", **details)
    columns = {"ask_at": run.now + _pause(step), "in_flight_until": None}
    steps.change(tx, run, step, status="in_doubt", due_at=None, error=error, **columns)


def first_error(step: Row) -> str:
    """What left the outcome unknown, whatever reconcile has raised since."""
    error = codec.loads(step.error)
    return codec.dumps(error | error["details"].pop("first", {}))


def _pause(step: Row) -> float:
    return steps.backoff(step, _FIRST_PAUSE, step.asks - 1, _LONGEST_PAUSE)
