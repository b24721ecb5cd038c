"""Finds the effects that a workflow asked for and then forgot, as with a missing `await`.

An effect's outcome is read by the workflow's main task, or reaches it through other tasks and `gather`. Each
future notes its readers, so at the end the chain can be followed.

A coroutine that never started, and a task that the run's end stops, may have had an effect ahead of them. Such a task
passes for background work, like a reminder, if it began by waiting or has asked for an effect.
"""

from ripstop.errors import UsageError
from ripstop.kernel.asyncio_internals import unread_exception
from ripstop.kernel.awaiters import Relay, Tracked
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.loop import Task, WorkflowLoop
from ripstop.kernel.records import Ending, Kind, error_text
from ripstop.kernel.states import RunStatus

_MOST_NAMED = 10


class ForgottenEffects:
    """The steps with an effect, and the child runs, that the workflow may yet forget."""

    def __init__(self, loop: WorkflowLoop) -> None:
        self._loop = loop
        self._unread: dict[str, StepFuture] = {}
        self._settled: list[StepFuture] = []  # among the unread
        self._look_in = 0
        self._unfinished: list[Task] = []

    def add(self, future: StepFuture) -> None:
        is_effect = future.has_effect and future.kind != Kind.RECEIVE
        if is_effect:
            self._unread[future.key] = future
        if (task := self._loop.task) and task.only_read is not False and not self._loop.over:
            task.only_read = not is_effect and (task.only_read or future.works)

    def note_unfinished(self, main: Tracked) -> None:
        """Record the abandoned tasks. Call this when the main task is done, before the others are stopped."""
        if not self._loop.over:
            self._unfinished = [task for task in self._loop.tasks if _is_abandoned(task, main)]

    def settled(self, future: StepFuture, main: Tracked) -> None:
        """Let go of the outcomes that can no longer be forgotten, so that a long run does not keep every result.

        Those that remain are looked at again after as many settlements as there are of them.
        """
        if future.key in self._unread:
            self._settled.append(future)
        self._look_in -= 1
        if self._settled and self._look_in <= 0:
            for each in self._settled:
                if _was_read(each) or _loose_ends(each, main) is None:
                    del self._unread[each.key]
            self._settled = [each for each in self._settled if each.key in self._unread]
            self._look_in = len(self._settled)

    def check_ending(self, ending: Ending, main: Tracked) -> Ending:
        """Turn a success into a failure if an effect was forgotten. A run that fails or is stopped keeps its cause."""
        if ending.status not in (RunStatus.SUCCEEDED, RunStatus.QUEUED):
            return ending
        if forgotten := [each for each in self._unread.values() if _is_forgotten(each, main)]:
            names, fix = [f"{each.key} ({_outcome(each)})" for each in forgotten], _fix(forgotten[0])
        elif unstarted := self._loop.unstarted.names():
            names = [f"{name} (it never started)" for name in unstarted]
            fix = f"Write `await {unstarted[0]}`, or close() it if it need not happen"
        elif stopped := [task for task in self._unfinished if task.interrupted]:
            names = [f"{_name(task)} (it was stopped before its end)" for task in stopped]
            fix = "Await the task or the gather, or cancel it if it need not finish"
        else:
            return ending
        more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
        message = f"The workflow ended without awaiting {', '.join(names[:_MOST_NAMED])}{more}. {fix}."
        return Ending(RunStatus.FAILED, error=error_text(UsageError.__name__, message))


def _fix(effect: StepFuture) -> str:
    if effect.readers:
        return "Await the task or the gather that waits for it, or cancel it if it need not happen"
    call = "child" if effect.kind == Kind.CHILD else "step"
    written = "release_key(...)" if effect.kind == Kind.RELEASE else f"{call}({effect.name}, ...)"
    return (
        f"Write `await ctx.{written}`, or cancel it if it need not happen. "
        "If an exception skipped its await, use `asyncio.gather(..., return_exceptions=True)`"
    )


def _name(task: Task) -> str:
    return f"{getattr(task.get_coro(), '__name__', 'a task')}(...)"


def _was_read(effect: StepFuture) -> bool:
    """Whether the effect succeeded and some task waited for it."""
    return bool(effect.readers) and effect.done() and not effect.cancelled() and unread_exception(effect) is None


def _is_forgotten(effect: StepFuture, main: Tracked) -> bool:
    if effect.dismissed or _was_read(effect):
        return False
    if not effect.readers:
        return True
    return any(_dropped(effect, end) for end in _loose_ends(effect, main) or ())


def _is_abandoned(task: Task, main: Tracked) -> bool:
    """Whether nobody waits for a task that is not background work. A gather never counts as background work."""
    if task.shielded:
        return False
    for end in _loose_ends(task, main) or ():
        if isinstance(end, Relay):
            if end.outer is not None and (not end.outer.done() or end.outer._log_traceback):
                return True
        elif task.only_read and isinstance(end, Task) and end.only_read is not False:
            return True
    return False


def _loose_ends(start: Tracked, main: Tracked) -> list[Tracked | Relay] | None:
    """The last reader in each chain from `start`, or None if a chain reaches the main task or a cancellation.

    A chain of tasks that wait for each other has no last reader.
    """
    ends: list[Tracked | Relay] = []
    waiting: list[Tracked | Relay] = [start]
    seen = set()
    while waiting:
        if id(reader := waiting.pop()) in seen:
            continue
        seen.add(id(reader))
        if reader is main or reader.dismissed:
            return None
        waiting += reader.readers
        if not reader.readers:
            ends.append(reader)
    return ends


def _dropped(effect: StepFuture, reader: Tracked | Relay) -> bool:
    """Whether a reader that nobody awaited lost this effect: the run's end stopped it, or its failure went unseen."""
    if effect.withdrawn and not effect.shielded:
        return True
    return reader.outer is not None and reader.outer._log_traceback


def _outcome(effect: StepFuture) -> str:
    if effect.cancelled():
        return "it was cancelled" if effect.kind == Kind.CHILD else "it did not run"
    if (error := unread_exception(effect)) is None:
        return "it succeeded"
    return f"{error!s:.200}".rstrip(".")
