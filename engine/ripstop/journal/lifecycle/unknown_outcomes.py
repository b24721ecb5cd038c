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
from typing import Unpack

from ripstop.base.durations import describe
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import entries, moves, outbox, steps
from ripstop.journal.lifecycle.moves import Changes, Move
from ripstop.journal.records import Claim
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import error_text, stored_traceback, with_traceback
from ripstop.kernel.states import StepStatus, Wait

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_IN_FLIGHT = (
    "Reconcile found nothing for step %r of run %r, but its request can still arrive for %s. "
    "To shorten such waits, set in_flight= on the reconcile function, or RIPSTOP_IN_FLIGHT."
)
log = logging.getLogger("ripstop.step")


def begin(tx: Transaction, step: StepRow, outcome: str, *, reconciles: bool | None, **changes: Unpack[Changes]) -> Move:
    """An attempt has ended with its outcome unknown. `outcome` is its word in the history."""
    if step.status == StepStatus.RUNNING:
        entries.append_attempt(tx, step, outcome, changes["error"])
        changes["asks"] = 0
    changes |= Changes(unsure=True, in_flight_until=None, ask_at=tx.now)
    if not reconciles:
        return leave_to_person(tx, step, **changes)
    return moves.to(step, StepStatus.IN_DOUBT if step.status == StepStatus.IN_DOUBT else Wait.RECONCILE, **changes)


def leave_to_person(tx: Transaction, step: StepRow, **changes: Unpack[Changes]) -> Move:
    if step.status == StepStatus.IN_DOUBT:
        outbox.hasten(tx, step)
    changes["ask_at"] = None
    return moves.to(step, StepStatus.IN_DOUBT, **changes)


def not_done(tx: Transaction, step: StepRow, **changes: Unpack[Changes]) -> Move:
    """The call had no effect after all. It is made again, unless the workflow has given up on it."""
    changes |= Changes(unsure=False, error=None)
    return moves.to(step, StepStatus.CANCELLED, **changes) if step.withdrawn else moves.go_on(tx, step, **changes)


def call_is_running(step: StepRow, now: float) -> bool:
    """Also when its worker was taken for dead, and has been heard from since."""
    leased = step.ask_at is None and (step.due_at or 0) > now
    return leased or (step.called_until or 0) > now


def is_current(step: StepRow, claim: Claim) -> bool:
    """Whether the step still waits for this inquiry."""
    number = claim.inquiry and claim.inquiry.number
    return (step.attempt, step.asks) == (claim.step.attempt, number) and None not in (step.ask_at, step.due_at)


def ask_again(tx: Transaction, step: StepRow, *, in_flight_until: float) -> Move:
    """Reconcile found nothing, but the request can still arrive."""
    if step.in_flight_until is None:
        log.info(_IN_FLIGHT, step.key, step.run_id, describe(max(in_flight_until - tx.now, 0)))
    if step.status == StepStatus.IN_DOUBT:
        outbox.withdraw(tx, step)
    ask_at = min(tx.now + _pause(step), in_flight_until)
    return moves.to(step, Wait.RECONCILE, error=first_error(step), ask_at=ask_at, in_flight_until=in_flight_until)


def ask_again_after_failure(tx: Transaction, step: StepRow, failure: str) -> Move:
    """Reconcile could not say. The step's error tells both why it is in doubt and why that lasts."""
    error = with_news(step, (last := codec.loads(failure))["type"], last["message"], "asked after")
    if traceback := stored_traceback(failure):
        traceback["call"] = stored_traceback(error)
    error = with_traceback(error, traceback)
    return moves.to(step, StepStatus.IN_DOUBT, error=error, ask_at=tx.now + _pause(step), in_flight_until=None)


def with_news(step: StepRow, type: str, message: str, link: str = "in doubt after", **more: str) -> str:
    """An error that still tells what left the outcome unknown."""
    first = codec.loads(first_error(step))
    details = first["details"] | more | {"first": {"type": first["type"], "message": first["message"]}}
    error = error_text(type, f"{message} ({link} {first['type']}: {first['message']})", **details)
    return with_traceback(error, first.get("traceback"))


def first_error(step: StepRow) -> str:
    """What left the outcome unknown, whatever reconcile has raised since."""
    error = codec.loads(step.error)
    traceback = error.pop("traceback", {})
    return with_traceback(codec.dumps(error | error["details"].pop("first", {})), traceback.get("call", traceback))


def _pause(step: StepRow) -> float:
    return steps.backoff(step, _FIRST_PAUSE, step.asks - 1, _LONGEST_PAUSE)
