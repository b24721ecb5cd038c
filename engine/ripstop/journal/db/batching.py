"""Lets threads share one round trip to the database. A thread that arrives during a batch joins the next batch."""

import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ripstop.journal.db.database import Database

# A busy worker pauses before a batch, to let it fill. That idles nothing, since the threads that the batch before has
# woken each need the GIL for about this many seconds.
_WORK_OF_A_THREAD = 0.001
_LONGEST_PAUSE = 0.016
_BUSY = 4  # threads in a batch
T = TypeVar("T")
R = TypeVar("R")


@dataclass(slots=True)
class _Waiter(Generic[T, R]):
    item: T
    result: R | None = None
    served: bool = False
    woken: threading.Lock = field(default_factory=threading.Lock)  # released to wake the thread that waits here


class Batcher(Generic[T, R]):
    """The first waiting thread sends the batch for all of them.

    A batcher has its own connection, since the pool would cost a tenth of a step.
    """

    def __init__(self, database: Database, send: Callable[[list[T], Callable[[], Any]], dict[int, R]]) -> None:
        self._database, self._send = database, send
        self._cursor: Any = None
        self._close: Callable[[], object] = lambda: None
        self._lock = threading.Lock()
        self._waiting: list[_Waiter[T, R]] = []
        self._under_way = False
        self._last_size = 0

    def join(self, item: T) -> R | None:
        waiter: _Waiter[T, R] = _Waiter(item)
        waiter.woken.acquire()
        with self._lock:
            self._waiting.append(waiter)
            must_wait, self._under_way = self._under_way, True
        if must_wait:
            waiter.woken.acquire()
        if not waiter.served:
            self._lead()
        return waiter.result

    def _lead(self) -> None:
        if self._last_size >= _BUSY:  # a statement and its commit cost more than several rows do
            time.sleep(min(self._last_size * _WORK_OF_A_THREAD, _LONGEST_PAUSE))
        with self._lock:
            batch, self._waiting = self._waiting, []
        self._last_size = len(batch)
        try:
            for index, result in self._send([waiter.item for waiter in batch], self._open_cursor).items():
                batch[index].result = result
        finally:
            for waiter in batch:
                waiter.served = True
                waiter.woken.release()
            with self._lock:
                self._under_way = bool(self._waiting)
                if self._waiting:
                    self._waiting[0].woken.release()

    def _open_cursor(self) -> Any:
        if self._cursor is None or not self._database.is_fit(self._cursor.connection):
            self._close()
            self._cursor = self._database.connect().cursor()
            self._close = weakref.finalize(self, self._cursor.connection.close)
        return self._cursor
