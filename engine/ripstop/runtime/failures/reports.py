"""Adds the traceback to the error of an attempt or a run, and logs it once.

An error tracker takes what is logged as an error. So that is what a person should look at: a step that has no try left,
and a run that fails for any other cause.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import FrameType, TracebackType
from typing import Any, NamedTuple

from ripstop.errors import ChildFailed, RipstopError, StepFailed
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import failed_steps
from ripstop.journal.records import Claim, Failed, Unknown
from ripstop.kernel.records import Ending, Kind, Traceback, error_line, stored_traceback, with_traceback
from ripstop.kernel.states import StepStatus
from ripstop.runtime import stuck_reasons
from ripstop.runtime.failures.rendering import text_of
from ripstop.runtime.failures.snapshots import Snapshot, snapshot_of
from ripstop.runtime.failures.stand_ins import stand_in

log = logging.getLogger("ripstop.failure")


def of_attempt(
    claim: Claim, outcome: Failed | Unknown, error: BaseException, function: Callable[..., Any], is_quiet: bool = False
) -> Failed | Unknown:
    """The outcome of an attempt or an inquiry in which `function` raised. Nothing here may cost that outcome."""
    level = logging.INFO if is_quiet else _level(claim, outcome, error)
    said, snapshot = error_line(outcome.error), None
    with suppress(Exception):
        snapshot = snapshot_of(error, _home(function))
        outcome = replace(outcome, error=with_traceback(outcome.error, _stored(snapshot, level == logging.ERROR)))
    _log(level, snapshot, "Step %r of run %r raised %.500r%s", claim.key, claim.run, said, _at(snapshot))
    return outcome


def _level(claim: Claim, outcome: Failed | Unknown, error: BaseException) -> int:
    if claim.inquiry:  # it is asked again without end, so only its first failure is news
        is_routine = claim.inquiry.number > 1 and claim.step.status == StepStatus.IN_DOUBT
    elif isinstance(outcome, Unknown):
        is_routine = outcome.reconciles and claim.step.failures < claim.policy.retries
    else:
        # An agent asks a model again in a new step, and tells it what a tool refused.
        is_for_agent = claim.step.kind in (Kind.MODEL, Kind.TOOL) and isinstance(error, RipstopError)
        is_retried = not outcome.final and claim.step.failures < claim.policy.retries
        is_routine = is_retried or (is_for_agent and not outcome.happened)
    return logging.WARNING if is_routine else logging.ERROR


class FailedRun(NamedTuple):
    """A run's `ending`, with its traceback. Only the worker that has stored it logs it."""

    run: str
    ending: Ending
    snapshot: Snapshot | None

    def log(self) -> None:
        said, snapshot = error_line(self.ending.error), self.snapshot
        level, logged = (logging.WARNING, None) if snapshot and snapshot.is_reported else (logging.ERROR, snapshot)
        _log(level, logged, "Run %r failed with %.500r%s", self.run, said, _at(snapshot))


def of_run(journal: Journal, run: str, ending: Ending, function: Callable[..., Any]) -> FailedRun:
    """It reads source files and the journal, so call it outside the workflow's loop."""
    if ending.raised is None or ending.error is None:
        return FailedRun(run, ending, None)
    try:
        snapshot = snapshot_of(ending.raised, _home(function), partial(_origin, journal, run))
        return FailedRun(run, replace(ending, error=with_traceback(ending.error, _stored(snapshot, True))), snapshot)
    except Exception as error:
        if not stuck_reasons.may_last(error):  # after an outage, the advance is made again
            raise
        return FailedRun(run, ending, None)


class Overdue(NamedTuple):
    """Where a call was at its deadline. Only the worker that has stored that logs it."""

    claim: Claim
    snapshot: Snapshot | None

    @property
    def traceback(self) -> Traceback | None:
        return _stored(self.snapshot, False) if self.snapshot else None

    def log(self) -> None:
        message = "Step %r of run %r is still running at its deadline%s"
        _log(logging.WARNING, self.snapshot, message, self.claim.key, self.claim.run, _at(self.snapshot, ", at"))


def of_overdue(claim: Claim, call: tuple[Callable[..., Any], list[FrameType]] | None) -> Overdue:
    """`call` is the function that is running, and its frames, innermost first."""
    if call is None:
        return Overdue(claim, None)
    error = TimeoutError("it was here at its deadline")
    for frame in call[1]:
        error.__traceback__ = TracebackType(error.__traceback__, frame, -1, frame.f_lineno or 0)
    return Overdue(claim, snapshot_of(error, _home(call[0])))


def _stored(snapshot: Snapshot, reported: bool) -> Traceback:
    return Traceback(text=text_of(snapshot), place=snapshot.place, reported=reported)


def _origin(journal: Journal, run: str, error: BaseException) -> Traceback | None:
    """It is read from the journal, since workflow code could hand anything on its exception to a model."""
    if isinstance(error, StepFailed) and _is_name(step := vars(error).get("step")):
        return stored_traceback(failed_steps.error_of_step(journal, run, step))
    if isinstance(error, ChildFailed) and _is_name(child := vars(error).get("run")):
        return stored_traceback(failed_steps.error_of_child(journal, run, child))
    return None


def _is_name(value: object) -> bool:
    """A workflow may raise these errors itself, with values that a database would refuse."""
    return type(value) is str and value.isprintable()


def _home(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]


def _at(snapshot: Snapshot | None, lead: str = " at") -> str:
    return f"{lead} {snapshot.place}" if snapshot and snapshot.place else ""


def _log(level: int, snapshot: Snapshot | None, message: str, *arguments: object) -> None:
    if log.isEnabledFor(level):
        with suppress(Exception):  # a filter or a handler is the user's code
            log.log(level, message, *arguments, exc_info=stand_in(snapshot) if snapshot else None)
