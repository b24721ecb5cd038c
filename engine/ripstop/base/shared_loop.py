"""An event loop on a thread of its own, which runs calls for many threads. No call can end it for the others."""

import asyncio
import logging
import os
import threading
import time
import traceback
import weakref
from collections.abc import Awaitable, Iterable
from contextvars import Context, ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from ripstop.base.frames import frame_of

T = TypeVar("T")

log = logging.getLogger("ripstop.worker")


class LoopStopped(BaseException):
    """Like an exit, it cuts a call short, so the call may have had its effect."""


class Blockage(NamedTuple):
    loop: str
    seconds: float
    place: str | None  # the file and line that its thread is at, or None if the thread has ended
    context: Context  # of the task or callback that is running


@dataclass(slots=True)
class _Call:
    task: "asyncio.Task[Any] | None" = None
    ended_by: BaseException | None = None


_CALL: ContextVar[_Call] = ContextVar("ripstop_call")  # its tasks and callbacks inherit it
_running: "weakref.WeakSet[SharedLoop]" = weakref.WeakSet()
_starting = threading.Lock()


class SharedLoop:
    """Starts at its first call. An exit or a `loop.stop()` in a call's task or callback ends only that call."""

    _loop: asyncio.AbstractEventLoop
    _thread: threading.Thread
    _asked_at: float | None  # when it was given a callback that it has yet to run

    def __init__(self, name: str) -> None:
        self.name = name

    def run(self, awaitable: Awaitable[T], cancel_after: float | None = None) -> T:
        """Block this thread for the result. The awaitable sees this thread's context variables."""

        async def guarded() -> tuple[Any, BaseException | None]:
            _CALL.set(call := _Call(asyncio.current_task()))
            try:
                async with asyncio.timeout(cancel_after):
                    return await awaitable, None
            except BaseException as error:
                return None, call.ended_by or error
            finally:
                call.task = None

        with _starting:
            if self not in _running:
                self._start()
        result: T
        result, error = asyncio.run_coroutine_threadsafe(guarded(), self._loop).result()
        if error is not None:
            raise error
        return result

    def _start(self) -> None:
        self._loop, self._asked_at = asyncio.new_event_loop(), None
        self._loop.stop = self._stop_caller  # type: ignore[method-assign]
        self._thread = threading.Thread(target=self._keep_running, name=f"ripstop-{self.name}", daemon=True)
        self._thread.start()
        _running.add(self)

    def _keep_running(self) -> None:
        """asyncio lets SystemExit and KeyboardInterrupt out of the loop. What was waiting to run is still there."""
        while not self._loop.is_closed():
            try:
                self._loop.run_forever()
            except BaseException as error:
                frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
                self._loop.call_soon(_end_call, error, context=_context_among(frames))

    def _stop_caller(self) -> None:
        error = LoopStopped("it called stop() on the event loop, which other steps share")
        self._loop.call_soon_threadsafe(_end_call, error)

    def _blockage(self) -> Blockage | None:
        if (asked_at := self._asked_at) is None and self._thread.is_alive():
            self._asked_at = time.monotonic()
            self._loop.call_soon_threadsafe(setattr, self, "_asked_at", None)
            return None
        if not self._thread.is_alive() or (top := frame_of(self._thread.ident)) is None:
            return Blockage(self.name, float("inf"), None, Context())
        context = _context_among(frame for frame, _ in traceback.walk_stack(top))
        place = f"{top.f_code.co_filename}:{top.f_lineno}"
        return Blockage(self.name, time.monotonic() - (asked_at or 0), place, context)


def blockages() -> list[Blockage]:
    """The loops of this process that have not got round to a callback since an earlier call of this function."""
    with _starting:
        return [blockage for loop in _running if (blockage := loop._blockage())]


def _end_call(error: BaseException) -> None:
    """Cancel the call, as `asyncio.run` would. One that has returned meanwhile keeps its result."""
    log.warning("A task or callback tried to end the shared event loop, which goes on: %.200r", error)
    if (call := _CALL.get(None)) and call.task and not call.ended_by:
        call.ended_by = error
        call.task.cancel()


def _context_among(frames: Iterable[FrameType]) -> Context:
    """That of the task or callback which these frames run. asyncio has no public way to it."""
    for frame in frames:
        if frame.f_globals is vars(asyncio.events) and isinstance(handle := frame.f_locals.get("self"), asyncio.Handle):
            context: Context = handle._context  # type: ignore[attr-defined]
            return context
    return Context()


def _forget_threads() -> None:
    global _starting
    _starting = threading.Lock()
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
