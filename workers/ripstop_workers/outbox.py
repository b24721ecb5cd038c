"""A bounded buffer that one thread sends on in batches."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")

_CAPACITY = 20_000  # past this the oldest are dropped
_LARGEST_BATCH = 500
_LINGER = 0.1


class Outbox(Generic[T]):
    """Adding never blocks. The thread starts with the first item, and sleeps while there are none."""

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
