"""One connection for sending, shared by any number of threads, that fails fast while the broker is away."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import kombu

from ripstop_workers.celery_app import CeleryApp

log = logging.getLogger("ripstop.broker")

T = TypeVar("T")

_SOCKET_TIMEOUT = 1.0
_REST_AFTER_FAILURE = 1.0


@dataclass(slots=True)
class _Parcel(Generic[T]):
    items: Sequence[T]
    sent: bool | None = None


class Line(Generic[T]):
    """Whoever holds the line also sends for all who wait for it, so a crowd needs one round trip."""

    def __init__(self, app: CeleryApp, write: Callable[[Any, list[T]], None]) -> None:
        self._app = app
        self._write = write
        self._lock = threading.Lock()
        self._parcels: deque[_Parcel[T]] = deque()
        self._producer: Any = None
        self._retry_at: float | None = None

    def send(self, items: Sequence[T]) -> bool:
        """False if the items may not have arrived."""
        if self._resting() or (self._retry_at is not None and self._lock.locked()):  # one caller at a time retries
            return False
        self._parcels.append(parcel := _Parcel(items))
        with self._lock:
            if parcel.sent is None:
                parcels = [self._parcels.popleft() for _ in range(len(self._parcels))]
                sent = not self._resting() and self._attempt([item for each in parcels for item in each.items])
                for each in parcels:
                    each.sent = sent
        return bool(parcel.sent)

    def _resting(self) -> bool:
        return (retry_at := self._retry_at) is not None and time.monotonic() < retry_at

    def _attempt(self, items: list[T]) -> bool:
        try:
            if self._producer is None:
                connection = self._app.connection_for_write(transport_options={"socket_timeout": _SOCKET_TIMEOUT})
                self._producer = kombu.Producer(connection.ensure_connection(max_retries=0).default_channel)
            self._write(self._producer, items)
        except Exception as error:
            log.debug("Could not send to the broker: %r", error)
            self._retry_at = time.monotonic() + _REST_AFTER_FAILURE
            producer, self._producer = self._producer, None
            if producer is not None:
                with suppress(Exception):
                    producer.connection.release()
            return False
        self._retry_at = None
        return True
