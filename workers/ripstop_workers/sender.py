"""Sends to the broker in batches: a connection that threads share, and a buffer for what may go later."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import kombu

from ripstop_workers.celery_app import CeleryApp

log = logging.getLogger("ripstop.broker")

T = TypeVar("T")

_SOCKET_TIMEOUT = 1.0
_PAUSE_AFTER_FAILURE = 1.0
_CAPACITY = 20_000  # past this the oldest are dropped
_LARGEST_BATCH = 500
_LINGER = 0.1


@dataclass(slots=True)
class _Request(Generic[T]):
    items: Sequence[T]
    sent: bool | None = None


class Sender(Generic[T]):
    """One connection that threads share. The thread with the lock also sends for all that wait, in one round trip.

    While the broker is away, it fails at once.
    """

    def __init__(self, app: CeleryApp, write: Callable[[Any, list[T]], None]) -> None:
        self._app = app
        self._write = write
        self._lock = threading.Lock()
        self._requests: deque[_Request[T]] = deque()
        self._producer: Any = None
        self._retry_at: float | None = None

    def send(self, items: Sequence[T]) -> bool:
        """False if the items may not have arrived."""
        if self._is_paused() or (self._retry_at is not None and self._lock.locked()):  # one caller at a time retries
            return False
        self._requests.append(request := _Request(items))
        with self._lock:
            if request.sent is None:
                requests = [self._requests.popleft() for _ in range(len(self._requests))]
                sent = not self._is_paused() and self._attempt([item for each in requests for item in each.items])
                for each in requests:
                    each.sent = sent
        return bool(request.sent)

    def _is_paused(self) -> bool:
        return (retry_at := self._retry_at) is not None and time.monotonic() < retry_at

    def _attempt(self, items: list[T]) -> bool:
        try:
            if self._producer is None:
                connection = self._app.connection_for_write(transport_options={"socket_timeout": _SOCKET_TIMEOUT})
                self._producer = kombu.Producer(connection.ensure_connection(max_retries=0).default_channel)
            self._write(self._producer, items)
        except Exception as error:
            log.debug("Could not send to the broker: %r", error)
            self._retry_at = time.monotonic() + _PAUSE_AFTER_FAILURE
            producer, self._producer = self._producer, None
            if producer is not None:
                with suppress(Exception):
                    producer.connection.release()
            return False
        self._retry_at = None
        return True


class Outbox(Generic[T]):
    """A bounded buffer that one thread sends in batches. Adding never blocks.

    The thread starts with the first item, and sleeps while there are none.
    """

    def __init__(self, send: Callable[[list[T]], object]) -> None:
        self._send = send
        self._items: deque[T] = deque(maxlen=_CAPACITY)
        self._filled = threading.Event()
        self._urgent = threading.Event()
        self._sending = threading.Lock()
        self._started = threading.Lock()

    def add(self, items: Iterable[T], urgent: bool = False) -> None:
        self._items.extend(items)
        if urgent:
            self._urgent.set()
        if not self._filled.is_set():
            self._filled.set()
            if self._started.acquire(blocking=False):
                threading.Thread(target=self._keep_sending, name="ripstop-events", daemon=True).start()

    def flush(self) -> None:
        with self._sending:
            while count := min(len(self._items), _LARGEST_BATCH):
                self._send([self._items.popleft() for _ in range(count)])

    def _keep_sending(self) -> None:
        while self._filled.wait():
            self._urgent.wait(_LINGER)
            self._filled.clear()
            self._urgent.clear()
            self.flush()
