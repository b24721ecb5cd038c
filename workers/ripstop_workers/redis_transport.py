"""kombu's Redis transport, with a wait that another thread can cut short."""

import socket
from contextlib import suppress
from queue import Empty
from typing import Any

from kombu.transport import redis
from kombu.utils.eventio import READ

_HEALTH_CHECK_EVERY = 2.0


class RedisChannel(redis.Channel):  # type: ignore[misc]
    do_restore = False

    def close(self) -> None:
        if self._in_poll:  # kombu would wait a second for the answer to its BRPOP
            self._in_poll.disconnect()
        super().close()


class RedisTransport(redis.Transport):  # type: ignore[misc]
    Channel = RedisChannel
    _bell: tuple[socket.socket, socket.socket] | None = None

    def poll(self) -> None:
        """Deliver what has arrived, waiting a little for it unless `interrupt` is called."""
        if self._bell is None:
            self._bell = socket.socketpair()
            for end in self._bell:
                end.setblocking(False)
            self.cycle.poller.register(self._bell[0], READ)
            return  # an interrupt may have come before there was a bell
        with suppress(Empty):
            self.cycle.get(self._deliver, timeout=_HEALTH_CHECK_EVERY)
        with suppress(BlockingIOError):
            self._bell[0].recv(4096)

    def interrupt(self) -> None:
        """Make `poll` return, from any thread."""
        if bell := self._bell:
            with suppress(OSError):  # already ringing, or closed
                bell[1].send(b"!")

    def close_connection(self, connection: Any) -> None:
        try:
            super().close_connection(connection)
        finally:
            for end in self._bell or ():
                end.close()
