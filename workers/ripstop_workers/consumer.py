"""Celery's worker and consumer, fitted to run in a thread beside others and to stop at a moment's notice."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery.exceptions import WorkerShutdown
from celery.worker import WorkController, consumer
from kombu.exceptions import KombuError

from ripstop.runtime.dispatch import Hint
from ripstop_workers import messages
from ripstop_workers.celery_app import CeleryApp
from ripstop_workers.slots import Slots

log = logging.getLogger("ripstop.worker")

_RECONNECT_AFTER = 0.5
_PROVEN_AFTER = 0.5  # a Redis that takes the connection may still refuse the first read


class Consumer(consumer.Consumer):  # type: ignore[misc]
    """Takes a message only when a slot is free. Messages need no ack: the journal finds the work of a lost one."""

    connection: Any
    on_hint: Callable[[str, Hint], None]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.has_tried = threading.Event()  # set once it consumes, or has found that the broker is away
        self.paused = self.should_discard = False
        self._stopping = threading.Event()
        self._transport: Any = None
        self.failure: Exception | None = None  # what keeps it from reading the broker
        for step in self.steps:
            if isinstance(step, consumer.Control):  # Flower asks for a heartbeat, and `Node` sends one each second
                step.box.node.handlers = {**step.box.node.handlers, "heartbeat": lambda _: None}

    def interrupt(self) -> None:
        """Have the loop look again at the slots, and at whether to stop."""
        if transport := self._transport:
            transport.interrupt()

    def request_stop(self) -> None:
        self._stopping.set()
        self.interrupt()

    def loop(self, *_: Any) -> None:
        self.task_consumer.channel.qos.can_consume = lambda: not self.paused and self.pool.load < self.pool.limit
        self.task_consumer.on_message = self._receive
        self.task_consumer.consume()
        self._transport = transport = self.connection.transport
        began = time.monotonic()
        self.has_tried.set()
        while not self._stopping.is_set():
            self.perform_pending_operations()
            if self.should_discard:
                self.should_discard = False
                self.task_consumer.purge()
            try:
                transport.poll()
            except (ValueError, LookupError, TypeError) as error:
                _log_dropped(error)
            if self.failure and time.monotonic() - began > _PROVEN_AFTER:
                self.failure = None
        raise WorkerShutdown(0)

    def _receive(self, message: Any) -> None:
        try:
            task_id, hint = messages.read(message)
        except KombuError as error:
            _log_dropped(error)
        else:
            self.on_hint(task_id, hint)

    def ensure_connected(self, connection: Any) -> Any:
        """Celery's version backs off for up to half a minute, and cannot be stopped meanwhile."""
        while not self._stopping.is_set():
            try:
                return connection.ensure_connection(max_retries=0)
            except (KombuError, *self.connection_errors, *self.channel_errors) as error:
                self.on_connection_error_before_connected(error)
        raise WorkerShutdown(0)

    def on_connection_error_before_connected(self, error: Exception) -> None:
        self.failure = error
        self.has_tried.set()
        self._stopping.wait(_RECONNECT_AFTER)

    def on_connection_error_after_connected(self, error: Exception) -> None:
        connection, self.connection = self.connection, None
        with suppress(Exception):
            connection.collect(socket_timeout=1)
        self.on_connection_error_before_connected(error)

    def update_strategies(self) -> None:
        """No strategies are needed: `_receive` hands each message straight to a slot."""

    def on_close(self) -> None:
        """Celery's version clears the requests of every worker in the process."""


class Controller(WorkController):  # type: ignore[misc]
    """A Celery worker without mingle and gossip. Its heartbeats and events are sent by `Node`, in batches."""

    consumer: Consumer
    pool: Slots
    count_tasks: Callable[[], int]

    def __init__(self, app: CeleryApp, hostname: str, concurrency: int) -> None:
        super().__init__(
            app=app,
            hostname=hostname,
            concurrency=concurrency,
            pool_cls=Slots,
            consumer_cls=Consumer,
            use_eventloop=False,  # there is one for the whole process
            task_events=False,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
        )
        self.pool.on_room = self.consumer.interrupt

    def info(self) -> dict[str, Any]:
        """For Flower's page of this worker. Celery's own count misses tasks that go straight to a slot."""
        return {**super().info(), "total": {messages.TASK_NAME: self.count_tasks()}}

    def _shutdown(self, warm: bool = True) -> None:
        """Like Celery's version, but it does not change the default timeout of every socket in the process."""
        self.blueprint.stop(self, terminate=not warm)


def _log_dropped(error: Exception) -> None:
    log.warning("Dropped a message that is not one of ripstop's (%s).", type(error).__name__)
