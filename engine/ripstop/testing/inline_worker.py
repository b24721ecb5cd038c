"""The real worker with no threads and no Celery: the caller runs its jobs, one at a time."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context

from ripstop.features import FEATURES
from ripstop.journal.db.transactions import Journal
from ripstop.kernel.asyncio_internals import set_running_loop
from ripstop.kernel.workflows import Registry
from ripstop.models.override import current_override
from ripstop.runtime.dispatch import Bulletin, Hint, Job
from ripstop.runtime.relay import Relay
from ripstop.runtime.worker import Worker

_SLOTS = 1000


class JobQueue:
    """The broker and the pool in one: first in, first out."""

    slots = _SLOTS

    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()
        self.relay = Relay()

    def publish(self, hints: Sequence[Hint]) -> bool:
        self.jobs.extend(map(Job, hints))
        return True

    def deliver(self, job: Job) -> None:
        self.jobs.append(job)

    def free_slots(self) -> int:
        return self.slots - len(self.jobs)

    def recall(self) -> list[Job]:
        """Every job has a slot."""
        return []

    def pause_messages(self, paused: bool) -> None:
        """A message is a job at once."""

    def discard_messages(self) -> None:
        """A message is a job at once."""

    def announce(self, bulletin: Bulletin) -> None:
        """Nobody waits in another thread."""

    def listen(self, callback: Callable[[str], None]) -> None:
        """Nobody waits in another thread."""

    def abandon(self, reason: str) -> None:
        """No slot can be stuck while the caller is here to ask."""


def inline_worker(registry: Registry, journal: Journal, queue: JobQueue, clock: Callable[[], float]) -> Worker:
    worker = Worker(registry, journal.settings, queue, FEATURES, queues=registry.queues(), journal=journal, clock=clock)
    worker.attach(queue)
    worker.new_context = _context_with_scripted_model
    worker.sweeper.random.seed(0)  # timers that are due together fire in the same order every time
    return worker


def _context_with_scripted_model() -> Context:
    """An empty context, as a real worker has, except that it has the harness's model."""
    context = Context()
    context.run(current_override.set, current_override.get())
    return context


@contextmanager
def outside_event_loop() -> Iterator[None]:
    """Set an async test's loop aside: a worker's thread has none, and a step may call asyncio.run."""
    loop = task = None
    with suppress(RuntimeError):  # no loop is running
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
    if loop and task:
        asyncio._leave_task(loop, task)
    set_running_loop(None)
    try:
        yield
    finally:
        set_running_loop(loop)
        if loop and task:
            asyncio._enter_task(loop, task)
