"""The broker as the runtime and the client see it: on Redis, or inside the process."""

import atexit
import codecs
import json
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from celery.events import get_exchange
from pydantic_core import to_json

from ripstop.kernel.states import ENDED, NEEDS_PERSON
from ripstop.runtime.dispatch import Bulletin, Hint
from ripstop.runtime.relay import Relay
from ripstop.settings import Settings
from ripstop_workers import events, messages
from ripstop_workers.celery_app import CeleryApp
from ripstop_workers.local_transport import forget_queues
from ripstop_workers.redis_relay import RedisRelay
from ripstop_workers.sender import Outbox, Sender

log = logging.getLogger("ripstop.broker")

_WAKING = ENDED | NEEDS_PERSON
_RESUBSCRIBE_AFTER = 0.5


class CeleryBroker:
    """The base of both brokers. Hints and events have a connection each, so that monitoring never holds up work."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.reset()

    def reset(self) -> None:
        """Start afresh, with no connection, thread or listener. A forked child has to."""
        self._app = CeleryApp(self.settings)
        # Loaded now: a fork while a background thread imports either would leave the child half a module.
        codecs.lookup("idna")  # a socket asks for it at its first connection
        self._transport = self._app.connection_for_write().transport
        self._hints: Sender[Hint] = Sender(self._app, self._write_hints)
        self._outbox: Outbox[events.Event] = Outbox(Sender(self._app, self._write_events).send)
        self._listeners: list[Callable[[str], None]] = []
        self.relay = Relay()

    def publish(self, hints: Sequence[Hint]) -> bool:
        return not hints or self._hints.send(hints)

    def announce(self, bulletin: Bulletin) -> None:
        event = events.run_changed(bulletin, self.settings.app_name)
        if bulletin.status in _WAKING:
            event["wakes"] = bulletin.run
            self._wake(bulletin.run)
        self.emit([event], urgent=True)  # a late event could overwrite what another process has announced since

    def listen(self, callback: Callable[[str], None]) -> None:
        self._listeners.append(callback)

    def emit(self, batch: Iterable[events.Event], urgent: bool = False) -> None:
        """Send events to Flower, soon."""
        self._outbox.add(batch, urgent)

    def flush(self) -> None:
        self._outbox.flush()

    def _wake(self, run: str) -> None:
        for callback in self._listeners:
            try:
                callback(run)
            except Exception:
                log.exception("A listener failed on run %r", run)

    def _write_hints(self, producer: Any, hints: list[Hint]) -> None:
        for hint in hints:
            messages.send(producer, hint, self.settings.app_name)

    def _write_events(self, producer: Any, batch: list[events.Event]) -> None:
        exchange = get_exchange(producer.connection)
        as_json = {"content_type": "application/json", "content_encoding": "utf-8"}  # kombu's own encoder is slow
        producer.publish(to_json(batch), exchange=exchange, routing_key="task.multi", declare=[exchange], **as_json)


class LocalBroker(CeleryBroker):
    """Joins the clients and workers of one journal in this process. Other processes poll the journal."""

    def publish(self, hints: Sequence[Hint]) -> bool:
        shared, app = self._transport.shared, self.settings.app_name
        served = [hint for hint in hints if shared.is_consumed(messages.queue_name(hint.queue, app))]
        return super().publish(served) and len(served) == len(hints)

    def emit(self, batch: Iterable[events.Event], urgent: bool = False) -> None:
        if self._transport.shared.is_bound("celeryev"):  # by a monitor in this process
            super().emit(batch, urgent)


class RedisBroker(CeleryBroker):
    """Wakes the clients of other processes through pub/sub."""

    def reset(self) -> None:
        super().reset()
        self.relay = RedisRelay(self._app)
        self._origin = uuid.uuid4().hex
        self._subscriber = threading.Lock()
        self._tried_to_subscribe = threading.Event()

    def listen(self, callback: Callable[[str], None]) -> None:
        super().listen(callback)
        if self._subscriber.acquire(blocking=False):
            threading.Thread(target=self._keep_listening, name="ripstop-listener", daemon=True).start()
        self._tried_to_subscribe.wait(1)

    def _write_hints(self, producer: Any, hints: list[Hint]) -> None:
        with producer.batch():  # one pipeline
            super()._write_hints(producer, hints)

    def _write_events(self, producer: Any, batch: list[events.Event]) -> None:
        if runs := [event.pop("wakes") for event in batch if "wakes" in event]:
            redis = producer.channel.client
            channel = messages.channel_name("runs", self.settings.app_name, redis)
            redis.publish(channel, json.dumps([self._origin, runs]))
        super()._write_events(producer, batch)

    def _keep_listening(self) -> None:
        origin = self._origin
        while origin == self._origin:  # a reset ends this thread too
            try:
                self._listen()
            except Exception as error:
                log.debug("Not listening to the broker: %r", error)
            self._tried_to_subscribe.set()
            time.sleep(_RESUBSCRIBE_AFTER)

    def _listen(self) -> None:
        with self._app.connection_for_read() as connection:
            channel = connection.ensure_connection(max_retries=0).default_channel
            redis = channel.client
            with redis.pubsub() as subscription:
                subscription.subscribe(messages.channel_name("runs", self.settings.app_name, redis))
                while True:
                    channel.check_master()
                    message = subscription.get_message(timeout=2)  # between waits, redis-py checks the connection
                    self._tried_to_subscribe.set()
                    if message and message["type"] == "message":
                        origin, runs = json.loads(message["data"])
                        for run in runs if origin != self._origin else ():
                            self._wake(run)


_brokers: dict[tuple[str, str | None, str], CeleryBroker] = {}


def broker_for(settings: Settings) -> CeleryBroker:
    """This process's broker for that journal, broker URL and app."""
    key = (settings.database_url, settings.broker_url, messages.namespace(settings.app_name))
    return _brokers.get(key) or _brokers.setdefault(
        key, (RedisBroker if settings.broker_url else LocalBroker)(settings)
    )


def _flush_all() -> None:
    for broker in list(_brokers.values()):
        broker.flush()


def _reset_all() -> None:
    forget_queues()
    for broker in _brokers.values():
        broker.reset()


atexit.register(_flush_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
