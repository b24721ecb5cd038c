"""Waiting for runs. Hints from the broker wake the threads and tasks that wait, and one polling thread backs them up.

A call that waits is written once, as a `Plan`: a generator of waits, which a thread or an event loop carries out.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ripstop.base.durations import Duration, seconds
from ripstop.errors import DatabaseUnavailable, NotFound
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import views
from ripstop.runtime.dispatch import Broker

_POLL_WITH_BROKER = 0.5
_POLL_WITHOUT = 0.1
T = TypeVar("T")


class Wait(NamedTuple):
    """Until the run has one of the `statuses`, or until `deadline`, by time.monotonic()."""

    statuses: Collection[str]
    deadline: float


# It is sent the status that ended each wait, or None if the deadline did.
Plan = Generator[Wait, str | None, T]


def resume(plan: Plan[T], status: str | None) -> Wait | list[T]:
    """The plan's next wait, or its result in a list: StopIteration cannot pass through a future."""
    try:
        return plan.send(status)
    except StopIteration as end:
        return [end.value]


def deadline_after(timeout: Duration | None) -> float:
    return math.inf if timeout is None else time.monotonic() + seconds(timeout, "timeout")


@dataclass(eq=False)
class _Waiter:
    run: str
    wanted: Collection[str]
    wake: Callable[[], None]


_waiters: dict[str, set[_Waiter]] = {}  # by the identity of a database
_listening: set[tuple[int, int]] = set()
_lock = threading.Lock()  # event loops take it, so nothing slow is done under it
_listening_lock = threading.Lock()


def wait_for_status(journal: Journal, broker: Broker, run: str, wanted: Collection[str], deadline: float) -> str | None:
    """The run's status once it is one of `wanted`, or None at `deadline`, by time.monotonic()."""
    listen(journal, broker)
    woken = threading.Event()
    with watching(journal, run, wanted, woken.set):
        while not (status := look(journal, run, wanted)):
            if (left := deadline - time.monotonic()) <= 0 or not woken.wait(min(left, threading.TIMEOUT_MAX)):
                return None
            woken.clear()
    return status


def listen(journal: Journal, broker: Broker) -> None:
    """Have the broker's hints wake this process's waiters."""
    with _listening_lock:
        if (os.getpid(), id(broker)) not in _listening:
            _listening.add((os.getpid(), id(broker)))
            broker.listen(_waker(journal.database.identity))


@contextmanager
def watching(journal: Journal, run: str, wanted: Collection[str], wake: Callable[[], None]) -> Iterator[None]:
    """Call `wake`, from another thread, whenever the run may have one of the `wanted` statuses."""
    waiter, place = _Waiter(run, wanted, wake), journal.database.identity
    with _lock:
        if place not in _waiters:
            _waiters[place] = set()
            threading.Thread(target=_poll, args=(journal,), name="ripstop-watcher", daemon=True).start()
        _waiters[place].add(waiter)
    try:
        yield
    finally:
        with _lock:
            _waiters[place].discard(waiter)


def look(journal: Journal, run: str, wanted: Collection[str]) -> str | None:
    """The run's status, if it is one of `wanted`."""
    with suppress(DatabaseUnavailable):  # a wait outlasts a restart of the database
        if (status := views.statuses(journal, [run]).get(run)) is None:
            raise NotFound(f"Run {run} is no longer in the journal.")
        if status in wanted:
            return status
    return None


def _waker(place: str) -> Callable[[str], None]:
    def wake(run: str) -> None:
        for waiter in _waiters.get(place, set()).copy():
            if waiter.run == run:
                waiter.wake()

    return wake


def _poll(journal: Journal) -> None:
    """One query for all waiters, until there are none."""
    place = journal.database.identity
    while True:
        time.sleep(_POLL_WITH_BROKER if journal.settings.broker_url else _POLL_WITHOUT)
        with _lock:
            if not (waiters := _waiters[place].copy()):
                del _waiters[place]
                return
        statuses: dict[str, str] = {}
        with suppress(Exception):  # then every waiter looks for itself, and meets the error
            statuses = views.statuses(journal, list({waiter.run for waiter in waiters}))
        for waiter in waiters:
            if waiter.run not in statuses or statuses[waiter.run] in waiter.wanted:
                waiter.wake()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_waiters.clear)
