"""Every error that ripstop raises or asks a step to raise."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any


class RipstopError(Exception):
    """The base of all of ripstop's errors."""


# Raised by a step, to say what happened.


class NotDone(RipstopError):
    """Raised by a step or its reconcile function: the effect certainly did not happen."""


# The HTTP statuses by which a server or a proxy says that it gave up waiting. The call may have gone on behind it.
TIMED_OUT = frozenset({408, 499})


class OutcomeUnknown(RipstopError):
    """Raised by a step: the effect may or may not have happened."""


class DetailedError(RipstopError):
    """Raised by a step to pass facts, as JSON values, to the workflow in `StepFailed.details`."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details


# Caught by a workflow.


class StepFailed(RipstopError):
    """A step raised, and its retries are used up. `message` is the text of what it raised."""

    def __init__(self, step: str, type: str, message: str, details: Mapping[str, Any] | None = None) -> None:
        super().__init__(step, type, message, details)
        self.step, self.type, self.message, self.details = step, type, message, dict(details or {})

    @property
    def happened(self) -> bool:
        """Whether the step did its work, and only its result is unusable."""
        return bool(self.details.get("happened"))

    def __str__(self) -> str:
        return f"Step {self.step} failed with {self.type}: {self.message}"


class KeyConflict(RipstopError):
    """A business key was already used with other arguments."""


class Rejected(RipstopError):
    """A person said no."""

    def __init__(self, step: str, by: str, comment: str | None = None) -> None:
        super().__init__(step, by, comment)
        self.step, self.by, self.comment = step, by, comment

    def __str__(self) -> str:
        return f"{self.by} rejected {self.step}" + (f": {self.comment}" if self.comment else "")


class Expired(RipstopError):
    """Nobody decided an approval or answered a question in time."""


class ChildFailed(RipstopError):
    """A child run ended without a result. `error` is its error as text."""

    def __init__(self, run: str, status: str, error: str | None) -> None:
        super().__init__(run, status, error)
        self.run, self.status, self.error = run, status, error

    def __str__(self) -> str:
        return f"Child run {self.run} {self.status}" + (f": {self.error}" if self.error else ".")


class TurnLimitReached(RipstopError):
    """An agent used all its turns without an answer."""


class BudgetExceeded(RipstopError):
    """A model call was not made, because it might have taken a budget past its limit."""


class GuardBlocked(RipstopError):
    """A guard stopped a text. `findings` counts what it found, by kind, and never holds the values."""

    def __init__(self, message: str, findings: Mapping[str, int] | None = None) -> None:
        super().__init__(message)
        self.findings = dict(findings or {})


# Raised to a caller.


class UsageError(RipstopError):
    """A definition, a setting or a call is wrong."""


class InvalidValue(UsageError, ValueError):
    """A value does not fit its type, its schema or a limit."""


class NotFound(RipstopError, LookupError):
    """No run, step, approval or workflow has that name."""


class Conflict(RipstopError):
    """The journal's state forbids the request."""


class AlreadyDecided(Conflict):
    """Another decision came first. `by` made it."""

    def __init__(self, approval: str, decision: str, by: str) -> None:
        super().__init__(approval, decision, by)
        self.approval, self.decision, self.by = approval, decision, by

    def __str__(self) -> str:
        first = f"{self.by} chose to {self.decision}"
        return f"Approval {self.approval} is already decided: {first}. What you sent was not stored."


class WouldRepeat(Conflict):
    """A fork would repeat the `effects`, which have no business key in force, or a retry would go on despite them."""

    def __init__(self, run: str, effects: list[str], operation: str = "fork") -> None:
        super().__init__(run, effects, operation)
        self.run, self.effects, self.operation = run, effects, operation

    def __str__(self) -> str:
        listed = ", ".join(self.effects[:20]) + (f" and {len(self.effects) - 20} more" if self.effects[20:] else "")
        risk = f"A fork of {self.run} would repeat the effects of {listed}."
        if self.operation == "retry":
            risk = (
                f"The failure of {self.run} was followed by {listed}. A retry undoes none of that, "
                "and may redo work that was undone or done in another way."
            )
        return f"{risk} To allow that, pass repeat_effects=True."


class DatabaseUnavailable(RipstopError):
    """The journal's database cannot be reached.

    `may_have_written` is True if a write was sent and not confirmed, False if it was not made, and None for a read.
    """

    def __init__(self, message: str = "", may_have_written: bool | None = None) -> None:
        super().__init__(message)
        self.may_have_written = may_have_written


class SchemaMismatch(RipstopError):
    """The journal's schema is older or newer than this release's."""


class MissingKey(UsageError):
    """The journal holds payloads that this process's encryption keys cannot read."""


class WorkerTraceback(Exception):
    """Never raised. As another error's cause, it has Python print a traceback that a worker stored."""

    def __str__(self) -> str:
        return f"the innermost call is first.\n{self.args[0]}"


class RunFailed(RipstopError):
    """A run ended without a result. `error` is the run's error as text, and `traceback` says where it was raised."""

    def __init__(self, run: str, status: str, error: str | None, traceback: str | None = None) -> None:
        super().__init__(run, status, error)
        self.run, self.status, self.error, self.traceback = run, status, error, traceback
        if traceback:
            self.__cause__ = WorkerTraceback(traceback)

    def __str__(self) -> str:
        return f"Run {self.run} {self.status}" + (f": {self.error}" if self.error else ".")


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence to follow "there is no such name"."""
    names = sorted(known)
    if close := get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Known: {', '.join(names[:20])}." if names else "None is defined."
