"""Finds the effects that a workflow asked for and then forgot, as with a missing `await`.

An effect's outcome is read by the workflow's main task, or reaches it through other tasks and `gather`. Each
future notes its readers, so at the end the chain can be followed.
"""

from ripstop.errors import UsageError
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.heeding import Heeded, Relay
from ripstop.kernel.records import Ending, Kind, RunStatus, error_text

_MOST_NAMED = 10


class Effects:
    """The steps with an effect, and the child runs, that the workflow may yet forget."""

    def __init__(self) -> None:
        self._unheard: dict[str, StepFuture] = {}

    def add(self, future: StepFuture) -> None:
        if future.has_effect and future.kind != Kind.RECEIVE:
            self._unheard[future.key] = future

    def settled(self, future: StepFuture) -> None:
        if _was_heard(future):  # so that a long run does not keep every result
            self._unheard.pop(future.key, None)

    def judge(self, ending: Ending, main: Heeded) -> Ending:
        """How the run ends, once all its steps have settled. One that fails or is stopped keeps its own cause."""
        if ending.status not in (RunStatus.SUCCEEDED, RunStatus.QUEUED):
            return ending
        forgotten = [each for each in self._unheard.values() if _is_forgotten(each, main)]
        return Ending(RunStatus.FAILED, error=_error(forgotten)) if forgotten else ending


def _error(forgotten: list[StepFuture]) -> str:
    named = ", ".join(f"{each.key} ({_fate(each)})" for each in forgotten[:_MOST_NAMED])
    more = f" and {len(forgotten) - _MOST_NAMED:,} more" if forgotten[_MOST_NAMED:] else ""
    first = forgotten[0]
    if first.readers:
        fix = "Await the task or the gather that waits for it"
    elif first.kind == Kind.RELEASE:
        fix = "Write `await ctx.release_key(...)`"
    else:
        fix = f"Write `await ctx.{'child' if first.kind == Kind.CHILD else 'step'}({first.name}, ...)`"
    message = f"The workflow ended without awaiting {named}{more}. {fix}, or cancel it if it need not happen."
    return error_text(UsageError.__name__, message)


def _was_heard(effect: StepFuture) -> bool:
    """Whether it happened, and some task waited for that."""
    return bool(effect.readers) and effect.done() and not effect.cancelled() and effect._exception is None


def _is_forgotten(effect: StepFuture, main: Heeded) -> bool:
    if effect.dismissed or _was_heard(effect):
        return False
    if not effect.readers:
        return True
    ends, seen, waiting = [], {id(effect)}, list(effect.readers)
    while waiting:
        if id(reader := waiting.pop()) in seen:
            continue
        seen.add(id(reader))
        if reader is main or reader.dismissed:
            return False
        waiting += reader.readers
        if not reader.readers:
            ends.append(reader)
    return any(_dropped(effect, end) for end in ends)


def _dropped(effect: StepFuture, reader: Heeded | Relay) -> bool:
    """Whether a reader that nobody awaited lost this effect: the run's end stopped it, or its failure went unseen."""
    if effect.withdrawn and not effect.shielded:
        return True
    return reader.outer is not None and reader.outer._log_traceback


def _fate(effect: StepFuture) -> str:
    if effect.cancelled():
        return "it was cancelled" if effect.kind == Kind.CHILD else "it did not run"
    if (error := effect._exception) is None:
        return "it succeeded"
    return f"{error!s:.200}".rstrip(".")
