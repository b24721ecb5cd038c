"""The worker's pool of threads."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from celery._state import task_join_will_block
from celery.concurrency.base import BasePool

log = logging.getLogger("ripstop.worker")


class Slots(BasePool):  # type: ignore[misc]
    """Like Celery's threads pool, but it outlives the consumer, and a stuck thread cannot keep the process alive.

    Threads are started as they are needed. `on_room` is called when a full pool has a free slot again.
    """

    limit: int
    signal_safe = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.task_join_will_block = task_join_will_block()  # Celery copies this to a flag of the whole process
        self.on_room: Callable[[], None] = lambda: None
        self.load = 0  # calls that are running or waiting
        self._calls: SimpleQueue[tuple[Callable[..., None], tuple[Any, ...]] | None] = SimpleQueue()
        self._changed = threading.Condition(threading.Lock())
        self._threads = 0
        self._closed = False

    def on_apply(self, target: Callable[..., None], args: tuple[Any, ...], *_: Any, **__: Any) -> None:
        with self._changed:
            if self._closed:
                return
            self.load += 1
            self._calls.put((target, args))
            if grow := self._threads < min(self.load, self.limit):
                self._threads += 1
        if grow:
            threading.Thread(target=self._serve, name="ripstop-slot", daemon=True).start()

    def remove_waiting(self, chosen: Callable[..., bool]) -> list[tuple[Any, ...]]:
        """Drop the calls that have no thread yet and whose arguments are `chosen`, and give those arguments."""
        waiting, removed = [], []
        with self._changed:
            with suppress(Empty):
                while not self._closed:
                    waiting.append(self._calls.get_nowait())
            for call in waiting:
                if call and chosen(*call[1]):
                    removed.append(call[1])
                else:
                    self._calls.put(call)
            self.load -= len(removed)
            self._changed.notify_all()
        if removed:
            self.on_room()
        return removed

    def drain(self, timeout: float) -> bool:
        """Wait for every call, then let the threads go. False if some were still running."""
        with self._changed:
            drained = self._changed.wait_for(lambda: not self.load, timeout)
            self._closed = True
            for _ in range(self._threads):
                self._calls.put(None)
        return drained

    def _get_info(self) -> dict[str, Any]:
        """For Flower's page of this worker."""
        busy = min(self.load, self.limit)
        return {**super()._get_info(), "busy-slots": busy, "waiting-for-a-slot": self.load - busy}

    def _serve(self) -> None:
        while (call := self._calls.get()) and not self._closed:
            try:
                call[0](*call[1])
            except BaseException:
                log.exception("A task broke out of its slot")
            del call  # an idle thread should not keep a step's input alive
            with self._changed:
                self.load -= 1
                has_room_again = self.load == self.limit - 1
                if not self.load:
                    self._changed.notify_all()
            if has_room_again:
                self.on_room()
