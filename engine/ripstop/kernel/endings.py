"""How a workflow ends: by itself, or because it is stopped.

A workflow is stopped when its run is cancelled, or when its main coroutine is done and has left work behind.
First every open step is withdrawn, and those that are under way give their true outcome. Only then are the tasks
cancelled, so a `finally` knows all that has happened.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ripstop.errors import BudgetExceeded
from ripstop.kernel import codec, origins
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.loop import WorkflowLoop
from ripstop.kernel.records import Ending, Kind, Settlement, exception_text
from ripstop.kernel.states import RunStatus, StepStatus

DEADLINE_EXCEEDED = "DeadlineExceeded"


class ContinueAsNew(BaseException):
    """Not an Exception, so that a workflow's own handlers let it through."""


class Halt(BaseException):
    """Ends the run as `halted`. No handler of an Exception sees it."""


def ending_of(main: asyncio.Task[Any], at: int) -> Ending:
    if main.cancelled():
        return Ending(RunStatus.CANCELLED)
    error = main.exception()
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:  # a TaskGroup's wrapper says nothing
        error = error.exceptions[0]
    if isinstance(error, BaseExceptionGroup) and all(isinstance(each, BudgetExceeded) for each in error.exceptions):
        error = error.exceptions[0]  # they have one cause
    if isinstance(error, ContinueAsNew):
        return Ending(RunStatus.QUEUED, result=error.args[0], at=at)
    if isinstance(error, Halt):
        return Ending(RunStatus.HALTED, error=exception_text(error))
    return Ending(RunStatus.SUCCEEDED, result=main.result()) if error is None else failed_by(error, at)


def failed_by(error: BaseException, at: int) -> Ending:
    return Ending(RunStatus.FAILED, error=origins.with_origin(exception_text(error), error, at), raised=error)


class Stop:
    def __init__(self, loop: WorkflowLoop, open_steps: Mapping[str, StepFuture], format: int) -> None:
        self._loop, self._open, self._format = loop, open_steps, format
        self.under_way = False  # in the first phase
        self.failure: Ending | None = None
        self._interrupted = self._waits_withdrawn = False
        self._asked: Ending | None = None
        self._cancelled: list[tuple[StepFuture, Settlement]] = []

    @property
    def is_asked(self) -> bool:
        return self._asked is not None

    def request(self, error: str | None, workflow_is_over: bool) -> None:
        """The run was cancelled, or has reached its deadline."""
        overdue = codec.loads(error)["type"] == DEADLINE_EXCEEDED
        self._asked = Ending(RunStatus.FAILED if overdue else RunStatus.CANCELLED, error=error)
        if not workflow_is_over:
            self.begin()

    def fail(self, error: str) -> None:
        """The run fails, whatever its workflow makes of the cancellation."""
        self.failure = Ending(RunStatus.FAILED, error=error)
        self.begin()

    def clear_up(self) -> None:
        """Stop what the finished main coroutine left behind. Tasks already cancelled may finish cleaning up."""
        self._loop.over = True
        left_behind = self._open if not self._loop.tasks else not self._interrupted
        if left_behind and not self.under_way:
            self.begin()
        if not self._loop.tasks and not self._waits_withdrawn:  # no task is left to use even what a cleanup waited for
            self._waits_withdrawn = True
            for future in self._open.values():
                if future.kind in (Kind.TIMER, Kind.RECEIVE, Kind.QUESTION):
                    future.withdraw()

    def begin(self) -> None:
        self.under_way = True
        for future in self._open.values():
            self.withdraw_if_stopping(future)

    def withdraw_if_stopping(self, future: StepFuture) -> None:
        if self.under_way and not future.shielded:
            future.dismiss()
            future.withdraw()

    def keeps_back(self, future: StepFuture, settlement: Settlement) -> bool:
        """Whether a step's outcome is a cancellation that the workflow must not hear of until the second phase."""
        if kept := self.under_way and settlement.status == StepStatus.CANCELLED:
            self._cancelled.append((future, settlement))
            if future.on_kept_back and self._format > 1:  # a run of format 1 must replay its spending as it was
                future.on_kept_back()
        return kept

    def interrupt_if_quiet(self) -> bool:
        """Begin the second phase, if every open step has settled."""
        if not self.under_way or self._open:
            return False
        self.under_way, self._interrupted = False, True
        for task in list(self._loop.tasks):
            task.cancel()
            task.interrupted = True
        for future, settlement in self._cancelled:
            future.settle(settlement)
        self._cancelled.clear()
        return True

    def explain(self, ending: Ending) -> Ending:
        """A run that was asked to stop ends as stopped, unless its workflow caught the cancellation or failed."""
        if self._asked is None or ending.status == RunStatus.FAILED:
            return ending
        if ending.status == RunStatus.SUCCEEDED:
            return ending if self._interrupted else replace(self._asked, result=ending.result)
        return self._asked

    def instead_of_continuing(self, ending: Ending) -> Ending:
        return self._asked if self._asked and ending.status == RunStatus.QUEUED else ending
