"""What a run says when it is stuck for harming or defeating its workers."""

import shlex

from ripstop.base.durations import describe
from ripstop.errors import DatabaseUnavailable, MissingKey, NotFound
from ripstop.journal.db.database import is_transient
from ripstop.journal.lifecycle.entries import worker_of
from ripstop.redaction import redact


def may_last(error: BaseException) -> bool:
    """Whether an error may be the run's own. An outage is not, nor is a key that this worker lacks."""
    passes = isinstance(error, DatabaseUnavailable | MissingKey | NotFound) or is_transient(error)
    return isinstance(error, Exception) and not passes


def crashes(run: str, holder: str | None) -> str:
    return (
        f"Run {run} is stuck: one worker after another stopped while running its workflow's code, which may use too "
        f"much memory, crash or freeze Python, or exit. See the log of the last, {worker_of(holder)}. "
        f"Mend the code, then: {_resume(run)}"
    )


def overrun(timeout: float, place: str) -> str:
    return f"the workflow ran for {describe(timeout)} without waiting for a step{f' ({place})' if place else ''}"


def timeout(run: str, seconds: float, place: str) -> str:
    return (
        f"Run {run} is stuck: {overrun(seconds, place)}. "
        f"End the loop, move the work into a step or raise RIPSTOP_ADVANCE_TIMEOUT, then: {_resume(run)}"
    )


def failure(run: str, error: BaseException) -> str:
    return f"Run {run} is stuck: its advance keeps failing with {_line(error)}. Mend the cause, then: {_resume(run)}"


def refusal(run: str, step: str, error: BaseException) -> str:
    return f"Run {run} is stuck at step {step}: its claim keeps failing with {_line(error)}. Workers go on trying."


def _line(error: BaseException) -> str:
    """Only the first, since PostgreSQL goes on to quote the row."""
    first = redact(str(getattr(error, "orig", error))).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first:.500}" if first else type(error).__name__


def _resume(run: str) -> str:
    return f"ripstop resume {shlex.quote(run)}"
