"""The runtime's `Pool` in another app's worker, whose slots are reached only through the broker."""

import logging
import os
import time
from collections.abc import Sequence
from typing import Any

from ripstop.runtime.dispatch import Job
from ripstop_workers.brokers import CeleryBroker
from ripstop_workers.celery_app import CeleryApp
from ripstop_workers.messages import queue_name
from ripstop_workers.sender import Line

log = logging.getLogger("ripstop.worker")

_BATCH = 20
_TRICKLE_EVERY = 1.0


class HostPool:
    """Swept work is published again. A `replaceable` process is a child that Celery replaces when it exits."""

    def __init__(self, broker: CeleryBroker, queues: Sequence[str], slots: int, replaceable: bool) -> None:
        self.slots = slots
        self._broker, self._replaceable = broker, replaceable
        self._queues = [queue_name(queue, broker.settings.app_name) for queue in queues]
        self._line: Line[str] = Line(CeleryApp(broker.settings), self._measure)
        self._backlog = 0
        self._delivered_at = 0.0
        self._abandoned = False

    def free_slots(self) -> int:
        """Behind a backlog, overdue work is more likely waiting than lost, so only a trickle is published again."""
        if not self._line.send(self._queues):
            return -1
        if not self._backlog:
            return _BATCH
        return 0 if time.monotonic() - self._delivered_at > _TRICKLE_EVERY else -1

    def deliver(self, job: Job) -> None:
        self._delivered_at = time.monotonic()
        self._broker.publish([job.hint])  # if this fails, the work comes due again

    def abandon(self, reason: str) -> None:
        if not self._abandoned:
            self._abandoned = True
            log.error("This worker should be restarted: %s", reason)
        if self._replaceable:
            os._exit(1)

    def _measure(self, producer: Any, queues: list[str]) -> None:
        self._backlog = sum(map(producer.channel.client.llen, queues))
