"""A Celery app that shares nothing with one that the user may have: no broker, backend, settings or tasks."""

import hashlib
from collections.abc import Sequence
from typing import Any

import celery
import kombu
from celery.backends.base import DisabledBackend
from celery.loaders.base import BaseLoader

from ripstop.settings import Settings
from ripstop_workers.messages import queue_name

_REDIS_OPTIONS = {
    # The journal redelivers. With emulated acks, a worker dies if Redis drops while it holds a message.
    "ack_emulation": False,
    "socket_timeout": 5,
    "socket_connect_timeout": 1,
    "socket_keepalive": True,
    "health_check_interval": 5,
}


class CeleryApp(celery.Celery):  # type: ignore[misc]
    """Connects to the broker of `settings`, whatever CELERY_* variables say. A worker of it consumes `queues`."""

    def __init__(self, settings: Settings, queues: Sequence[str] = ()) -> None:
        super().__init__("ripstop", loader=_Loader, set_as_current=False, fixups=[])
        self.settings = settings
        self.finalized = True  # finalizing would adopt the tasks of every other app in the process
        names = [queue_name(queue, settings.app_name) for queue in queues]
        self.conf.update(
            broker_connection_retry_on_startup=True,
            broker_channel_error_retry=True,  # else a full or read-only Redis ends the worker
            task_ignore_result=True,
            task_queues=[kombu.Queue(name, routing_key=name, no_ack=True) for name in names],
            task_default_queue=names[0] if names else queue_name("default", settings.app_name),
            worker_detect_quorum_queues=False,
        )

    def _connection(self, url: str | None, *_: Any, transport_options: Any = None, **__: Any) -> kombu.Connection:
        if self.settings.broker_url is None:
            address = hashlib.sha256(ascii(self.settings.database_url).encode()).hexdigest()[:16]
            return kombu.Connection(address, transport="ripstop_workers.local_transport:LocalTransport")
        options = {**_REDIS_OPTIONS, **(transport_options or {})}
        return _RedisConnection(_verified(self.settings.broker_url), transport_options=options)

    def _get_backend(self) -> DisabledBackend:
        return DisabledBackend(self)


class _Loader(BaseLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> None:
        """CELERY_CONFIG_MODULE is for the user's own app."""

    def import_default_modules(self) -> None:
        """So are the modules that it discovers."""


class _RedisConnection(kombu.Connection):  # type: ignore[misc]
    def get_transport_cls(self) -> type:
        from ripstop_workers.redis_transport import RedisTransport  # redis-py is slow to import

        return RedisTransport


def _verified(url: str) -> str:
    """kombu would trust any certificate."""
    if url.startswith("rediss:") and "ssl_cert_reqs=" not in url:
        return f"{url}{'&' if '?' in url else '?'}ssl_cert_reqs=required"
    return url
