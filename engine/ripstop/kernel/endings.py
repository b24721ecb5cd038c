"""The ways in which a workflow's own coroutine can end."""

import asyncio
from typing import Any

from ripstop.errors import BudgetExceeded
from ripstop.kernel.records import Ending, exception_text
from ripstop.kernel.states import RunStatus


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
    if error is not None:
        return Ending(RunStatus.HALTED if isinstance(error, Halt) else RunStatus.FAILED, error=exception_text(error))
    return Ending(RunStatus.SUCCEEDED, result=main.result())
