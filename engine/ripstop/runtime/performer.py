"""Runs one attempt at a step, or one inquiry about it, outside any transaction, and says how it ended."""

import inspect
import math
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

from ripstop.base.frames import frame_of
from ripstop.base.shared_loop import SharedLoop
from ripstop.errors import InvalidValue, MissingKey, NotDone
from ripstop.journal import lost_commits
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads.recorded import RecordedSteps
from ripstop.journal.records import Absent, Claim, Failed, NotStarted, Outcome, Succeeded, Unknown
from ripstop.kernel import codec, masks
from ripstop.kernel.current import CURRENT_STEP, CurrentStep
from ripstop.kernel.decisions import approved_by
from ripstop.kernel.edits import check_as_approved
from ripstop.kernel.records import Kind, error_text, exception_text
from ripstop.kernel.shapes import Packed
from ripstop.kernel.signatures import Arguments
from ripstop.kernel.steps import Step
from ripstop.redaction import redact, scrub
from ripstop.runtime.dispatch import Broker
from ripstop.runtime.failures import reports
from ripstop.runtime.streaming import Stream
from ripstop.runtime.telemetry import tracing
from ripstop.runtime.unknown_outcome import is_refusal, leaves_outcome_unknown
from ripstop.settings import Settings

# By the protocol that a step asks for, what opens its implementation for one attempt.
Stores = Mapping[Callable[..., Any], Callable[[Journal, Claim], Any]]

ASYNC_STEPS = SharedLoop("async-steps")  # one for the process, so that steps can share clients and connection pools
_CANCEL_MARGIN = 1.0  # seconds past the deadline, so that the heartbeat has fenced the attempt first
_EMPTY = ("null", "false", "[]", "{}", '""')  # what a lookup gives when it finds nothing


def perform(
    stores: Stores,
    journal: Journal,
    broker: Broker,
    step: Step[..., Any],
    claim: Claim,
    lease_holds: Callable[[], bool],
) -> Outcome:
    """Never raises for anything that the step's code does."""
    stream = Stream(journal, broker, claim)
    current = CurrentStep(
        claim.run,
        claim.key,
        claim.step.name,
        claim.step.attempt,
        claim.idempotency_key,
        claim.policy.timeout,
        RecordedSteps(journal, claim.run),
        lambda protocol: stores[protocol](journal, claim),
        stream,
        approved_by(codec.loads(claim.step.decision)),
    )
    token = CURRENT_STEP.set(current)
    try:
        attempt = _Attempt(step, claim, journal.settings)
        return tracing.traced(journal, claim, attempt.ask if claim.inquiry else partial(attempt.run, lease_holds))
    finally:
        CURRENT_STEP.reset(token)
        stream.close()


def call_in(thread: int) -> tuple[Callable[..., Any], list[FrameType]] | None:
    """The step's function that a thread is calling or waiting for, and its frames, innermost first."""
    frames: list[FrameType] = []
    for frame, _ in traceback.walk_stack(top) if (top := frame_of(thread)) else ():
        if frame.f_code is _Attempt._call.__code__:  # read from its frame, so that a call in time pays nothing
            if inspect.iscoroutine(awaited := frame.f_locals.get("result")):
                frames.clear()  # this thread only waits for the shared loop
            while inspect.iscoroutine(awaited) and awaited.cr_frame:
                frames.insert(0, awaited.cr_frame)
                awaited = awaited.cr_await
            return frame.f_locals["function"], frames
        frames.append(frame)
    return None


class _Attempt:
    def __init__(self, step: Step[..., Any], claim: Claim, settings: Settings) -> None:
        self.code, self.claim, self.settings = step.code, claim, settings
        self.once = claim.policy.effect == "once"
        self.edit = (codec.loads(claim.step.decision) or {}).get("edit") or {}
        self.asked, self.edited = Packed.of(claim.step.input), Packed(self.edit, codec.types_of(claim.step.decision))

    def run(self, lease_holds: Callable[[], bool]) -> Outcome:
        claim = self.claim
        try:
            if not (self.once and (claim.step.unsure or claim.restored)) and (completed := self._with_new_draws()):
                return NotStarted(still_unsure=claim.step.unsure, input=completed)
            arguments = self._arguments()
            if claim.step.decision is not None:
                check_as_approved(self.code.signature, self.asked, self.edited)
                self._check_repeatable(arguments)
        except Exception as problem:  # validators are the user's code
            return self._refusal(problem)
        if self.once and claim.step.unsure:
            return self._unknown("OutcomeUnknown", "an earlier call may have taken effect", called=False)
        if self.once and claim.restored:
            return self._unknown(
                lost_commits.RESTORED, "the journal has lost commits, so it may have run", called=False
            )
        if not lease_holds():
            return NotStarted(still_unsure=claim.step.unsure)
        began = time.monotonic()
        try:
            result = self._call(self.code.function, arguments)
        except BaseException as error:
            return self._after(error, took=time.monotonic() - began)
        try:
            return self._keep(result)
        except Exception as error:
            cause = str(error) if isinstance(error, InvalidValue) else redact(repr(error))
            message = f"it finished, and will not be run again, but its result is refused: {cause}"
            failed = Failed(error_text("UnusableResult", message, happened=True), final=True, happened=True)
            return reports.of_attempt(claim, failed, error, self.code.function)

    def ask(self) -> Outcome:
        """What the reconcile function finds."""
        if self.code.reconciler is None:
            return self._unknown("OutcomeUnknown", "this worker's code has no reconcile function")
        try:
            arguments = self._arguments()
        except Exception as misfit:
            return self._unknown("CodeChanged", f"its reconcile function cannot be given its arguments: {misfit}")
        try:
            result = self._call(self.code.reconciler, arguments)
        except BaseException as error:
            if isinstance(error, NotDone) and not leaves_outcome_unknown(error):  # else it never reached the receiver
                return Absent(self.settings.in_flight if self.code.in_flight is None else self.code.in_flight)
            raised = codec.loads(exception_text(error))
            unknown = self._unknown(raised["type"], f"its reconcile function raised: {raised['message']}")
            return reports.of_attempt(self.claim, unknown, error, self.code.reconciler)
        try:
            outcome = self._keep(result)
        except BaseException as error:
            problem = "its reconcile function gave no usable result. It must return one or raise NotDone"
            return reports.of_attempt(self.claim, self._unknown("UnusableResult", problem), error, self.code.reconciler)
        if codec.lines_of(outcome.result)[0] in _EMPTY and self.code.signature.result.schema().get("type") != "null":
            problem = (
                f"its reconcile function gave {codec.loads(outcome.result)!r}, which proves nothing. It must return "
                "the call's result or raise NotDone. If the step has no result, annotate it with -> None"
            )
            return self._unknown("UnusableResult", problem)
        return outcome

    def _refusal(self, problem: Exception) -> NotStarted | Unknown:
        """Whether the approver's edit or a change of code is why the arguments do not validate."""
        if self.edit:
            with suppress(Exception):
                check_as_approved(self.code.signature, self.asked, Packed({}, None))
                if self.claim.step.unsure and self.claim.policy.effect != "read":  # other code may have taken the edit
                    why = f"an earlier attempt was interrupted, and the approver's edit does not validate: {problem}"
                    return self._unknown("InvalidEdit", why, called=False)
                return NotStarted(bad_edit=str(problem))
        return NotStarted(misfit=str(problem), still_unsure=self.claim.step.unsure)

    def _arguments(self) -> Arguments:
        return self.code.signature.edited(self.asked, self.edited, "refuse")

    def _with_new_draws(self) -> str | None:
        """The input anew, if a deploy has added a default that the next attempt and reconcile would draw again."""
        signature = self.code.signature
        if not signature.draws or not signature.drew(self.asked, values := signature.unpack(self.asked), False):
            return None
        completed = signature.with_draws(self.asked, values)
        return completed.text(self.settings.max_payload) if completed.plain != self.asked.plain else None

    def _check_repeatable(self, arguments: Arguments) -> None:
        """An edit is validated for each attempt and for reconcile, which must all get the same."""
        if self.edit:
            again, signature = self._arguments(), self.code.signature
            one, other = (signature.dump({name: each[name] for name in self.edit}) for each in (arguments, again))
            if one != other:
                raise InvalidValue("it is something else each time that it is validated. Give every field in the edit")

    def _call(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        result = self.code.signature.call(function, arguments)
        if not inspect.isawaitable(result):
            return result
        timeout = None if self.once and not self.claim.inquiry else self.claim.timeout
        return ASYNC_STEPS.run(result, timeout and timeout + _CANCEL_MARGIN)

    def _after(self, error: BaseException, took: float) -> Outcome:
        """What an exception from the step means."""
        if isinstance(error, MissingKey) and self.claim.step.kind == Kind.MODEL:  # from reading its transcript
            return NotStarted()
        text, refusals = exception_text(error), self.code.refusals
        refused = is_refusal(error, refusals) or (isinstance(error, NotDone) and isinstance(error, refusals))
        outcome = Failed(text, final=True) if refused else self._failure(error, text)
        is_late = not self.once and took > (self.claim.timeout or math.inf)  # its deadline has failed it already
        return reports.of_attempt(self.claim, outcome, error, self.code.function, is_quiet=refused or is_late)

    def _failure(self, error: BaseException, text: str) -> Failed | Unknown:
        if isinstance(error, NotDone):
            return Failed(text)
        if not self.once:
            return Failed(text, unsure=True)
        lost, keyed = leaves_outcome_unknown(error), self.claim.step.business_key is not None
        if lost or keyed or self.code.reconciler:
            raised = codec.loads(text)
            return self._unknown(raised["type"], raised["message"], raised=raised["details"])
        return Failed(text, final=True, unsure=True)

    def _keep(self, result: Any) -> Succeeded:
        """It raises whatever refuses the result, which may be the user's validator."""
        shape = self.code.signature.result
        packed = shape.pack(shape.check(result))
        if (text := scrub(whole := packed.text(self.settings.max_payload))) is not whole:
            shape.unpack(Packed.of(text := masks.marked(text)))  # as the workflow will, on every replay
        return Succeeded(text, usage=codec.dumps(packed.plain["usage"]) if self.claim.step.kind == Kind.MODEL else None)

    def _unknown(self, type: str, message: str, *, called: bool = True, **details: Any) -> Unknown:
        error = error_text(type, message, result_schema=self.code.signature.result_schema(), **details)
        return Unknown(error, reconciles=self.code.reconciler is not None, called=called)
