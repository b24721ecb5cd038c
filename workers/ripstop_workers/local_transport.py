"""A kombu transport inside one process. Unlike kombu's own it never polls, and keeps no queue that has no consumer."""

import threading
import time
from collections import Counter, deque
from queue import Empty
from typing import Any

from kombu.transport import virtual

from ripstop_workers.messages import deliver_next


class SharedQueues:
    """The queues that the connections to one address share."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.queues: dict[str, deque[Any]] = {}
        self.consumers: Counter[str] = Counter()
        self.bindings = virtual.BrokerState()

    def is_consumed(self, queue: str) -> bool:
        return queue in self.consumers

    def is_bound(self, exchange: str) -> bool:
        return bool(self.bindings.exchanges.get(exchange, {}).get("table"))


_by_address: dict[str, SharedQueues] = {}


def forget_queues() -> None:
    """For a forked child, which has none of the threads that consumed from them."""
    _by_address.clear()


class LocalChannel(virtual.Channel):  # type: ignore[misc]
    do_restore = False
    supports_fanout = True

    def __init__(self, connection: "LocalTransport", **options: Any) -> None:
        self.shared = connection.shared
        super().__init__(connection, **options)

    def has_message(self) -> bool:
        return any(self.shared.queues.get(queue) for queue in self._active_queues) and self.qos.can_consume()

    def basic_consume(self, queue: str, *arguments: Any, **options: Any) -> None:
        with self.shared.changed:
            self._new_queue(queue)
            self.shared.consumers[queue] += 1
        super().basic_consume(queue, *arguments, **options)

    def basic_cancel(self, consumer_tag: str) -> None:
        queue = self._tag_to_queue.get(consumer_tag)
        super().basic_cancel(consumer_tag)
        if queue is not None:
            with self.shared.changed:
                self.shared.consumers -= Counter([queue])
                if not self.shared.is_consumed(queue):
                    self.queue_delete(queue)
                    self._delete(queue)

    def _new_queue(self, queue: str, **_: Any) -> None:
        self.shared.queues.setdefault(queue, deque())

    def _has_queue(self, queue: str, **_: Any) -> bool:
        return queue in self.shared.queues

    def _queue_bind(self, *_: Any) -> None:
        """The base class keeps the bindings."""

    def _delete(self, queue: str, *_: Any, **__: Any) -> None:
        self.shared.queues.pop(queue, None)

    def _size(self, queue: str) -> int:
        return len(self.shared.queues.get(queue, ()))

    def _purge(self, queue: str) -> int:
        with self.shared.changed:
            size = self._size(queue)
            self.shared.queues.get(queue, deque()).clear()
        return size

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        with self.shared.changed:
            if (messages := self.shared.queues.get(queue)) is not None:
                messages.append(message)
                self.shared.changed.notify_all()

    def _put_fanout(self, exchange: str, message: Any, routing_key: str | None = None, **_: Any) -> None:
        for queue in self._lookup(exchange, routing_key):
            self._put(queue, message)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        try:
            return self.shared.queues[queue].popleft()
        except LookupError:
            raise Empty from None


class LocalTransport(virtual.Transport):  # type: ignore[misc]
    Channel = LocalChannel
    driver_type = driver_name = "memory"
    implements = virtual.Transport.implements.extend(exchange_type=frozenset(["direct", "topic", "fanout"]))

    def __init__(self, client: Any, **options: Any) -> None:
        super().__init__(client, **options)
        self.shared = _by_address.setdefault(client.hostname, SharedQueues())
        self.state = self.shared.bindings
        self._interrupted = False

    def poll(self, timeout: float | None = None) -> bool:
        """Deliver one message. False if `interrupt` or the timeout came first."""
        with self.shared.changed:
            self.shared.changed.wait_for(
                lambda: self._interrupted or any(channel.has_message() for channel in self.channels), timeout
            )
            self._interrupted = False
        return deliver_next(self)

    def interrupt(self) -> None:
        """Make `poll` return, from any thread."""
        with self.shared.changed:
            self._interrupted = True
            self.shared.changed.notify_all()

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        began = time.monotonic()
        while not self.poll(timeout):
            if timeout is not None and time.monotonic() - began >= timeout:
                raise TimeoutError
