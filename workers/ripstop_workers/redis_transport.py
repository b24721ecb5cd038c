"""kombu's Redis transport, with a wait that another thread can cut short."""

import socket
from contextlib import suppress
from typing import Any

from kombu.transport import redis
from kombu.utils.eventio import READ

from ripstop_workers.messages import deliver_next, new_task_id

_HEALTH_CHECK_EVERY = 2.0


class RedisChannel(redis.Channel):  # type: ignore[misc]
    do_restore = False
    _next_delivery_tag = staticmethod(new_task_id)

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
