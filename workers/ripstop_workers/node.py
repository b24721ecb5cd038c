"""One worker: ripstop's runtime joined to a Celery worker."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence

from celery.utils.sysinfo import load_average
from celery.worker.state import SOFTWARE_INFO

from ripstop.redaction import redact
from ripstop.runtime.dispatch import Hint, Job
from ripstop.runtime.worker import Worker
from ripstop_workers import events
from ripstop_workers.brokers import CeleryBroker
from ripstop_workers.celery_app import CeleryApp
from ripstop_workers.consumer import Controller
from ripstop_workers.tasks import Runner

log = logging.getLogger("ripstop.worker")

_HEARTBEAT_EVERY = 1.0
_SILENCE_ALLOWED = 5.0  # Flower calls a worker offline after twice this
_WAIT_FOR_BROKER = 2.0


class Node:
    """The runtime's `Pool`. It calls `on_end` when it should be stopped, with the fault if there is one."""

    def __init__(
        self,
        runtime: Worker,
        broker: CeleryBroker,
        concurrency: int,
        queues: Sequence[str],
        on_end: Callable[[str | None], None],
    ) -> None:
        app = CeleryApp(broker.settings, list(queues))
        self.name = runtime.name
        self.slots = concurrency
        self._runtime = runtime
        self._broker = broker
        self._on_end = on_end
        self._celery = Controller(app, events.hostname_of(self.name), concurrency)
        self._celery.consumer.on_hint = self._accept
        self._runner = Runner(app, self._celery.hostname, runtime.work, broker)
        self._celery.count_tasks = lambda: self._runner.processed
        self._consuming = threading.Thread(target=self._consume, name="ripstop-consumer", daemon=True)
        self._beating = threading.Thread(target=self._beat, name="ripstop-monitor", daemon=True)
        self._stopped = threading.Event()

    def start(self) -> None:
        """Returns once the worker consumes or, if the broker is away, works from the journal alone."""
        self._report("worker-online")
        self._runtime.start(self)
        self._consuming.start()
        self._beating.start()
        self._celery.consumer.has_tried.wait(_WAIT_FOR_BROKER)

    def stop(self, drain: float) -> bool:
        """Take no more work, and give running steps `drain` seconds. False if some outlasted that."""
        self._celery.consumer.request_stop()
        self._runtime.begin_drain()
        deadline = time.monotonic() + drain
        try:
            if self._consuming.is_alive():
                self._consuming.join(_WAIT_FOR_BROKER)
            if not (drained := self._celery.pool.drain(max(deadline - time.monotonic(), 0))):
                log.warning("Steps left unfinished, for another worker to recover: %d.", self._active())
        finally:
            self._stopped.set()
            self._runtime.stop()
        self._report("worker-offline")
        self._broker.flush()
        return drained

    def consumer_failure(self) -> Exception | None:
        return self._celery.consumer.failure

    def free_slots(self) -> int:
        return self.slots - self._celery.pool.load

    def deliver(self, job: Job) -> None:
        self._celery.pool.on_apply(self._runner.run, (job,))

    def recall(self) -> list[Job]:
        return [job for job, *_ in self._celery.pool.remove_waiting(lambda job, *_: job.is_taken)]

    def pause_messages(self, paused: bool) -> None:
        self._celery.consumer.paused = paused
        if paused:  # a message that came as the last slot was filled must not go before the backlog, which has its work
            self._celery.pool.remove_waiting(lambda job, task_id=None: task_id is not None)
        self._celery.consumer.interrupt()

    def discard_messages(self) -> None:
        self._celery.consumer.should_discard = True
        self._celery.consumer.interrupt()

    def abandon(self, reason: str) -> None:
        log.error("This worker should be restarted: %s", reason)
        self._on_end(reason)

    def _accept(self, task_id: str, hint: Hint) -> None:
        self._celery.pool.on_apply(self._runner.run, (Job(hint), task_id))

    def _consume(self) -> None:
        try:
            self._celery.start()  # returns on `stop`, on Celery's remote shutdown, or on a fault
        except BaseException as error:
            self.abandon(f"its Celery consumer failed with {redact(repr(error))}.")
            return
        if self._celery.exitcode:
            self.abandon("its Celery consumer failed; the logger celery.worker has the cause.")
        else:
            self._on_end(None)

    def _beat(self) -> None:
        while not self._stopped.wait(_HEARTBEAT_EVERY):
            self._report("worker-heartbeat")

    def _active(self) -> int:
        return min(self._celery.pool.load, self.slots)

    def _report(self, type: str) -> None:
        load = {"active": self._active(), "processed": self._runner.processed, "loadavg": load_average()}
        self._broker.emit(
            [events.event(type, self._celery.hostname, freq=_SILENCE_ALLOWED, pid=os.getpid(), **load, **SOFTWARE_INFO)]
        )
