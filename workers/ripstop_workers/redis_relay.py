"""Streamed text over Redis's pub/sub, which stores nothing. Each run has a channel, so subscribers are listeners."""

import json
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ripstop.runtime.relay import Relay
from ripstop_workers.celery_app import CeleryApp
from ripstop_workers.messages import channel_name
from ripstop_workers.sender import Outbox, Sender

log = logging.getLogger("ripstop.broker")

_LONGEST_FLUSH = 0.1
_LOOK_EVERY = 0.02  # for a new listener in this process
_RESUBSCRIBE_AFTER = 0.5


@dataclass(slots=True)
class _ListenerCheck:
    run: str
    heard: bool = False


class RedisRelay(Relay):
    """It opens no connection and starts no thread before a step streams or somebody listens."""

    def __init__(self, app: CeleryApp) -> None:
        super().__init__()
        self._app = app
        self._checks: Sender[_ListenerCheck] = Sender(app, self._count_listeners)
        self._pieces: Sender[tuple[str, str]] = Sender(app, self._publish)
        self._outbox: Outbox[tuple[str, str] | threading.Event] = Outbox(self._send)
        self._subscriber = threading.Lock()
        self._wanted = threading.Event()

    def is_heard(self, run: str) -> bool:
        check = _ListenerCheck(run)
        self._checks.send([check])
        return check.heard

    def send(self, run: str, piece: str) -> None:
        self._outbox.add([(run, piece)], urgent=True)

    def flush(self) -> None:
        self._outbox.add([sent := threading.Event()], urgent=True)
        sent.wait(_LONGEST_FLUSH)

    def _send(self, batch: list[tuple[str, str] | threading.Event]) -> None:
        if pieces := [item for item in batch if isinstance(item, tuple)]:
            self._pieces.send(pieces)
        for item in batch:
            if isinstance(item, threading.Event):
                item.set()

    def _on_listener(self) -> None:
        self._wanted.set()
        if self._subscriber.acquire(blocking=False):
            threading.Thread(target=self._keep_receiving, name="ripstop-tokens", daemon=True).start()

    def _keep_receiving(self) -> None:
        while True:
            try:
                self._receive()
            except Exception as error:
                log.debug("Not receiving tokens: %s", type(error).__name__)
            time.sleep(_RESUBSCRIBE_AFTER)
            self._wait_for_listener()

    def _wait_for_listener(self) -> None:
        self._wanted.clear()
        if not self._inboxes:
            self._wanted.wait()

    def _receive(self) -> None:
        with self._app.connection_for_read() as connection:
            channel = connection.ensure_connection(max_retries=0).default_channel
            redis = channel.client
            prefix, subscribed = self._prefix(redis), set[str]()
            with redis.pubsub() as subscription:
                while True:
                    channel.check_master()
                    wanted = {prefix + run for run in self._runs()}
                    if new := wanted - subscribed:
                        subscription.subscribe(*new)
                    if old := subscribed - wanted:
                        subscription.unsubscribe(*old)
                    if not (subscribed := wanted):
                        self._wait_for_listener()
                    elif (message := subscription.get_message(timeout=_LOOK_EVERY)) and message["type"] == "message":
                        for piece in json.loads(message["data"]):
                            self._deliver(message["channel"].decode().removeprefix(prefix), piece)

    def _count_listeners(self, producer: Any, checks: list[_ListenerCheck]) -> None:
        heard = self._heard(producer.channel.client, {check.run for check in checks})
        for check in checks:
            check.heard = check.run in heard

    def _publish(self, producer: Any, pieces: list[tuple[str, str]]) -> None:
        """Redis gets no text that nobody listens to."""
        redis, by_run = producer.channel.client, defaultdict(list)
        for run, piece in pieces:
            by_run[run].append(piece)
        with redis.pipeline(transaction=False) as pipeline:
            for run in self._heard(redis, by_run):
                pipeline.publish(self._prefix(redis) + run, json.dumps(by_run[run]))
            pipeline.execute()

    def _heard(self, redis: Any, runs: Iterable[str]) -> set[str]:
        prefix = self._prefix(redis)
        counts = redis.pubsub_numsub(*(prefix + run for run in runs))
        return {channel.decode().removeprefix(prefix) for channel, count in counts if count}

    def _prefix(self, redis: Any) -> str:
        return channel_name("tokens", self._app.settings.app_name, redis) + "."
