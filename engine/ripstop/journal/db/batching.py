"""Lets threads share one trip to the database. Nobody waits for company: those who come during a trip take the next."""

import functools
import logging
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ripstop.errors import MissingKey
from ripstop.journal.db.transactions import Journal, Transaction

T = TypeVar("T")
R = TypeVar("R")
Body = Callable[[Transaction, list[T]], dict[int, R]]  # gives results by the index of their items

log = logging.getLogger("ripstop.journal")


def shared(body: Body[T, R]) -> Callable[[Journal, T], R | None]:
    """One PostgreSQL statement for the items of many threads, tried once. An item that it misses gets None."""

    @functools.wraps(body)
    def join(journal: Journal, item: T) -> R | None:
        if journal.database.is_sqlite:
            return None
        trip: _Trip[T, R] = journal.trips.get(body) or journal.trips.setdefault(body, _Trip(body))
        return trip.join(journal, item)

    return join


@dataclass(slots=True)
class _Place(Generic[T, R]):
    item: T
    result: R | None = None
    served: bool = False
    called: threading.Lock = field(default_factory=threading.Lock)  # released to wake the thread that waits here


class _Trip(Generic[T, R]):
    """The first in line makes it for all. It has its own connection, since the pool would cost a tenth of a step."""

    def __init__(self, body: Body[T, R]) -> None:
        self._body = body
        self._cursor: Any = None
        self._lock = threading.Lock()
        self._waiting: list[_Place[T, R]] = []
        self._under_way = False

    def join(self, journal: Journal, item: T) -> R | None:
        place: _Place[T, R] = _Place(item)
        place.called.acquire()
        with self._lock:
            self._waiting.append(place)
            must_wait, self._under_way = self._under_way, True
        if must_wait:
            place.called.acquire()
        if not place.served:
            self._lead(journal)
        return place.result

    def _lead(self, journal: Journal) -> None:
        with self._lock:
            places, self._waiting = self._waiting, []
        try:
            for index, result in self._make(journal, [place.item for place in places]).items():
                places[index].result = result
        finally:
            for place in places:
                place.served = True
                place.called.release()
            with self._lock:
                self._under_way = bool(self._waiting)
                if self._waiting:
                    self._waiting[0].called.release()

    def _make(self, journal: Journal, items: list[T]) -> dict[int, R]:
        try:
            if self._cursor is None or self._cursor.connection.closed:
                self._cursor = journal.database.connect().cursor()
                weakref.finalize(self, self._cursor.connection.close)
            results = self._body(tx := journal.transaction_on(self._cursor, writes=True), items)
        except Exception as error:
            if not (journal.is_outage(error) or isinstance(error, MissingKey)):
                log.warning("A shared %s failed, so each is tried alone: %s", self._body.__name__, type(error).__name__)
            return {}
        if tx.news.hints or tx.news.bulletins:
            journal.tell(tx.news)
        return results
