"""Interrupts workflow code that runs past its deadline. One thread watches the whole process, while there is any.

The deadline is for the stretch between two settlements, so a long replay does not reach it.
"""

import faulthandler
import inspect
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from ripstop.base.frames import frame_of
from ripstop.kernel.asyncio_internals import running_loop, set_running_loop
from ripstop.kernel.execution import Execution
from ripstop.kernel.loop import Interrupted
from ripstop.runtime.interrupts import Interrupter
from ripstop.runtime.io_guard import is_library

_TICK = 0.1
_IDLE_TICKS = 10  # after which the thread ends
_BLOCKED = 0.01  # the share of a core under which a thread is taken to wait for something, and not for its turn
_MOST_SLOWDOWN = 10  # times the deadline, by the clock
_HUNG_AFTER = 30  # ticks past the deadline
_LONGEST_IMPORT = 60.0  # seconds, after which one that is past the deadline counts as hung
_SHORTEST_FREEZE = 5.0  # seconds of processor time
_DEBUGGERS = ("bdb", "pydevd", "_pydevd")


class _Thread(threading.local):
    is_supervised = False  # if it hangs, another thread parks its run and has the worker restarted


this_thread = _Thread()


class Overrun(Exception):
    """Workflow code was interrupted, so its execution is of no further use. The text says where it was."""


class Watch:
    """One call into a workflow's code. Others may lower its `timeout` meanwhile."""

    def __init__(self, execution: Execution, timeout: float) -> None:
        self.execution, self.timeout, self._full_timeout = execution, timeout, timeout
        self.thread, self.began = threading.get_ident(), time.monotonic()
        self.place: str | None = None  # where it was at its deadline
        self.is_over = self.spins = False
        self.elapsed = 0.0  # since its last settlement, by the clock, while the process ran
        self._interrupter, self._is_supervised = Interrupter(), this_thread.is_supervised
        self._lock = threading.Lock()
        self._fed: int | None = None
        self._processor = self._used = self._offered = 0.0
        self._interruptions = 0

    @property
    def is_hung(self) -> bool:
        """Whether it has come to no point where it can be interrupted."""
        return self._interruptions >= _HUNG_AFTER and not self.is_over

    def look(self, elapsed: float) -> None:
        with self._lock:
            if not (frames := _inside(frame_of(self.thread))) or self.is_over:
                return
            before, self._processor = self._processor, _processor_time(self.thread)
            offered = min(elapsed, 2 * _TICK)  # in a longer tick every thread has had to wait for its turn
            self.elapsed, self._offered = self.elapsed + elapsed, self._offered + offered
            is_debugged = any(_module(each).startswith(_DEBUGGERS) for each in frames)
            if self.place is None and (self._fed != self.execution.fed or is_debugged):
                self._fed, self._used, self._offered, self.elapsed = self.execution.fed, 0.0, 0.0, 0.0
                return
            self._used += self._processor - before
            if self.place is None:
                if self._charged() < self.timeout:
                    return
                self.place, self.execution.loop.interrupted = self._place(frames + _waiting(self.execution)), True
            self.spins = self._processor - before > offered * _BLOCKED
            self._interrupter.request(frames[0], self._safe_frames, Interrupted)
            if self._charged() < self._full_timeout:  # it is no longer wanted, but may well be about to end
                return
            self._interruptions += not _is_importing(frames) or self.elapsed >= _LONGEST_IMPORT
            if self.is_hung and not self._is_supervised:  # a test or a command, which would otherwise never end
                self._interrupter.force(Interrupted)

    def _charged(self) -> float:
        """A worker that is short of CPU is slow, so code that computes is judged by the processor time that it got."""
        is_blocked = self._used < self._offered * _BLOCKED
        return max(self._used, self._offered if is_blocked else 0, self.elapsed / _MOST_SLOWDOWN)

    def _safe_frames(self, innermost: FrameType | None) -> list[FrameType]:
        """The user's own code, and coroutines, which belong to this execution. Half an import would break others."""
        frames = _inside(innermost)
        if _is_importing(frames):
            return []
        return [frame for frame in frames if frame.f_code.co_flags & inspect.CO_COROUTINE or self._is_users(frame)]

    def _is_users(self, frame: FrameType) -> bool:
        """An app may be installed among the libraries."""
        package, own = _module(frame).partition(".")[0], str(self.execution.workflow.function.__module__)
        return package != "ripstop" and (package == own.partition(".")[0] or not is_library(frame))

    def _place(self, frames: list[FrameType]) -> str:
        """The innermost line of the user's own code."""
        frame = next(filter(self._is_users, frames), None)
        return f"{os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}" if frame else ""

    def end(self) -> None:
        with self._lock:
            self.is_over = True
        self._interrupter.end()


class _Watchdog:
    def __init__(self) -> None:
        self.ends_frozen_process = False
        self.reset()

    def reset(self) -> None:
        self.watches: dict[int, Watch] = {}  # by thread
        self._lock, self._is_running, self._idle_ticks = threading.Lock(), False, 0

    def add(self, watch: Watch) -> None:
        self.watches[watch.thread], self._idle_ticks = watch, 0
        self._wind_up()
        if not self._is_running:
            with self._lock:
                if not self._is_running:
                    threading.Thread(target=self._run, name="ripstop-watchdog", daemon=True).start()
                    self._is_running = True

    def remove(self, watch: Watch) -> None:
        self.watches.pop(watch.thread, None)
        self._wind_up()

    def _wind_up(self) -> None:
        if self.ends_frozen_process:
            timeouts = [max(watch.timeout, _SHORTEST_FREEZE) for watch in self.watches.copy().values()]
            signal.setitimer(signal.ITIMER_VIRTUAL, max(timeouts, default=0))

    def _run(self) -> None:
        clock, processor = time.monotonic(), time.process_time()
        while not self._may_end():
            time.sleep(_TICK)
            self._wind_up()
            elapsed, used = time.monotonic() - clock, time.process_time() - processor
            clock, processor = clock + elapsed, processor + used
            elapsed = min(elapsed, max(2 * _TICK, used * _MOST_SLOWDOWN))  # the whole process may have been stopped
            for watch in self.watches.copy().values():
                watch.look(elapsed)

    def _may_end(self) -> bool:
        self._idle_ticks += 1
        if self._idle_ticks <= _IDLE_TICKS:
            return False
        with self._lock:
            self._is_running = False  # first, so that a watch which comes now starts another thread
            self._is_running = bool(self.watches)
            return not self._is_running


_watchdog = _Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchdog.reset)


def run(execution: Execution, timeout: float, work: Callable[[], None]) -> None:
    """Call `work`, which runs the execution's code in this thread. Raises Overrun."""
    watch, loop = Watch(execution, timeout), running_loop()
    try:
        try:
            _watchdog.add(watch)
            _call(work)
        finally:
            watch.end()  # a forced interruption that is on its way arrives here at the latest
    except BaseException:
        if watch.place is None:
            raise
    finally:
        watch.is_over = True
        _watchdog.remove(watch)
    if watch.place is not None:
        watch.end()  # again, since that may have cut it short
        set_running_loop(loop)
        raise Overrun(watch.place)


def watch_of(thread: int) -> Watch | None:
    return _watchdog.watches.get(thread)


def end_process_if_frozen() -> None:
    """For a process that is only a worker. Its log then also shows where a segfault was.

    One long call into C, such as a regular expression, may keep the interpreter's lock, and then no thread runs. So the
    system is asked to end the process, with every thread's stack, if workflow code does that for its whole deadline.
    """
    faulthandler.enable(file=2)
    if hasattr(signal, "SIGVTALRM") and signal.getsignal(signal.SIGVTALRM) == signal.SIG_DFL:  # else a profiler has it
        faulthandler.register(signal.SIGVTALRM, file=2, chain=True)
        _watchdog.ends_frozen_process = True


def _call(work: Callable[[], None]) -> None:
    """A thread is interrupted only while this is on its stack."""
    work()


def _inside(frame: FrameType | None) -> list[FrameType]:
    """The frames that `_call` has led to, innermost first."""
    frames = []
    while frame is not None and frame.f_code is not _call.__code__:
        frames.append(frame)
        frame = frame.f_back
    return frames if frame else []


def _waiting(execution: Execution) -> list[FrameType]:
    """Those of the task that ran last, innermost first. A loop of `asyncio.sleep(0)` is mostly off the stack."""
    task = execution.loop.last_task
    frames: list[FrameType] = []
    coroutine: Any = task and task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        frames, coroutine = [frame, *frames], coroutine.cr_await
    return frames


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_importing(frames: list[FrameType]) -> bool:
    return any(_module(frame) == "importlib._bootstrap" for frame in frames)


def _processor_time(thread: int) -> float:
    """The thread's own on Linux. `pthread_getcpuclockid` would crash on a thread that has just ended."""
    ids = [each.native_id for each in threading.enumerate() if each.ident == thread]
    if sys.platform == "linux" and ids and ids[0]:
        with suppress(OSError):
            return time.clock_gettime(~ids[0] << 3 | 6)
    return time.process_time()
