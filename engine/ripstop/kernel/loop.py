"""An asyncio event loop with no clock and no I/O, so that a workflow replays the same way every time."""

import asyncio
import itertools
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from ripstop.errors import UsageError
from ripstop.kernel import origins
from ripstop.kernel.asyncio_internals import running_loop, set_running_loop, unread_exception
from ripstop.kernel.awaiters import Relays, Tracked
from ripstop.kernel.cleanup import called_from_cleanup, suspended_in_cleanup
from ripstop.kernel.unstarted import Unstarted

_END_OF_SLEEP = asyncio.futures._set_result_unless_cancelled  # type: ignore[attr-defined]


class IORefused(BaseException):
    """Not an Exception, so that a workflow's own handlers, and a client's retries, let it through."""


class Interrupted(BaseException):
    """Raised in code that has run past its deadline."""


_UNWINDING = (Exception, asyncio.CancelledError, BaseExceptionGroup, IORefused, Interrupted, SystemExit)


class Future(Tracked):
    """A future hashed by creation order, because `asyncio.wait` and `TaskGroup` iterate over sets of futures."""

    def __init__(self, loop: "WorkflowLoop") -> None:
        self._number = next(loop.numbers)
        loop.note_exception(sys.exception())
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._number


class Task(Tracked, asyncio.Task[Any]):
    """A task hashed by creation order. While it cleans up, a cancellation is put off until it has finished."""

    def __init__(self, coroutine: Any, loop: "WorkflowLoop", **options: Any) -> None:
        self._number = next(loop.numbers)
        self._home = loop
        self.shielded = loop.cleaning_up()  # started by a cleanup, and so part of it
        self.interrupted = False  # it was cancelled because its run is stopping
        self.cancel_due = False  # a cancellation was put off, and must still be delivered
        self.only_read: bool | None = None  # it began with a read, and has yet to ask for an effect
        self.timeout: str | None = None  # the key of the timer that last ran out for it
        self._put_off = 0  # cancellations that asyncio's own count does not include
        loop.note_exception(sys.exception())
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self) -> int:
        return self._number

    def cancel(self, msg: Any = None) -> bool:
        self.dismiss()
        self._home.unstarted.cancel_within(self.get_coro())
        if self.done() or not self._must_wait():
            return super().cancel(msg)
        self._put_off += 1
        self.cancel_due = True
        return True

    def cancelling(self) -> int:
        return super().cancelling() + self._put_off

    def uncancel(self) -> int:
        if self._put_off:
            self._put_off -= 1
        else:
            super().uncancel()
        return self.cancelling()

    def cancel_again(self) -> None:
        """Deliver a cancellation that an effect's true outcome, or a cleanup, has put off."""
        still_wanted = not self.done() and self.cancelling() > 0
        self.cancel_due = still_wanted and self._must_wait()
        if still_wanted and not self.cancel_due:
            super().cancel()
            self.uncancel()  # it is the same request, not a second one

    def _must_wait(self) -> bool:
        """Whether a cancellation must wait for a cleanup. The cleanup's own timeouts still apply."""
        timer = self._home.firing
        if self.interrupted and self.cancelling():  # a TaskGroup or wait_for passes on what the task has had already
            return timer is None
        return not (timer is not None and timer.shielded) and suspended_in_cleanup(self.get_coro())


class _Loop:
    """The part of the event loop's interface that workflows can use."""

    def __init__(self, start_timer: Callable[[float], asyncio.Future[Any]], ordered: bool) -> None:
        self.now, self.seq = 0.0, 0  # of the last settlement
        self.ordered = ordered  # see `ordering`; a run of format 1 keeps the order of its futures' hashes
        self.numbers = itertools.count()
        self.places: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # the numbers of bare futures
        self.tasks: dict[Task, None] = {}  # unfinished, in creation order
        self.firing: Any = None  # the timer whose callback is running
        self.task: Task | None = None  # the one that is running
        self.last_task: Task | None = None  # the one that ran last, until all wait
        self.relays = Relays()
        self.unstarted = Unstarted()
        self.over = False  # the workflow's main task is done
        self.refused: str | None = None  # the first I/O that the workflow tried
        self.interrupted = False  # it is past its deadline, so no further task may run
        self.collecting = False  # the garbage collector has interrupted the workflow
        self._start_timer = start_timer
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: dict[int, asyncio.Future[Any]] = {}

    def time(self) -> float:
        return self.now

    def note_exception(self, error: BaseException | None) -> None:
        """What is asked for from now on may be because of it."""
        if error is not None:
            origins.note(error, self.seq, self.task.timeout if self.task else None)

    def create_future(self: Any) -> Future:
        return Future(self)

    def create_task(self: Any, coro: Any, *, name: str | None = None, context: Context | None = None, **_: Any) -> Task:
        task = Task(coro, self, name=name, context=context)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def call_soon(self: Any, callback: Any, *args: Any, context: Context | None = None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_later(self: Any, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
        handle, task = asyncio.TimerHandle(self.now + delay, callback, args, self, context), self.task

        def fire(timer: asyncio.Future[Any]) -> None:
            del self._timers[id(handle)]
            if not (handle.cancelled() or timer.cancelled()):
                self.firing = timer
                if task and callback is not _END_OF_SLEEP:
                    task.timeout = timer.key  # type: ignore[attr-defined]
                try:
                    handle._run()
                finally:
                    self.firing = None

        only_read = self.task and self.task.only_read
        self._timers[id(handle)] = timer = self._start_timer(max(delay, 0))
        if self.task and callback is not _END_OF_SLEEP:  # setting a timeout does not make a task background work
            self.task.only_read = only_read
        timer.add_done_callback(fire)
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
        return self.call_later(round(when - self.now, 6), callback, *args, context=context)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._timers.get(id(handle)):
            timer.cancel()

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Report nothing. asyncio reports unread exceptions at collection, which would happen on every replay."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UsageError("A workflow cannot do I/O or use threads, since it is replayed. Move this into a step.")

    run_in_executor = call_soon_threadsafe = getaddrinfo = getnameinfo = add_reader = add_writer = _refuse
    create_connection = create_unix_connection = create_server = create_datagram_endpoint = sock_connect = _refuse
    subprocess_exec = subprocess_shell = connect_read_pipe = connect_write_pipe = add_signal_handler = _refuse


class WorkflowLoop(_Loop, asyncio.AbstractEventLoop):  # type: ignore[misc]
    """A loop that runs only in `drain`. Its time is that of the last settlement, and its timers are durable steps."""

    def drain(self) -> None:
        """Run until every task waits."""
        with self._current():
            while self._ready and not self.interrupted:
                handle = self._ready.popleft()
                if not handle.cancelled():
                    owner = getattr(handle._callback, "__self__", None)  # type: ignore[attr-defined]
                    task = self.task = owner if isinstance(owner, Task) else None
                    with suppress(SystemExit):  # the task that raised it keeps it as its exception
                        handle._run()
                    self.note_exception(unread_exception(task) if task else None)
                    self.task, self.last_task = None, task or self.last_task
                    if task and self.relays.unread:
                        self.relays.look(task)
                    if task and task.cancel_due:
                        task.cancel_again()
        self.last_task = None
        if self.interrupted:
            raise Interrupted

    def refuse(self, action: str) -> NoReturn:
        """Stop the code that is about to do I/O. The execution hears of it even if that code catches everything."""
        self.refused = self.refused or action
        raise IORefused(f"A workflow may not {action}. Move this into a step.")

    def cleaning_up(self) -> bool:
        """Whether the code that is running now is part of a cleanup."""
        task = asyncio.current_task(self) if running_loop() is self else None
        return isinstance(task, Task) and (task.shielded or called_from_cleanup(WorkflowLoop.drain.__code__))

    def close(self) -> None:
        """Unwind every task now. Left to the garbage collector, a `finally` could run inside another workflow."""
        with self._current():
            for task in self._each_task():
                task.break_up_gathers()
                coroutine: Any = task.get_coro()
                for _ in range(100):  # each await in a `finally` survives one close()
                    with suppress(*_UNWINDING):
                        coroutine.close()
                    if getattr(coroutine, "cr_frame", None) is None:
                        break
        self.tasks.clear()
        self._ready.clear()

    def _each_task(self) -> Iterator[Task]:
        """The present tasks, and then any that their `finally` blocks have started meanwhile."""
        first = dict(self.tasks)
        yield from first
        yield from [task for task in self.tasks if task not in first]

    def _finalize(self, generator: AsyncGenerator[Any, Any]) -> None:
        """An abandoned generator's `finally` is workflow code, so it runs in this loop or not at all."""
        if running_loop() is self:
            with suppress(*_UNWINDING):
                generator.aclose().send(None)

    @contextmanager
    def _current(self) -> Iterator[None]:
        outer, hooks = running_loop(), sys.get_asyncgen_hooks()
        set_running_loop(self)
        sys.set_asyncgen_hooks(None, self._finalize)
        try:
            yield
        finally:
            sys.set_asyncgen_hooks(*hooks)
            set_running_loop(outer)
