"""A PostgreSQL connection that can give up on a silent server.

TCP's own timeouts never fire while a proxy or a pooler in between still acknowledges packets.
"""

import threading
import time
from collections.abc import Generator
from typing import Any

import psycopg


class _LastSilence(threading.local):
    lasted = ended_at = 0.0


class Connection(psycopg.Connection[Any]):
    longest_silence: float | None = None  # seconds

    _last = _LastSilence()

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(gen if self.longest_silence is None else self._bounded(gen), *args, **kwargs)

    def _bounded(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg sends the socket's readiness, or none of it after each tenth of a second."""
        try:
            wanted, heard_at = next(exchange), time.monotonic()
            while True:
                if ready := (yield wanted):
                    heard_at = time.monotonic()
                else:
                    self._check(heard_at)
                wanted = exchange.send(ready)
        except StopIteration as end:
            return end.value

    def _check(self, heard_at: float) -> None:
        """Close a silent connection. The statement may just be slow, so this thread waits twice as long next time."""
        now, last, limit = time.monotonic(), self._last, self.longest_silence or 0.0
        if heard_at - last.ended_at < limit:
            limit = max(limit, 2 * last.lasted)
        if now - heard_at > limit:
            last.lasted, last.ended_at = limit, now
            self.close()
            raise psycopg.OperationalError(f"it gave no answer for {limit:g} s")
