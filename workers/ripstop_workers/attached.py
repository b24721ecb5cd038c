"""Runs ripstop in the worker of a team's own Celery app, the host. It adds one task and its own queues."""

import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import kombu
from celery import bootsteps, signals

from ripstop.base.app_names import DEFAULT_APP
from ripstop.errors import RipstopError, UsageError
from ripstop.features import FEATURES
from ripstop.kernel.workflows import Registry
from ripstop.redaction import redact
from ripstop.runtime.dispatch import Job
from ripstop.runtime.worker import Worker
from ripstop.settings import Settings
from ripstop_workers.brokers import CeleryBroker, broker_for
from ripstop_workers.celery_app import CeleryApp
from ripstop_workers.health import Health
from ripstop_workers.messages import TASK_NAME, hint_from, queue_name
from ripstop_workers.sender import Sender

_NO_TIME_LIMIT = 365 * 86400  # None would mean the host's limit. A step has its own timeout.
_POOLS = ("prefork", "thread", "solo")
_guests: "weakref.WeakKeyDictionary[Any, list[_Guest]]" = weakref.WeakKeyDictionary()  # by host
log = logging.getLogger("ripstop.worker")

_TAKEN = "/taken"  # ends the name of a queue for work that a feeder took. No other queue's name has a slash
_FEWEST_TAKEN = 4


def join(host: Any, registry: Registry, settings: Callable[[], Settings], queues: Sequence[str] | None) -> None:
    """Nothing is read or opened until the host's worker starts: other processes import the same module."""
    if host not in _guests:
        _extend(host, _guests.setdefault(host, []))
    _guests[host].append(_Guest(registry, settings, queues))


def _extend(host: Any, guests: "list[_Guest]") -> None:
    """Adds one task and one bootstep to the host, however many apps it serves."""

    def work(app: str = DEFAULT_APP, **fields: Any) -> str:
        return {guest.app_name: guest for guest in guests}[app].worker().work(Job(hint_from(fields))).outcome

    class JoinRipstop(bootsteps.StartStopStep):  # type: ignore[misc]
        def __init__(self, controller: Any, **options: Any) -> None:
            super().__init__(controller, **options)
            try:
                for guest in guests:
                    guest.prepare(controller)
                if len({guest.app_name for guest in guests}) < len(guests):
                    raise UsageError("Two apps of one name are attached. Attach each once, with its own App(name=).")
            except RipstopError as error:
                sys.exit(f"Error: {error}")

        def start(self, controller: Any) -> None:
            for guest in guests:
                if not guest.forks:
                    guest.worker()

    limits = {"time_limit": _NO_TIME_LIMIT, "soft_time_limit": _NO_TIME_LIMIT}
    # Acknowledged at once: the journal, not the broker, brings back the work of a process that died.
    host.task(name=TASK_NAME, shared=False, ignore_result=True, acks_late=False, **limits)(work)
    host.steps["worker"].add(JoinRipstop)


class _Guest:
    """Each process that runs tasks has its own runtime. A prefork parent has none, so it forks no thread or socket."""

    def __init__(self, registry: Registry, settings: Callable[[], Settings], queues: Sequence[str] | None) -> None:
        self._registry, self._load_settings, self._queues = registry, settings, list(queues or ())
        self._starting = threading.Lock()
        self._worker: Worker | None = None

    def prepare(self, controller: Any) -> None:
        """Runs in the main process, before any fork."""
        # A chain of hand-overs would be one long task to the host, hidden from its shutdown and its recycling.
        self._settings = replace(self._load_settings(), hand_over=False)
        self.app_name = self._settings.app_name or DEFAULT_APP
        self._registry.check()
        _check_broker(controller.app, self._settings)
        if (pool := controller.pool_cls.__module__.rpartition(".")[2]) not in _POOLS:
            raise UsageError(f"ripstop cannot run in the {pool} pool. Use --pool prefork, threads or solo.")
        self.forks = pool == "prefork"
        self._slots = controller.concurrency if pool == "thread" else 1
        self._queues = self._queues or list(self._registry.queues())
        for name in (queue_name(queue + end, self.app_name) for queue in self._queues for end in ("", _TAKEN)):
            controller.app.amqp.queues.select_add(kombu.Queue(name, kombu.Exchange(name), routing_key=name))
        if self.forks:
            signals.worker_process_init.connect(self._begin_in_child, weak=False)
        # Both signals come after the last task has ended, so leases are renewed all through a warm shutdown.
        (signals.worker_process_shutdown if self.forks else signals.worker_shutdown).connect(self._end, weak=False)

    def worker(self) -> Worker:
        with self._starting:
            if self._worker is None:
                broker = broker_for(self._settings)
                worker = Worker(self._registry, self._settings, broker, FEATURES, queues=self._queues)
                worker.start(HostPool(broker, self._queues, self._slots, replaceable=self.forks))
                self._health = Health(worker, self._slots)
                self._health.start()
                self._worker = worker
            return self._worker

    def _begin_in_child(self, **_: Any) -> None:
        if litellm := sys.modules.get("litellm"):  # shared connections would give one child another's answer
            litellm.in_memory_llm_clients_cache.flush_cache()
        # In a thread, since Celery kills a child that takes four seconds to start.
        threading.Thread(target=self.worker, name="ripstop-start", daemon=True).start()

    def _end(self, **_: Any) -> None:
        if self._worker is not None:
            self._health.stop()
            self._worker.stop()
            broker_for(self._settings).flush()


def _check_broker(host: Any, settings: Settings) -> None:
    theirs = host.connection_for_read()
    if settings.broker_url is None or not _addresses(theirs) & _addresses(CeleryApp(settings).connection_for_read()):
        raise UsageError(
            f"This Celery app's broker is {theirs.as_uri()}, and ripstop's is {redact(settings.broker_url or 'unset')}."
            " To share a worker they must be one Redis database: set RIPSTOP_BROKER_URL, or run `ripstop worker`."
        )
    if theirs.transport_options.get("global_keyprefix"):
        raise UsageError("This Celery app's global_keyprefix hides ripstop's queues. Run `ripstop worker` beside it.")
    if not {"json", "application/json"} & set(host.conf.accept_content):
        raise UsageError("ripstop's messages are JSON. Add 'json' to this Celery app's accept_content.")


def _addresses(connection: Any) -> set[tuple[Any, ...]]:
    """Those of all its sentinels, if it has any. Two lists with one in common lead to the same master."""
    master = connection.transport_options.get("master_name")
    hosts = [(url.hostname, url.port) for url in map(urlsplit, connection.alt)] if master else []
    database = str(connection.virtual_host or "").strip("/") or "0"
    return {
        (connection.transport.driver_type, _host(name), port or connection.transport.default_port, master, database)
        for name, port in hosts or [(connection.hostname, connection.port)]
    }


def _host(name: str | None) -> str:
    return (name or "localhost").lower().replace("localhost", "127.0.0.1")


class HostPool:
    """The runtime's `Pool` in the host's worker. Its slots are reached only through the broker.

    So work that the feeder takes is published again, on short queues beside the ordinary ones.
    A `replaceable` process is a child that Celery replaces.
    """

    def __init__(self, broker: CeleryBroker, queues: Sequence[str], slots: int, replaceable: bool) -> None:
        self.slots = slots
        self._broker, self._replaceable, self._queues = broker, replaceable, list(queues)
        self._names = [queue_name(queue, broker.settings.app_name) for queue in queues]
        app = CeleryApp(broker.settings)
        self._measurer: Sender[str] = Sender(app, self._measure)
        self._discarder: Sender[str] = Sender(app, lambda producer, names: producer.channel.client.delete(*names))
        self._waiting = 0
        self._abandoned = False

    def free_slots(self) -> int:
        return max(self.slots, _FEWEST_TAKEN) - self._waiting if self._measurer.send(self._names) else -1

    def deliver(self, job: Job) -> None:
        queue = job.hint.queue if job.hint.queue in self._queues else self._queues[0]
        self._broker.publish([job.hint._replace(queue=queue + _TAKEN)])  # if this fails, the work comes due again

    def recall(self) -> list[Job]:
        """They are the host's by now."""
        return []

    def pause_messages(self, paused: bool) -> None:
        """The host does the consuming. Its ordinary queues are kept short by `discard_messages`."""

    def discard_messages(self) -> None:
        self._discarder.send(self._names)

    def abandon(self, reason: str) -> None:
        if not self._abandoned:
            self._abandoned = True
            log.error("This worker should be restarted: %s", reason)
        if self._replaceable:
            os._exit(1)

    def _measure(self, producer: Any, names: list[str]) -> None:
        self._waiting = sum(producer.channel.client.llen(name + _TAKEN) for name in names)
