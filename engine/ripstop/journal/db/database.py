"""Connections to PostgreSQL or SQLite."""

import copy
import itertools
import os
import re
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy
from sqlalchemy.pool import QueuePool
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random

import ripstop_migrations
from ripstop.base.database_urls import Address, shown, without_misread_parts
from ripstop.errors import DatabaseUnavailable
from ripstop.journal.db import sqlite_files
from ripstop.journal.db.dialect import FIRST_APP, in_app, translate
from ripstop.journal.db.doubts import Doubts
from ripstop.redaction import redact

if TYPE_CHECKING:
    from ripstop.journal.db.servers import Connector

LONGEST_SILENCE = 15.0  # seconds for which a worker waits for PostgreSQL: longer than for a lock
_CONNECTIONS = 12
_POOL_TIMEOUT = 10  # seconds
_WRITES = {None: "", False: " The write was not made.", True: " The write was sent, and may yet take effect."}
_FIXES = {  # by what the cause says
    r'(database|role) ".*" does not exist': "Create it, or check",
    "no schema has been selected": "Create the schema that is named in",
    "authentication|no password": "Check the user and password in",
    "is a standby": "Name the primary or, only to read, add target_session_attrs=any to",
    "certificate": "Give the file of the server's authority as sslrootcert, or check the host, in",
    "lock timeout|deadlock|is locked": "End the transaction that holds the lock, in the database of",
    "synchronous standby": "Bring back the standby of the server in",
    "too many|connection slots": "Allow more connections, or lower connection_limit in",
    "statement timeout|ran for over|came free": "Look for slow statements in the database of",
    "cannot be read": "Check the percent-encoding of",
    "": "Start it, or check",
}


class Database:
    """A pool of driver connections in autocommit mode. `clock` is SQLite's; PostgreSQL has its own.

    All SQL that it runs, a migration's too, goes to the tables of the app with this `number`.
    """

    def __init__(
        self, url: str, clock: Callable[[], float] = time.time, number: int = FIRST_APP, refuses_writes: bool = False
    ) -> None:
        self.url, self.number = url, number
        self.identity = f"{number} {url}"
        self.is_sqlite = url.startswith("sqlite:")
        self.begin = "BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN"
        self._reset_lock()
        self._connector: Connector | None = None
        address = None if self.is_sqlite else Address.of(url)
        if address:
            from ripstop.journal.db import servers

            self._connector = servers.Connector(address, refuses_writes)
        self.connect = _Counted(self._connector or partial(_connect_sqlite, url, clock))
        engine = sqlalchemy.create_engine(
            "sqlite://" if self.is_sqlite else "postgresql+psycopg://",
            pool=self._pool(address.connection_limit, address.pool_timeout) if address else self._pool(),
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            **({} if self.is_sqlite else {"use_native_hstore": False}),
        )
        self.use(engine)
        _DATABASES.add(self)

    def apart(self) -> "Database":
        """The same database through a pool of its own, for work that must never wait for a free connection."""
        other, engine = copy.copy(self), self.engine
        # A new engine would first question the server, while all its other connections wait.
        other.use(sqlalchemy.Engine(self._pool(), engine.dialect, engine.url, hide_parameters=True))
        _DATABASES.add(other)
        return other

    def _pool(self, size: int | None = None, timeout: int | None = None) -> QueuePool:
        pool = QueuePool(
            partial(self.connect),
            pool_size=size or _CONNECTIONS,
            max_overflow=0,
            timeout=timeout or (30 if self.is_sqlite else _POOL_TIMEOUT),
            use_lifo=True,
            reset_on_return=None,
        )
        if self._connector:
            sqlalchemy.event.listen(pool, "checkout", partial(_check_out, self._connector))
        return pool

    def use(self, engine: sqlalchemy.Engine) -> None:
        self.engine = engine
        weakref.finalize(self, engine.dispose)
        if self.number != FIRST_APP:
            engine.update_execution_options(version_table=self.own(ripstop_migrations.VERSION_TABLE))
            sqlalchemy.event.listen(engine, "before_cursor_execute", partial(_redirect, self.number), retval=True)

    def _reset_lock(self) -> None:
        # SQLite has one writer. Queueing on a lock is faster and fairer than its own sleep-and-retry.
        self.write_lock: AbstractContextManager[Any] = threading.Lock() if self.is_sqlite else nullcontext()
        self.doubts = Doubts()

    @contextmanager
    def connection(self) -> Iterator[Any]:
        """A driver connection. Whatever goes wrong, it returns to the pool outside any transaction, or not at all."""
        pooled = self.engine.raw_connection()
        driver: Any = pooled.driver_connection
        try:
            yield driver
        except BaseException:
            try:
                driver.rollback()
            except Exception:
                pooled.invalidate()
            raise
        finally:
            pooled.close()

    def is_fit(self, connection: Any) -> bool:
        """For one that is kept outside the pool: whether it is open, and leads to the server that takes writes."""
        return self._connector is None or self._connector.is_fit(connection)

    def epoch(self, connection: Any) -> object:
        """It changes whenever `connection` may lead to another copy of the database than the one before it did."""
        return self.connect.made, None if self.is_sqlite else connection.server

    def fail_fast(self, may_have_written: bool | None = None) -> None:
        """Raises if the server was found silent a moment ago, so that a client does not go on trying."""
        try:
            if self._connector:
                self._connector.fail_fast()
        except Exception as error:
            raise self.unavailable(error, may_have_written) from None

    def check_standby(self, connection: Any) -> None:
        """Before a write. Raises while a commit that this process gave up on still waits for a standby."""
        if self._connector:
            self._connector.check_standby(connection)

    def limit_silence(self, connection: Any, seconds: float) -> None:
        """Until it returns to the pool, the connection counts as lost if the database says nothing for that long."""
        if not self.is_sqlite:
            connection.longest_silence = seconds

    @contextmanager
    def however_long(self, connection: Any) -> Iterator[None]:
        """Meanwhile a statement may take any time, so long as the server is at work on it."""
        if self.is_sqlite:
            yield
            return
        connection.is_long_work = True
        try:
            yield
        finally:
            connection.is_long_work = False

    def translate(self, sql: str) -> str:
        return translate(sql, self.is_sqlite, self.number)

    def own(self, name: str) -> str:
        """This app's name for a table or an index, where that is a parameter or does not pass through `translate`."""
        return in_app(name, self.number)

    def unavailable(self, error: BaseException, may_have_written: bool | None = None) -> DatabaseUnavailable:
        """`may_have_written` is None for a read."""
        if isinstance(error, sqlalchemy.exc.TimeoutError):
            error = ConnectionError("none of this process's connections came free in time")
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        fix = next(fix for pattern, fix in _FIXES.items() if re.search(pattern, cause))
        cause = without_misread_parts(cause, self.url).rstrip(".")
        message = redact(f"Cannot use the database {shown(self.url)}: {cause}. {fix} RIPSTOP_DATABASE_URL.")
        return DatabaseUnavailable(message + _WRITES[may_have_written], may_have_written)


def is_transient(error: BaseException) -> bool:
    """Whether trying again may help: a lost connection, a restart, a failover, a lock or a full disk."""
    error = getattr(error, "orig", error)
    if isinstance(error, sqlite3.Error):
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    if kinds := {kind.__name__ for kind in type(error).__mro__ if kind.__module__.startswith("psycopg")}:
        if (state := sqlstate(error)) is None:
            return bool(kinds & {"OperationalError", "InterfaceError"})
        return bool(state.startswith(("08", "25P03", "25006", "40", "53", "55P03", "57")))
    return isinstance(error, sqlalchemy.exc.TimeoutError | ConnectionError)


def was_rolled_back(error: BaseException) -> bool:
    """Whether the database said that the statement failed. A lost connection or a pooler's error says nothing."""
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
    severity = getattr(getattr(error, "diag", None), "severity_nonlocalized", None)
    return severity == "ERROR" and not (sqlstate(error) or "08").startswith(("08", "40003"))


def sqlstate(error: BaseException) -> str | None:
    return getattr(getattr(error, "orig", error), "sqlstate", None)


def _redirect(number: int, connection: Any, cursor: Any, sql: str, parameters: Any, *_: Any) -> tuple[str, Any]:
    return in_app(sql, number), parameters


def _check_out(connector: "Connector", connection: Any, *_: Any) -> None:
    if not connector.is_fit(connection):
        raise sqlalchemy.exc.DisconnectionError  # the pool replaces it
    connection.longest_silence = None


class _Counted:
    """Opens connections and counts them. One that a pooler moves to another server is closed, and so counts too."""

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect, self._numbers, self.made = connect, itertools.count(1), 0

    def __call__(self) -> Any:
        connection = self._connect()
        self.made = next(self._numbers)
        return connection


def _connect_sqlite(url: str, clock: Callable[[], float]) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < (3, 35):  # RETURNING and MATERIALIZED
        raise DatabaseUnavailable(
            f"The journal needs SQLite 3.35 or newer, and this Python has {sqlite3.sqlite_version}. "
            "Use a Python with a newer one, or set RIPSTOP_DATABASE_URL to a PostgreSQL database."
        )
    sqlite_files.prepare(path := Path(url.removeprefix("sqlite:///")))
    connection = sqlite3.connect(path, timeout=10, isolation_level=None, check_same_thread=False, cached_statements=512)
    connection.create_function("ripstop_now", 0, clock)
    # The switch to WAL ignores the busy timeout.
    patiently = Retrying(
        retry=retry_if_exception(is_transient), wait=wait_random(0, 0.02), stop=stop_after_delay(10), reraise=True
    )
    patiently(connection.execute, "PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")  # a claim must be on disk before its effect
    return connection


_DATABASES: "weakref.WeakSet[Database]" = weakref.WeakSet()


def _forget_parent_connections() -> None:
    for database in list(_DATABASES):
        database.engine.dispose(close=False)
        database._reset_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent_connections)
