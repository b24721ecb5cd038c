"""The package's entry points. Celery is imported only when it is needed."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Literal

from ripstop.errors import RipstopError, UsageError
from ripstop.kernel.names import check_name
from ripstop.settings import Settings

if TYPE_CHECKING:
    from ripstop.kernel.workflows import Registry
    from ripstop.runtime.dispatch import Broker
    from ripstop_workers.health import Health
    from ripstop_workers.node import Node

log = logging.getLogger("ripstop.worker")

_News = Literal[True] | str | None  # the worker is ready; it has a fault; it should stop
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_EXIT_GRACE = 5.0
_LOOK_FOR_SIGNALS = 0.2


def connect(settings: Settings) -> "Broker":
    """This process's broker for `settings`. It reaches Redis only when it is first used."""
    from ripstop_workers.brokers import broker_for

    return broker_for(settings)


@contextmanager
def background_worker(
    registry: "Registry", settings: Settings, concurrency: int, queues: Sequence[str]
) -> Iterator[None]:
    """Keep a worker going in background threads, and drain it at the end."""
    node, health = _node(registry, settings, concurrency, queues)
    try:
        node.start()
        health.start()
        yield
    finally:
        health.stop()
        node.stop(settings.drain)


def run_worker(
    registry: "Registry",
    settings: Settings,
    concurrency: int,
    queues: Sequence[str],
    on_ready: Callable[[str], None],
    health_path: Path | None = None,
) -> None:
    """Work until SIGTERM or SIGINT, then drain. A second signal exits at once. `on_ready` waits for its health.

    This is meant to be the process's last call: if steps outlast the drain, the process is ended soon after.
    Raises RipstopError, after the drain, if the worker gave up and should be restarted.
    """
    from ripstop.runtime import watchdog
    from ripstop_workers.health import clear_file

    news: SimpleQueue[_News] = SimpleQueue()  # unlike an Event, safe in a signal handler

    def on_signal(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda second, _: os._exit(128 + second))
        news.put(None)

    if health_path:
        clear_file(health_path)
    node, health = _node(registry, settings, concurrency, queues, on_end=news.put)
    watchdog.end_process_if_frozen()
    handlers = {number: signal.signal(number, on_signal) for number in _STOP_SIGNALS}
    fault = None
    try:
        node.start()
        health.start(health_path, on_ready=lambda: news.put(True))
        while (heard := _wait_for(news)) is True:
            on_ready(node.name)
        fault = heard
        if node.free_slots() < node.slots:
            log.warning("Stopping once the running steps end, in %g s at most.", settings.drain)
    finally:
        health.stop()
        if not node.stop(settings.drain):
            # Slots are daemon threads, but a stuck step may have started others, which Python would wait for.
            last_resort = threading.Timer(_EXIT_GRACE, os._exit, [1 if fault else 0])
            last_resort.daemon = True
            last_resort.start()
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if fault:
        raise RipstopError(f"The worker stopped so that it can be restarted: {fault}")


def _wait_for(news: SimpleQueue[_News]) -> _News:
    """Any thread may be given a signal, and Python runs its handler only once the main thread wakes."""
    while True:
        with suppress(Empty):
            return news.get(timeout=_LOOK_FOR_SIGNALS)


def attach(
    celery_app: Any, registry: "Registry", settings: Callable[[], Settings], queues: Sequence[str] | None
) -> None:
    """Add ripstop's task and queues to the workers of the user's own Celery app."""
    from celery import Celery

    from ripstop_workers.attached import join

    if not isinstance(celery_app, Celery):
        raise UsageError(f"attach takes your Celery app, and {celery_app!r:.80} is not one.")
    names = [queues] if isinstance(queues, str) else queues or ()
    join(celery_app, registry, settings, [check_name(name, "queue") for name in names])


def run_flower(
    settings: Settings,
    host: str = "127.0.0.1",
    port: int = 5555,
    extra_args: Sequence[str] = (),
    password: str | None = None,
) -> None:
    """Serve Flower until SIGTERM or SIGINT. `extra_args` are Flower's own options, such as "--read_only"."""
    if settings.broker_url is None:
        raise UsageError(
            "Flower watches workers through their broker, and none is set. "
            "Set RIPSTOP_BROKER_URL to redis://host:6379/0, here and for the workers, or use: ripstop dev"
        )
    from ripstop_workers.celery_app import CeleryApp
    from ripstop_workers.dashboard.server import serve

    serve(CeleryApp(settings), host, port, extra_args, password)


def background_flower(settings: Settings, port: int) -> AbstractContextManager[str]:
    """Keep a read-only Flower going on loopback, in background threads. Gives its URL."""
    from ripstop_workers.celery_app import CeleryApp
    from ripstop_workers.dashboard.server import in_background

    return in_background(CeleryApp(settings), port)


def _node(
    registry: "Registry",
    settings: Settings,
    concurrency: int,
    queues: Sequence[str],
    on_end: Callable[[str | None], None] = lambda fault: None,
) -> "tuple[Node, Health]":
    from ripstop.features import FEATURES
    from ripstop.journal.db.apps import open_app
    from ripstop.runtime.worker import Worker
    from ripstop_workers.brokers import broker_for
    from ripstop_workers.health import Health
    from ripstop_workers.node import Node

    if concurrency < 1:
        raise UsageError(f"The concurrency is {concurrency}. A worker needs at least one slot.")
    settings, _ = open_app(settings, to_work=True)  # the queues are named after the app
    broker = broker_for(settings)
    worker = Worker(registry, settings, broker, FEATURES, queues=queues)
    node = Node(worker, broker, concurrency, queues, on_end)
    return node, Health(worker, concurrency, node.consumer_failure)
