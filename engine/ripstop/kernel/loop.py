"""An asyncio event loop with no clock and no I/O, so that a workflow replays the same way every time."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from typing import Any, NoReturn

from ripstop.errors import UsageError

_MOST_CALLBACKS = 5_000_000  # between two settlements


class Future(asyncio.Future[Any]):
    """Hashed by creation order, not address: `asyncio.wait` and `TaskGroup` iterate over sets of futures."""

    def __init__(self, loop: "WorkflowLoop") -> None:
        self._number = next(loop.numbers)
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._number


class Task(asyncio.Task[Any]):
    """Hashed by creation order, like Future."""

    def __init__(self, coroutine: Any, loop: "WorkflowLoop", **options: Any) -> None:
        self._number = next(loop.numbers)
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self) -> int:
        return self._number


class _Loop:
    """The part of the event loop's interface that workflows can use."""

    def __init__(self, start_timer: Callable[[float], asyncio.Future[Any]]) -> None:
        self.now = 0.0
        self.numbers = itertools.count()
        self.tasks: dict[Task, None] = {}  # unfinished, in creation order
        self._start_timer = start_timer
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: dict[int, asyncio.Future[Any]] = {}

    def time(self) -> float:
        return self.now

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
        handle = asyncio.TimerHandle(self.now + delay, callback, args, self, context)

        def fire(timer: asyncio.Future[Any]) -> None:
            del self._timers[id(handle)]
            if not (handle.cancelled() or timer.cancelled()):
                handle._run()

        self._timers[id(handle)] = timer = self._start_timer(max(delay, 0))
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
        """Stay quiet: asyncio reports unread exceptions at collection, which would be once for every replay."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UsageError("A workflow cannot do I/O or use threads, since it is replayed. Move this into a step.")

    run_in_executor = call_soon_threadsafe = getaddrinfo = getnameinfo = add_reader = add_writer = _refuse
    create_connection = create_unix_connection = create_server = create_datagram_endpoint = sock_connect = _refuse
    subprocess_exec = subprocess_shell = connect_read_pipe = connect_write_pipe = add_signal_handler = _refuse


class WorkflowLoop(_Loop, asyncio.AbstractEventLoop):  # type: ignore[misc]
    """Runs only when told to. Its time is that of the last settlement, and its timers are durable steps."""

    def drain(self) -> None:
        """Run until every task waits."""
        with self._current():
            for _ in range(_MOST_CALLBACKS):
                if not self._ready:
                    return
                handle = self._ready.popleft()
                if not handle.cancelled():
                    with suppress(SystemExit):  # the task that raised it keeps it as its exception
                        handle._run()
        raise UsageError("The workflow loops without waiting for anything. Await a step or ctx.sleep in the loop.")

    def close(self) -> None:
        """Unwind every task now. Left to the garbage collector, a `finally` could run inside another workflow."""
        with self._current():
            for task in list(self.tasks):
                coroutine: Any = task.get_coro()
                for _ in range(100):  # each await in a `finally` survives one close()
                    with suppress(Exception, asyncio.CancelledError, BaseExceptionGroup):
                        coroutine.close()
                    if getattr(coroutine, "cr_frame", None) is None:
                        break
        self.tasks.clear()
        self._ready.clear()

    @contextmanager
    def _current(self) -> Iterator[None]:
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            yield
        finally:
            asyncio._set_running_loop(outer)
