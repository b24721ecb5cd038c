"""The client for asyncio. Each call is the blocking client's own, made in a thread; waiting takes no thread."""

import asyncio
import contextvars
import functools
import inspect
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, get_origin, overload

from ripstop.base.durations import Duration
from ripstop.client import waiting
from ripstop.client.agents import Agents
from ripstop.client.bulk import Bulk, BulkPlan, BulkReport
from ripstop.client.client import Client
from ripstop.client.feed import feed
from ripstop.client.info import Event
from ripstop.client.knowledge import KnowledgeIndexes
from ripstop.client.ladders import Ladders
from ripstop.client.run import Run
from ripstop.client.starting import StartOptions
from ripstop.client.tools import Tools
from ripstop.client.waiting import Plan, Wait, deadline_after, resume
from ripstop.kernel.workflows import Workflow
from ripstop.settings import Settings

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", covariant=True)

_THREADS = 8  # fewer than the database's pool has connections
_BATCH = 200


class _Twin:
    """Has every public method of `_blocking_class`. Those that a subclass lists are known to type checkers too."""

    _blocking_class: type
    _blocking: Callable[[], Any]  # gives the instance; it may connect, so it is called in a thread
    _threads: ThreadPoolExecutor  # not the loop's own, where slow queries would block its DNS lookups

    def __getattr__(self, name: str) -> Any:
        method = None if name.startswith("_") else inspect.getattr_static(self._blocking_class, name, None)
        if not inspect.isfunction(method):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        gives_iterator = get_origin(method.__annotations__.get("return")) is Iterator
        return (_iterated(method) if gives_iterator else _awaited(method)).__get__(self)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(name for name in dir(self._blocking_class) if not name.startswith("_"))})

    async def _in_thread(self, call: Callable[..., T], *args: Any) -> T:
        context = contextvars.copy_context()
        return await asyncio.get_running_loop().run_in_executor(self._threads, lambda: context.run(call, *args))


def _awaited(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: _Twin, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        result = await self._in_thread(lambda: method(self._blocking(), *args, **kwargs))
        return AsyncRun(result, self._threads) if isinstance(result, Run) else result

    return call


def _giving_run(
    method: Callable[Concatenate[Any, P], Run[Any]],
) -> "Callable[Concatenate[Any, P], Coroutine[Any, Any, AsyncRun[Any]]]":
    return _awaited(method)  # type: ignore[arg-type]


def _iterated(method: Callable[Concatenate[Any, P], Iterator[T]]) -> Callable[Concatenate[Any, P], AsyncIterator[T]]:
    @functools.wraps(method)
    async def iterate(self: _Twin, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        items = await self._in_thread(lambda: method(self._blocking(), *args, **kwargs))
        while batch := await self._in_thread(lambda: list(islice(items, _BATCH))):
            for item in batch:
                yield item

    return iterate


class AsyncRun(_Twin, Generic[R]):
    """A `Run` whose calls are awaited. Cancelling a wait leaves the run as it is."""

    _blocking_class = Run

    def __init__(self, run: Run[R], threads: ThreadPoolExecutor) -> None:
        self.id = run.id
        self._run, self._blocking, self._threads = run, lambda: run, threads

    def __repr__(self) -> str:
        return repr(self._run)

    status = _awaited(Run.status)
    info = _awaited(Run.info)
    steps = _awaited(Run.steps)
    needs = _awaited(Run.needs)
    resolve = _awaited(Run.resolve)
    resume = _awaited(Run.resume)
    signal = _awaited(Run.signal)
    cancel = _awaited(Run.cancel)
    terminate = _awaited(Run.terminate)
    retry = _awaited(Run.retry)
    retry_plan = _awaited(Run.retry_plan)
    fork = _giving_run(Run.fork)

    async def wait(self, timeout: Duration | None = None) -> str:
        """The status, once the run has ended or needs a person. Raises TimeoutError."""
        return await self._carry_out(self._run._plan_wait(deadline_after(timeout)))

    async def result(self, timeout: Duration | None = None) -> R:
        """The workflow's result, waiting through pauses. Raises RunFailed or TimeoutError."""
        return await self._carry_out(self._run._plan_result(deadline_after(timeout)))

    async def events(
        self,
        after: str | None = None,
        follow: bool = True,
        timeout: Duration | None = None,
    ) -> AsyncIterator[Event]:
        """As `Run.events`, for `async for`."""
        parts = feed(self._run._connection, self.id, after, follow, deadline_after(timeout))
        while (part := await self._in_thread(lambda: next(parts, None))) is not None:
            if isinstance(part, Wait):
                await self._do_wait(part)
            else:
                for event in part:
                    yield event

    async def _carry_out(self, plan: Plan[T]) -> T:
        status = None
        while isinstance(next_up := await self._in_thread(lambda sent: resume(plan, sent), status), Wait):
            status = await self._do_wait(next_up)
        return next_up[0]

    async def _do_wait(self, wait: Wait) -> str | None:
        if not wait.statuses:
            await asyncio.sleep(wait.deadline - time.monotonic())
            return None
        connection, loop, woken = self._run._connection, asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(woken.set)

        await self._in_thread(waiting.listen, connection.journal, connection.broker)
        with waiting.watching(connection.journal, self.id, wait.statuses, wake):
            while not (status := await self._in_thread(waiting.look, connection.journal, self.id, wait.statuses)):
                try:
                    async with asyncio.timeout(min(wait.deadline - time.monotonic(), threading.TIMEOUT_MAX)):
                        await woken.wait()
                except TimeoutError:
                    return None
                woken.clear()
        return status


class AsyncClient(_Twin):
    """A `Client` whose calls are awaited. It connects at its first call, and may be used from any event loop."""

    _blocking_class = Client

    def __init__(
        self,
        database_url: str | None = None,
        broker_url: str | None = None,
        *,
        tenant: str | None = None,
        name: str | None = None,
    ) -> None:
        self._begin(Settings.load(database_url=database_url, broker_url=broker_url, app_name=name), tenant)

    @classmethod
    def from_settings(cls, settings: Settings, *, tenant: str | None = None) -> Self:
        client = cls.__new__(cls)
        client._begin(settings, tenant)
        return client

    def _begin(self, settings: Settings, tenant: str | None) -> None:
        lock, connect = threading.Lock(), functools.cache(lambda: Client.from_settings(settings, tenant=tenant))

        def connect_once() -> Client:
            with lock:
                return connect()

        self._blocking, self._threads = connect_once, ThreadPoolExecutor(_THREADS, "ripstop-client")

    get = _giving_run(Client.get)
    runs = _awaited(Client.runs)
    overview = _awaited(Client.overview)
    export = _iterated(Client.export)
    approvals = _awaited(Client.approvals)
    approval = _awaited(Client.approval)
    approve = _awaited(Client.approve)
    schedule = _awaited(Client.schedule)
    schedules = _awaited(Client.schedules)
    skipped_ticks = _awaited(Client.skipped_ticks)
    pause_schedule = _awaited(Client.pause_schedule)
    resume_schedule = _awaited(Client.resume_schedule)
    delete_schedule = _awaited(Client.delete_schedule)
    sessions = _awaited(Client.sessions)
    session = _awaited(Client.session)
    session_turns = _awaited(Client.session_turns)
    clear_session = _awaited(Client.clear_session)
    memories = _awaited(Client.memories)
    forget_memory = _awaited(Client.forget_memory)
    forget_memories = _awaited(Client.forget_memories)
    key = _awaited(Client.key)
    release_key = _awaited(Client.release_key)
    prune = _awaited(Client.prune)
    erase = _awaited(Client.erase)
    trigger_schedule = _giving_run(Client.trigger_schedule)
    reject = _awaited(Client.reject)
    answer = _awaited(Client.answer)

    @overload
    async def start(
        self, workflow: Workflow[T], inputs: Mapping[str, Any] | None = ..., **options: Unpack[StartOptions]
    ) -> AsyncRun[T]: ...
    @overload
    async def start(
        self, workflow: str, inputs: Mapping[str, Any] | None = ..., **options: Unpack[StartOptions]
    ) -> AsyncRun[Any]: ...
    async def start(
        self, workflow: Any, inputs: Mapping[str, Any] | None = None, **options: Unpack[StartOptions]
    ) -> AsyncRun[Any]:
        """Queue a run, as `Client.start` does."""
        return await _giving_run(Client.start)(self, workflow, inputs, **options)

    @property
    def bulk(self) -> "AsyncBulk":
        return AsyncBulk(lambda: self._blocking().bulk, self._threads)

    @property
    def knowledge(self) -> "AsyncKnowledgeIndexes":
        return AsyncKnowledgeIndexes(lambda: self._blocking().knowledge, self._threads)

    @property
    def ladders(self) -> "AsyncLadders":
        return AsyncLadders(lambda: self._blocking().ladders, self._threads)

    @property
    def agents(self) -> "AsyncAgents":
        return AsyncAgents(lambda: self._blocking().agents, self._threads)

    @property
    def tools(self) -> "AsyncTools":
        return AsyncTools(lambda: self._blocking().tools, self._threads)


class _Part(_Twin):
    def __init__(self, blocking: Callable[[], Any], threads: ThreadPoolExecutor) -> None:
        self._blocking, self._threads = blocking, threads


class AsyncBulk(_Part):
    """`client.bulk`, with methods to await."""

    _blocking_class = Bulk

    plan = _awaited(Bulk.plan)

    async def apply(
        self, plan: BulkPlan, *, by: str | None = None, progress: Callable[[BulkReport], object] | None = None
    ) -> BulkReport:
        """As `Bulk.apply`. Cancelling it stops after the run in hand."""
        acts = await self._in_thread(lambda: self._blocking()._act(plan, by))
        while await self._in_thread(next, acts, None):
            if progress:
                progress(plan.report)
        return plan.report


class AsyncKnowledgeIndexes(_Part):
    """`client.knowledge`, with methods to await."""

    _blocking_class = KnowledgeIndexes


class AsyncLadders(_Part):
    """`client.ladders`, with methods to await."""

    _blocking_class = Ladders


class AsyncAgents(_Part):
    """`client.agents`, with methods to await."""

    _blocking_class = Agents

    def of(self, owner: str) -> "AsyncAgents":
        """The same methods for one owner, to whom any other agent does not exist."""
        return AsyncAgents(lambda: self._blocking().of(owner), self._threads)


class AsyncTools(_Part):
    """`client.tools`, with methods to await."""

    _blocking_class = Tools
