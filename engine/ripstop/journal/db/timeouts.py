"""A PostgreSQL connection that gives up on a silent server, and on one that has stopped taking writes.

TCP's own timeouts never fire while a proxy or a pooler in between still acknowledges packets.
"""

import threading
import time
from collections.abc import Generator
from typing import Any, Protocol

import psycopg

# Seconds. A slow statement is silent too, so after a while the server is asked whether it is at work on it.
ASK_AFTER = 5.0
LONGEST_STATEMENT = 300.0
# Long work is dear to repeat. It has no limit while the server is at work, and these while that is not known.
LONG_WORK_UNREACHED = 30.0
LONG_WORK_UNANSWERED = 3600.0  # as when it holds a pooler's only session, and the question waits in line behind it


class Unreachable(psycopg.OperationalError):
    """Not even a new connection got an answer."""


class Origin(Protocol):
    """What opened a connection."""

    def is_at_work(self, connection: "Connection") -> bool | None:
        """Asks on another connection. None if the server is alive and does not say.

        Raises Unreachable, or another error if it gets through but has no answer.
        """

    def note_abandoned(self) -> None: ...

    def retire(self, server: str) -> None: ...


class _LastSilence(threading.local):
    lasted = ended_at = 0.0


class Connection(psycopg.Connection[Any]):
    longest_silence: float | None = None  # seconds after which it gives up without asking
    is_long_work = False
    origin: Origin | None = None  # once it is set up
    route: dict[str, Any]  # the options that opened it
    server = ""
    backend: int | None = None  # the process that runs its statement, where that is known
    mark = ""  # else what the statement's text begins with
    was_writable = False  # if so, PostgreSQL 14 and later tell it when that ends

    _last = _LastSilence()

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            result = super().wait(self._bounded(gen), *args, **kwargs)
        except psycopg.errors.ReadOnlySqlTransaction:
            self.retire()
            raise
        if self.was_writable and self.is_told_read_only():
            self.retire()  # what it has just read may be stale
            raise psycopg.OperationalError("it has become read-only")
        return result

    def is_told_read_only(self) -> bool:
        return self.pgconn.parameter_status(b"default_transaction_read_only") == b"on"

    def retire(self) -> None:
        """Close it, and have every other connection to its server replaced."""
        self.close()
        if self.origin:
            self.origin.retire(self.server)

    def abandon(self) -> None:
        """Its backend may stay. It is never cancelled, which would show a commit that a standby does not have."""
        if self.origin:
            self.origin.note_abandoned()
        self.close()

    def _bounded(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg sends the socket's readiness, or none of it after each tenth of a second."""
        try:
            wanted, heard_at, silence = next(exchange), time.monotonic(), None
            while True:
                if ready := (yield wanted):
                    heard_at, silence = time.monotonic(), None
                elif self.origin and (self.is_long_work or self.longest_silence is None):
                    silence = silence or _Silence(self, self.origin, heard_at)
                    silence.check()
                else:
                    self._check(heard_at)
                wanted = exchange.send(ready)
        except StopIteration as end:
            return end.value

    def _check(self, heard_at: float) -> None:
        """Close a silent connection. The statement may just be slow, so this thread waits twice as long next time."""
        now, limit = time.monotonic(), self.longest_silence or ASK_AFTER
        last = self._last if self.origin else _LastSilence()  # no statement of the set-up is slow
        if heard_at - last.ended_at < limit:
            limit = max(limit, 2 * last.lasted)
        if now - heard_at > limit:
            last.lasted, last.ended_at = limit, now
            self.abandon()
            raise psycopg.OperationalError(f"it gave no answer for {limit:g} s")


class _Silence:
    """A wait that goes on while the server is at work on the statement."""

    def __init__(self, connection: Connection, origin: Origin, began_at: float) -> None:
        self._connection, self._origin = connection, origin
        self._began_at = self._asked_at = self._reached_at = self._at_work_at = began_at
        self._verdict: psycopg.OperationalError | None = None

    def check(self) -> None:
        if self._verdict:  # a turn late, since the answer may have come during the question
            self._connection.abandon()
            raise self._verdict
        if time.monotonic() - self._asked_at >= ASK_AFTER:
            self._verdict = self._ask()
            self._asked_at = time.monotonic()

    def _ask(self) -> psycopg.OperationalError | None:
        is_long, kind = self._connection.is_long_work, psycopg.OperationalError
        if not is_long and time.monotonic() - self._began_at > LONGEST_STATEMENT:
            return kind(f"a statement ran for over {LONGEST_STATEMENT:g} s")
        try:
            if is_at_work := self._origin.is_at_work(self._connection):
                self._reached_at = self._at_work_at = time.monotonic()
                return None
            if is_at_work is None and time.monotonic() - self._at_work_at < LONG_WORK_UNANSWERED:
                self._reached_at = time.monotonic()
                return None
            may_go_on = time.monotonic() - self._at_work_at < LONG_WORK_UNREACHED
        except Unreachable:
            kind, may_go_on = Unreachable, time.monotonic() - self._reached_at < LONG_WORK_UNREACHED
        except psycopg.Error:
            self._reached_at = time.monotonic()
            may_go_on = self._reached_at - self._at_work_at < LONG_WORK_UNANSWERED
        if is_long and may_go_on:
            return None
        return kind(f"it gave no answer for {time.monotonic() - self._began_at:.0f} s")
