"""Hints as Celery task messages (protocol 2)."""

import os
import random
from collections.abc import Mapping
from contextlib import suppress
from queue import Empty
from typing import Any

from ripstop.base.app_names import DEFAULT_APP
from ripstop.runtime.dispatch import Hint
from ripstop_workers import events

TASK_NAME = "ripstop.work"  # never change it: a worker discards tasks whose name it does not know
_NO_CANVAS = {"callbacks": None, "errbacks": None, "chain": None, "chord": None}
_random = random.Random()  # not the shared one, which a step may seed
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def namespace(app: str | None) -> str:
    """The prefix of an app's queues and channels. An app's name has no dot, so two apps never share a queue."""
    return "ripstop" if app in (None, DEFAULT_APP) else f"ripstop-{app}"


def queue_name(queue: str, app: str | None) -> str:
    return f"{namespace(app)}.{queue}"


def channel_name(topic: str, app: str | None, redis: Any) -> str:
    """For Redis's pub/sub. That ignores database numbers, so the name carries it."""
    return f"{namespace(app)}.{topic}.{redis.connection_pool.connection_kwargs['db']}"


def new_task_id() -> str:
    """Shaped like a UUID. `uuid4` asks the system, and so gives up the GIL to every other slot."""
    digits = _random.randbytes(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def send(producer: Any, hint: Hint, app: str | None) -> None:
    """Publish straight to the hint's queue: that needs no binding, which Redis forgets when it restarts."""
    task_id = new_task_id()
    # The user's own Celery worker puts these in its events, from which Flower knows the task's run and step.
    shown = {"root_id": events.run_row_id(hint.run, app), "kwargsrepr": events.about(app, hint.run, step=hint.step)}
    producer.publish(
        ((), {**hint._asdict(), "app": app or DEFAULT_APP}, _NO_CANVAS),
        routing_key=queue_name(hint.queue, app),
        headers={"lang": "py", "task": TASK_NAME, "id": task_id, **shown},
        correlation_id=task_id,
        serializer="json",
    )


def read(message: Any) -> tuple[str, Hint]:
    """A message's task id and hint."""
    if message.headers["task"] != TASK_NAME:
        raise ValueError(f"its task is not {TASK_NAME}")
    _, fields, _ = message.decode()
    return message.headers["id"], hint_from(fields)


def hint_from(fields: Mapping[str, Any]) -> Hint:
    """Fields that a later release may add are ignored."""
    return Hint(**{name: fields[name] for name in Hint._fields if name in fields})


def deliver_next(transport: Any, **options: Any) -> bool:
    """Pass one waiting message to its consumer. False if there is none, where kombu's `drain_events` would wait on."""
    with suppress(Empty):
        transport.cycle.get(transport._deliver, **options)
        return True
    return False
