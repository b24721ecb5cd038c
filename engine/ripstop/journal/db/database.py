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
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy.pool import QueuePool
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random

import ripstop_migrations
from ripstop.errors import DatabaseUnavailable, UsageError
from ripstop.journal.db import sqlite_files
from ripstop.journal.db.dialect import FIRST_APP, in_app, translate
from ripstop.journal.db.poolers import shares_sessions
from ripstop.redaction import MASK, redact

LONGEST_SILENCE = 15.0  # seconds for which a worker waits for PostgreSQL: longer than for a lock
_CONNECTIONS = 12
_POSTGRES_SESSION = (
    # A frozen worker must not keep a run locked.
    "SET idle_in_transaction_session_timeout = '5s'; SET lock_timeout = '10s';"
    # What is read after taking a lock must be the newest, and times must come back to the last digit.
    "SET default_transaction_isolation = 'read committed'; SET extra_float_digits = 3;"
    # Every query here has an index. A plan prepared while a table was small would keep scanning it as it grew.
    "SET enable_seqscan = off; SET jit = off;"
    # A claim must be on disk before its effect, whatever the database's default.
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)
_POSTGRES_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30000}


class Database:
    """A pool of driver connections in autocommit mode. `clock` is SQLite's; PostgreSQL has its own.

    All SQL that it runs, a migration's too, goes to the tables of the app with this `number`.
    """

    def __init__(self, url: str, clock: Callable[[], float] = time.time, number: int = FIRST_APP) -> None:
        self.url, self.number = url, number
        self.identity = f"{number} {url}"
        self.is_sqlite = url.startswith("sqlite:")
        self.begin = "BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN"
        self._reset_lock()
        self.connect = _Counted(partial(_connect_sqlite, url, clock) if self.is_sqlite else _PostgresConnector(url))
        engine = sqlalchemy.create_engine(
            "sqlite://" if self.is_sqlite else "postgresql+psycopg://",
            creator=partial(self.connect),
            poolclass=QueuePool,
            pool_size=_CONNECTIONS,
            max_overflow=0,
            pool_use_lifo=True,
            pool_reset_on_return=None,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
        )
        self.use(engine)
        _DATABASES.add(self)

    def apart(self) -> "Database":
        """The same database through a pool of its own, for work that must never wait for a free connection."""
        other, engine = copy.copy(self), self.engine
        # A new engine would first question the server, with no deadline, while all its other connections wait.
        other.use(sqlalchemy.Engine(engine.pool.recreate(), engine.dialect, engine.url, hide_parameters=True))
        _DATABASES.add(other)
        return other

    def use(self, engine: sqlalchemy.Engine) -> None:
        self.engine = engine
        weakref.finalize(self, engine.dispose)
        if self.number != FIRST_APP:
            engine.update_execution_options(version_table=self.own(ripstop_migrations.VERSION_TABLE))
            sqlalchemy.event.listen(engine, "before_cursor_execute", partial(_redirect, self.number), retval=True)

    def _reset_lock(self) -> None:
        # SQLite has one writer. Queueing on a lock is faster and fairer than its own sleep-and-retry.
        self.write_lock: AbstractContextManager[Any] = threading.Lock() if self.is_sqlite else nullcontext()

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
            self.limit_silence(driver, None)
            pooled.close()

    def limit_silence(self, connection: Any, seconds: float | None) -> None:
        """Until it returns to the pool, the connection counts as lost if the database says nothing for that long."""
        if not self.is_sqlite:
            connection.longest_silence = seconds

    @contextmanager
    def however_long(self, connection: Any) -> Iterator[None]:
        """Lifts `limit_silence` meanwhile."""
        before = None if self.is_sqlite else connection.longest_silence
        self.limit_silence(connection, None)
        try:
            yield
        finally:
            self.limit_silence(connection, before)

    def translate(self, sql: str) -> str:
        return translate(sql, self.is_sqlite, self.number)

    def own(self, name: str) -> str:
        """This app's name for a table or an index, where that is a parameter or does not pass through `translate`."""
        return in_app(name, self.number)

    def unavailable(self, error: BaseException) -> DatabaseUnavailable:
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        if password := re.search(r"://[^:/]*:(.+)@", self.url):  # libpq quotes a password that it cannot parse
            cause = cause.replace(f'"{password[1]}"', MASK)
        if re.search(r'(database|role) ".*" does not exist', cause):
            fix = "Create it, or check"
        else:
            fix = (
                "Check the user and password in"
                if re.search("authentication|no password", cause)
                else "Start it, or check"
            )
        return DatabaseUnavailable(
            redact(f"Cannot use the database {self.url}: {cause.rstrip('.')}. {fix} RIPSTOP_DATABASE_URL.")
        )


def is_transient(error: BaseException) -> bool:
    """Whether trying again may help: a lost connection, a restart, a failover, a lock or a full disk."""
    error = getattr(error, "orig", error)
    if isinstance(error, sqlite3.Error):
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    if type(error).__module__.startswith("psycopg"):
        if (state := sqlstate(error)) is None:
            return type(error).__name__ in ("OperationalError", "InterfaceError", "ConnectionTimeout")
        return bool(state.startswith(("08", "25P03", "25006", "40", "53", "55P03", "57")))
    return isinstance(error, sqlalchemy.exc.TimeoutError | ConnectionError)


def sqlstate(error: BaseException) -> str | None:
    return getattr(getattr(error, "orig", error), "sqlstate", None)


def _redirect(number: int, connection: Any, cursor: Any, sql: str, parameters: Any, *_: Any) -> tuple[str, Any]:
    return in_app(sql, number), parameters


class _Counted:
    """Opens connections and counts them. Only a new connection can lead to another copy of the database."""

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect, self._numbers, self.made = connect, itertools.count(1), 0

    def __call__(self) -> Any:
        connection = self._connect()
        self.made = next(self._numbers)
        return connection


class _PostgresConnector:
    def __init__(self, url: str) -> None:
        self._url = url
        self._has_own_sessions = False  # asked once, since asking a pooler takes a second connection

    def __call__(self) -> Any:
        with ExitStack() as unless_ready:
            connection = unless_ready.enter_context(closing(self._open()))
            if not self._has_own_sessions and shares_sessions(connection, self._open):
                raise UsageError(
                    f"Cannot use the database {redact(self._url)}: its pooler shares one session among connections. "
                    "Set RIPSTOP_DATABASE_URL to the database's direct address, or to a pool in session mode."
                )
            self._has_own_sessions = True
            connection.execute(_POSTGRES_SESSION)
            connection.longest_silence = None
            unless_ready.pop_all()
            return connection

    def _open(self) -> Any:
        import psycopg

        from ripstop.journal.db.timeouts import Connection

        given = psycopg.conninfo.conninfo_to_dict(self._url)
        options: dict[str, Any] = {"application_name": "ripstop", **_POSTGRES_DEFAULTS, **given}
        options["client_encoding"] = "utf8"
        connection = Connection.connect(autocommit=True, prepare_threshold=2, **options)
        connection.longest_silence = LONGEST_SILENCE  # until it is set up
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
