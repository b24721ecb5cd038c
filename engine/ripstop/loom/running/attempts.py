"""`retry`, `backoff` and `timeout` of a `delegate`. Those of a task or a tool are options of its one step."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from itertools import count, takewhile
from typing import Any

from ripstop.errors import BudgetExceeded, Expired, GuardBlocked, Rejected, RipstopError, StepFailed
from ripstop.kernel import extension, origins
from ripstop.kernel.context import Context
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.records import Command, Kind
from ripstop.loom.running.limits import LimitReached, ScriptFailed
from ripstop.loom.syntax.tree import Attempted

_LONGEST_BACKOFF = 3600.0  # unless the first is longer
_FINAL = (BudgetExceeded, GuardBlocked, Rejected, Expired, LimitReached)

Asked = list[tuple[Command, StepFuture]]


class TimedOut(RipstopError):
    """An agent had no answer within its statement's `timeout`."""


def step_options(statement: Attempted) -> dict[str, Any]:
    """The step options that a statement overrides. The kernel never retries what may have happened."""
    options: dict[str, Any] = {"retries": statement.retry, "backoff": 0} if statement.retry else {}
    if statement.backoff is not None:
        options["backoff"] = statement.backoff
    if statement.timeout:
        options["timeout"] = statement.timeout
    return options


async def keep_trying(ctx: Context, statement: Attempted, attempt: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    if not statement.retry and not statement.timeout:
        return await attempt()
    for tried in count():
        asked = extension.watch_steps(context := copy_context())
        try:
            task = asyncio.create_task(attempt(), context=context)
            return await _in_time(task, statement.timeout or None, asked, extension.start_of(ctx).format)
        except RipstopError as error:
            if tried >= statement.retry or isinstance(error, _FINAL):
                raise
            # A fresh agent knows nothing of the first one's calls, and might word them differently.
            if effect := next((command.name for command, future in asked if _could_repeat(command, future)), None):
                advice = f"It is not retried, because {effect} has run and would run again."
                raise ScriptFailed(f"{str(error).rstrip('.')}. {advice}") from error
        if first := statement.backoff:
            await ctx.sleep(min(first * 2 ** min(tried, 30), max(first, _LONGEST_BACKOFF)))


async def _in_time(task: asyncio.Task[Any], timeout: float | None, asked: Asked, format: int) -> Any:
    """Wait for the agent within `timeout`. Waiting for an approval does not count, so the clock restarts after one."""
    while True:
        before = len(asked)
        await asyncio.wait([task], timeout=timeout)
        if task.done() or not await _waited_for_a_person(asked[before:], format):
            break
    if task.cancel():  # an effect that is under way, or in doubt, is still awaited
        await asyncio.wait([task])
        if task.cancelled():
            origins.blame_timeout(error := TimedOut(f"The agent had no answer after {timeout:g} s."))
            origins.blame(error, _failed_tries(asked))  # else a retry would wait out the same pauses again
            raise error
    return task.result()


def _failed_tries(asked: Asked) -> list[str]:
    """The model calls that have failed since the last reply."""
    calls = [it for _, it in asked if it.kind == Kind.MODEL and it.done() and not it.cancelled()]
    return [it.key for it in takewhile(lambda it: it.exception() is not None, reversed(calls))]


async def _waited_for_a_person(asked: Asked, format: int) -> bool:
    """Waits for the calls that may be held, and tells whether one was."""
    if format == 1:  # its replay must take the turns that it took before any request insisted
        held = [future for command, future in asked if command.request and not command.request.insist]
        standing_by = []
    else:
        held = [future for command, future in asked if command.request]
        standing_by = [future for command, future in asked if command.standby]  # the journal may hold these
    if held or standing_by:
        await asyncio.wait([*held, *standing_by])
    return bool(held) or any(future.decision for future in standing_by)


def _could_repeat(command: Command, future: StepFuture) -> bool:
    if command.kind != Kind.TOOL or not future.has_effect or command.business_key is not None or future.cancelled():
        return False
    if not future.done() or (error := future.exception()) is None:
        return True
    return isinstance(error, StepFailed) and any(map(error.details.get, ("happened", "unsure", "in_flight")))
