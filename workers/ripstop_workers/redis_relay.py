"""Streamed text over Redis's pub/sub, which stores nothing. Each run has a channel, so subscribers are listeners."""

import json
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ripstop.runtime.relay import Relay
from ripstop_workers.celery_app import CeleryApp
from ripstop_workers.messages import namespace
from ripstop_workers.sender import Line, Outbox

log = logging.getLogger("ripstop.broker")

_LONGEST_SETTLING = 0.1
_LOOK_EVERY = 0.02  # for a new listener in this process
_RESUBSCRIBE_AFTER = 0.5


@dataclass(slots=True)
class _Question:
    run: str
    heard: bool = False


class RedisRelay(Relay):
    """It opens no connection and starts no thread before a step streams or somebody listens."""

    def __init__(self, app: CeleryApp) -> None:
        super().__init__()
        self._app, self._namespace = app, namespace(app.settings.app_name)
        self._questions: Line[_Question] = Line(app, partial(_answer, self._namespace))
        self._pieces: Line[tuple[str, str]] = Line(app, partial(_publish, self._namespace))
        self._outbox: Outbox[tuple[str, str] | threading.Event] = Outbox(self._send)
        self._subscriber = threading.Lock()
        self._wanted = threading.Event()

    def is_heard(self, run: str) -> bool:
        question = _Question(run)
        self._questions.send([question])
        return question.heard

    def send(self, run: str, piece: str) -> None:
        self._outbox.add([(run, piece)], urgent=True)

    def flush(self) -> None:
        self._outbox.add([sent := threading.Event()], urgent=True)
        sent.wait(_LONGEST_SETTLING)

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
            redis = connection.ensure_connection(max_retries=0).default_channel.client
            prefix, subscribed = _prefix(self._namespace, redis), set[str]()
            with redis.pubsub() as subscription:
                while True:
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


def _answer(namespace: str, producer: Any, questions: list[_Question]) -> None:
    heard = _heard(namespace, producer.channel.client, {question.run for question in questions})
    for question in questions:
        question.heard = question.run in heard


def _publish(namespace: str, producer: Any, pieces: list[tuple[str, str]]) -> None:
    """Redis gets no text that nobody listens to."""
    redis, by_run = producer.channel.client, defaultdict(list)
    for run, piece in pieces:
        by_run[run].append(piece)
    with redis.pipeline(transaction=False) as pipeline:
        for run in _heard(namespace, redis, by_run):
            pipeline.publish(_prefix(namespace, redis) + run, json.dumps(by_run[run]))
        pipeline.execute()


def _heard(namespace: str, redis: Any, runs: Iterable[str]) -> set[str]:
    prefix = _prefix(namespace, redis)
    counts = redis.pubsub_numsub(*(prefix + run for run in runs))
    return {channel.decode().removeprefix(prefix) for channel, count in counts if count}


def _prefix(namespace: str, redis: Any) -> str:
    """Pub/sub ignores database numbers, so the name carries it."""
    return f"{namespace}.tokens.{redis.connection_pool.connection_kwargs['db']}."
