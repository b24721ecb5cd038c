"""The ways in which the receiver of an effect can misbehave, played by wrapping the step's own functions."""

import contextvars
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

from ripstop.features import FEATURES
from ripstop.journal.db.transactions import Journal
from ripstop.journal.records import Claim, Outcome
from ripstop.kernel.steps import Step
from ripstop.runtime.dispatch import Broker
from ripstop.runtime.performer import ASYNC_STEPS, perform
from ripstop.testing.step_code import is_journal_only, with_functions

_OUTAGE = 60.0
_LATENESS = 0.99  # of in_flight: the later a request lands, the more has been done in the belief that it was lost


class Fault(Enum):
    """`word` selects the fault in `faults=`, and `deed` appears in the names of its points."""

    LATE = "late", "books late"
    GARBAGE = "garbage", "answers garbage"
    GOES_DOWN = "down", "goes down"  # with the request taken
    IS_DOWN = "down", "is down"  # before the request

    def __init__(self, word: str, deed: str) -> None:
        self.word, self.deed = word, deed


class FaultPoint(NamedTuple):
    name: str
    call: int
    fault: Fault


class Receiver:
    """Misbehaves at the point `faulty`, and notes all the `points` that it passes."""

    def __init__(self, faulty: FaultPoint | None, clock: Callable[[], float]) -> None:
        self.points: list[FaultPoint] = []
        self.struck = False
        self.lands_at: float | None = None
        self._faulty, self._clock, self._calls = faulty, clock, 0
        self._late_call: Callable[[], object] | None = None
        self._down_until: dict[str, float] = {}  # by idempotency key

    def perform(
        self, journal: Journal, broker: Broker, step: Step[..., Any], claim: Claim, lease_holds: Callable[[], bool]
    ) -> Outcome:
        """Replaces the worker's `perform`. Tools share their code, so only the claim says what effect a tool has."""
        if claim.policy.effect != "read" and not is_journal_only(step):
            code = step.code
            in_flight = journal.settings.in_flight if code.in_flight is None else code.in_flight
            step = with_functions(
                step,
                lambda *args, **kwargs: self._call(claim, in_flight, partial(code.function, *args, **kwargs)),
                code.reconciler and self._unless_down(claim, code.reconciler),
            )
        return perform(FEATURES.stores, journal, broker, step, claim, lease_holds)

    def land(self) -> bool:
        """Make the late call, if its time has come."""
        if self._late_call is None or self.lands_at is None or self.lands_at > self._clock():
            return False
        call, self._late_call, self.lands_at = self._late_call, None, None
        call()
        return True

    def _call(self, claim: Claim, in_flight: float, call: Callable[[], Any]) -> Any:
        # An outage that outlasts the retries fails the step by definition, which shows no mistake.
        may_retry = claim.step.failures < claim.policy.retries
        fault = self._reach(claim, may_retry)
        if fault in (Fault.GOES_DOWN, Fault.IS_DOWN):
            self._down_until[claim.idempotency_key] = self._clock() + _OUTAGE
        match fault:
            case Fault.LATE:
                self._late_call = partial(contextvars.copy_context().run, _unheard, call)
                self.lands_at = self._clock() + in_flight * _LATENESS
                raise TimeoutError("the receiver gave no answer in time (a fault of crash_everywhere)")
            case Fault.GARBAGE:
                _unheard(call)
                raise json.JSONDecodeError("the receiver's answer is garbage (a fault of crash_everywhere)", "<", 0)
            case Fault.GOES_DOWN:
                _unheard(call)
                raise _connection_lost()
        if may_retry and self._is_down(claim):
            raise _connection_lost()
        return call()

    def _reach(self, claim: Claim, may_retry: bool) -> Fault | None:
        number, self._calls = self._calls, self._calls + 1
        attempt = f" (attempt {claim.step.attempt})" if claim.step.attempt > 1 else ""
        self.points += [
            FaultPoint(f"the receiver of {claim.key} {fault.deed}{attempt}", number, fault)
            for fault in Fault
            if may_retry or fault is not Fault.IS_DOWN
        ]
        if self._faulty is None or self._faulty.call != number:
            return None
        self.struck = True
        return self._faulty.fault

    def _unless_down(self, claim: Claim, reconciler: Callable[..., Any]) -> Callable[..., Any]:
        def ask(*args: Any, **kwargs: Any) -> Any:
            if self._is_down(claim):
                raise _connection_lost()
            return reconciler(*args, **kwargs)

        return ask

    def _is_down(self, claim: Claim) -> bool:
        return self._clock() < self._down_until.get(claim.idempotency_key, 0)


def _unheard(call: Callable[[], Any]) -> None:
    """Let the receiver handle the request, and discard its answer, even a refusal."""
    with suppress(Exception):
        if inspect.isawaitable(result := call()):
            ASYNC_STEPS.run(result)


def _connection_lost() -> ConnectionError:
    return ConnectionError("the receiver is down (a fault of crash_everywhere)")
