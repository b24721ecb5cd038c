"""kombu's Redis transports, with a wait that another thread can cut short."""

import socket
import time
from contextlib import suppress
from typing import Any

from kombu.transport import redis
from kombu.utils.eventio import READ
from redis import Redis, exceptions

from ripstop_workers.messages import deliver_next, new_task_id

_HEALTH_CHECK_EVERY = 2.0


class RedisChannel(redis.Channel):  # type: ignore[misc]
    do_restore = False
    _next_delivery_tag = staticmethod(new_task_id)

    def check_master(self) -> None:
        """For one that only listens, to call between waits. Raises if there has been a failover."""

    def close(self) -> None:
        if self._in_poll:  # kombu would wait a second for the answer to its BRPOP
            self._in_poll.disconnect()
        super().close()


class RedisTransport(redis.Transport):  # type: ignore[misc]
    Channel = RedisChannel
    _wakeup: tuple[socket.socket, socket.socket] | None = None

    def poll(self) -> None:
        """Deliver what has arrived, waiting a little for it unless `interrupt` is called."""
        if self._wakeup is None:
            self._wakeup = socket.socketpair()
            for end in self._wakeup:
                end.setblocking(False)
            self.cycle.poller.register(self._wakeup[0], READ)
            return  # an interrupt may have come before there were these sockets
        deliver_next(self, timeout=_HEALTH_CHECK_EVERY)
        with suppress(BlockingIOError):
            self._wakeup[0].recv(4096)

    def interrupt(self) -> None:
        """Make `poll` return, from any thread."""
        if wakeup := self._wakeup:
            with suppress(OSError):  # full of earlier interrupts, or closed
                wakeup[1].send(b"!")

    def close_connection(self, connection: Any) -> None:
        try:
            super().close_connection(connection)
        finally:
            for end in self._wakeup or ():
                end.close()


class _Sentinel(Redis):
    def __repr__(self) -> str:
        """Errors quote this. redis-py's own lists every option, and in some releases the password."""
        return "sentinel {host}:{port}".format_map(self.connection_pool.connection_kwargs)


class SentinelChannel(RedisChannel, redis.SentinelChannel):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._master, self._checked_at = self.client.connection_pool.master_address, time.monotonic()

    def _get_pool(self, asynchronous: bool = False) -> Any:
        manager = (pool := super()._get_pool(asynchronous)).sentinel_manager
        manager.sentinels = [_Sentinel.from_pool(each.connection_pool) for each in manager.sentinels]
        return pool

    def check_master(self) -> None:
        """A master that is frozen or cut off closes no connection, so its subscribers would hear nothing more."""
        if time.monotonic() - self._checked_at < _HEALTH_CHECK_EVERY:
            return
        pool = self.client.connection_pool
        try:
            master = pool.sentinel_manager.discover_master(pool.service_name)
        except exceptions.RedisError:  # the master may well outlast its sentinels
            master = self._master
        self._checked_at = time.monotonic()
        if master != self._master:
            raise ConnectionError("The sentinels name another master.")


class SentinelTransport(RedisTransport):
    Channel = SentinelChannel

    def poll(self) -> None:
        self._check_master()
        super().poll()

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        """Flower waits here."""
        self._check_master()
        super().drain_events(connection, timeout)

    def _check_master(self) -> None:
        for channel in self.channels:
            channel.check_master()
