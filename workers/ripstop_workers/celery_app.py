"""A Celery app that shares nothing with one that the user may have: no broker, backend, settings or tasks."""

import hashlib
import socket
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import celery
import kombu
from celery.backends.base import DisabledBackend
from celery.loaders.base import BaseLoader
from kombu.utils.url import parse_url

from ripstop.base import broker_urls
from ripstop.settings import Settings
from ripstop_workers.messages import queue_name

# A subscriber only listens, so it would wait a quarter of an hour for a host that has vanished.
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 11_000}
_REDIS_OPTIONS = {
    # The journal redelivers. With emulated acks, a worker dies if Redis drops while it holds a message.
    "ack_emulation": False,
    "socket_timeout": 5,
    "socket_connect_timeout": 1,
    "socket_keepalive": True,
    "socket_keepalive_options": {getattr(socket, name): it for name, it in _KEEPALIVE.items() if hasattr(socket, name)},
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
        return _connect(broker_urls.read(self.settings.broker_url), {**_REDIS_OPTIONS, **(transport_options or {})})

    def _get_backend(self) -> DisabledBackend:
        return DisabledBackend(self)


class _Loader(BaseLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> None:
        """CELERY_CONFIG_MODULE is for the user's own app."""

    def import_default_modules(self) -> None:
        """So are the modules that it discovers."""


class _RedisConnection(kombu.Connection):  # type: ignore[misc]
    def get_transport_cls(self) -> type:
        from ripstop_workers import redis_transport  # redis-py is slow to import

        return redis_transport.SentinelTransport if self.alt else redis_transport.RedisTransport

    def info(self) -> dict[str, Any]:
        """Flower shows this on a worker's page. Celery hides the password, but not those in these parts."""
        return {**super().info(), "alternates": [], "transport_options": {}, "ssl": bool(self.ssl)}


def _connect(url: broker_urls.BrokerUrl, options: dict[str, Any]) -> kombu.Connection:
    given = {"ssl_cert_reqs": "required", **url.options} if url.tls else dict(url.options)  # kombu would trust anyone
    if (master := given.pop("master_name", None)) is None:
        return _RedisConnection(str(url._replace(options=given)), transport_options=options)
    login = {name: given.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    sentinels = [f"sentinel://{url.login}{host}/{url.database}?{urlencode(given)}" for host in url.hosts]
    tls = {"ssl": True, **parse_url(sentinels[0])["ssl"]} if url.tls else {}
    asking = {"socket_timeout": 1, "socket_connect_timeout": 1, **login, **tls}
    options |= {"master_name": master, "sentinel_kwargs": asking}
    return _RedisConnection(sentinels[0], alternates=sentinels, transport_options=options)
