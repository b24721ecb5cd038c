"""Wakes the threads that wait for runs. They share one: hints from the broker, and batched polling behind them."""

import os
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field

from ripstop.errors import DatabaseUnavailable, NotFound
from ripstop.journal import views
from ripstop.journal.transactions import Journal
from ripstop.runtime.dispatch import Broker

_POLL_WITH_BROKER = 0.5
_POLL_WITHOUT = 0.1


@dataclass(eq=False)
class _Waiter:
    run: str
    wanted: Collection[str]
    woken: threading.Event = field(default_factory=threading.Event)


_waiters: dict[str, set[_Waiter]] = {}  # by database URL
_listening: set[tuple[int, int]] = set()
_lock = threading.Lock()


def wait_for_status(journal: Journal, broker: Broker, run: str, wanted: Collection[str], deadline: float) -> str | None:
    """The run's status once it is one of `wanted`, or None at `deadline`, by time.monotonic()."""
    waiter, url = _Waiter(run, wanted), journal.database.url
    with _lock:
        if (os.getpid(), id(broker)) not in _listening:
            _listening.add((os.getpid(), id(broker)))
            broker.listen(_waker(url))
        if url not in _waiters:
            _waiters[url] = set()
            threading.Thread(target=_poll, args=(journal,), name="ripstop-watcher", daemon=True).start()
        _waiters[url].add(waiter)
    try:
        while True:
            waiter.woken.clear()
            with suppress(DatabaseUnavailable):  # a wait outlasts a restart of the database
                if (status := views.statuses(journal, [run]).get(run)) is None:
                    raise NotFound(f"Run {run} is no longer in the journal.")
                if status in wanted:
                    return status
            if (left := deadline - time.monotonic()) <= 0:
                return None
            waiter.woken.wait(min(left, threading.TIMEOUT_MAX))
    finally:
        with _lock:
            _waiters[url].discard(waiter)


def _waker(url: str) -> Callable[[str], None]:
    def wake(run: str) -> None:
        for waiter in _waiters.get(url, set()).copy():
            if waiter.run == run:
                waiter.woken.set()

    return wake


def _poll(journal: Journal) -> None:
    """One query for all waiters, until there are none."""
    url = journal.database.url
    while True:
        time.sleep(_POLL_WITH_BROKER if journal.settings.broker_url else _POLL_WITHOUT)
        with _lock:
            if not (waiters := _waiters[url].copy()):
                del _waiters[url]
                return
        statuses: dict[str, str] = {}
        with suppress(Exception):  # then every waiter looks for itself, and meets the error
            statuses = views.statuses(journal, list({waiter.run for waiter in waiters}))
        for waiter in waiters:
            if waiter.run not in statuses or statuses[waiter.run] in waiter.wanted:
                waiter.woken.set()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_waiters.clear)
