"""Opens connections to the PostgreSQL server that takes writes, and notices when that is another."""

import math
import os
import ssl
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict
from psycopg.sql import Literal

from ripstop.base.database_urls import Address
from ripstop.journal.db import poolers
from ripstop.journal.db.timeouts import ASK_AFTER, Connection, Unreachable

LOOK_EVERY = 30.0  # seconds. An old primary may keep its connections while its name leads to the new one.
_LONGEST_SET_UP = 10.0
_FAIL_FAST_FOR = 1.0
_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30000}
_SETTINGS = {
    # A frozen worker must not keep a run locked.
    "idle_in_transaction_session_timeout": "5s",
    "lock_timeout": "10s",
    "extra_float_digits": "3",  # times must come back to the last digit
    # Every query here has an index. A plan prepared while a table was small would keep scanning it as it grew.
    "enable_seqscan": "off",
    "jit": "off",
}
# A claim must be on disk before its effect, and on a synchronous standby's too, whatever the database's default.
_DURABLE = "CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END"
_READ_ONLY = ", read-only"
# It differs after a restart, a failover or a promotion, and in another database. A role or a URL may be read-only
# by its own choice, which says nothing of the server.
_SERVER = f"""concat(
    CAST(date_part('epoch', pg_postmaster_start_time()) * 1e6 AS bigint), ' ',
    (SELECT oid FROM pg_database WHERE datname = current_database()),
    CASE WHEN pg_is_in_recovery() THEN '{_READ_ONLY}'
         WHEN current_setting('default_transaction_read_only') = 'on' THEN (
             SELECT '{_READ_ONLY}' FROM pg_settings
             WHERE name = 'default_transaction_read_only' AND source NOT IN ('user', 'database user', 'client')) END)"""
_AT_WORK = f"""
    SELECT 1 FROM pg_stat_activity
    WHERE {_SERVER} = %(server)s AND (pid = %(backend)s OR %(mark)s <> '' AND starts_with(query, %(mark)s))
      AND state IN ('active', 'disabled') AND coalesce(wait_event, '') <> ALL(%(stalls)s)"""


class Connector:
    """Only connections to `server` are fit for use. With `refuses_writes`, any server will do."""

    def __init__(self, address: Address, refuses_writes: bool) -> None:
        self._address, self._refuses_writes = address, refuses_writes
        self.server: str | None = None
        self._last_host: object = None
        self._looked_at = time.monotonic()
        self._reached_at = self._unreached_at = -math.inf

    def __call__(self) -> Connection:
        self.fail_fast()
        self._looked_at = time.monotonic()
        with ExitStack() as unless_ready:
            connection = unless_ready.enter_context(closing(self._find()))
            self._set_up(connection)
            unless_ready.pop_all()
        self.server, self._last_host = connection.server, _host(connection.route)
        self._reached_at, self._unreached_at = time.monotonic(), -math.inf
        return connection

    def is_fit(self, connection: Connection) -> bool:
        if time.monotonic() - self._looked_at > LOOK_EVERY:
            self._looked_at = time.monotonic()
            with suppress(RuntimeError):  # Python is exiting
                threading.Thread(target=self._look, name="ripstop-server-look", daemon=True).start()
        return connection.server == self.server and not connection.closed

    def retire(self, server: str) -> None:
        if self.server == server:
            self.server = None

    def fail_fast(self) -> None:
        """For a moment after the server was found silent. Calls that stood in line would else each wait in turn."""
        if time.monotonic() - self._unreached_at < _FAIL_FAST_FOR:
            raise Unreachable("it gave no answer a moment ago")

    def _note_silence(self, since: float) -> None:
        if self._reached_at < since:
            self._unreached_at = time.monotonic()

    def is_at_work(self, connection: Connection) -> bool:
        # A commit that waits for a standby may wait for ever, though after long work the standby has much to store.
        stalls = ["ClientRead", "ClientWrite", *([] if connection.is_long_work else ["SyncRep"])]
        asked = {"server": connection.server, "backend": connection.backend, "mark": connection.mark, "stalls": stalls}
        asked_at = time.monotonic()
        try:
            with closing(_open(connection.route, ASK_AFTER)) as other:
                return bool(other.execute(_AT_WORK, asked).fetchall())
        except psycopg.errors.ConnectionTimeout:
            self._note_silence(asked_at)
            self.retire(connection.server)
            raise Unreachable from None
        except psycopg.OperationalError:
            if time.monotonic() - asked_at >= ASK_AFTER and not connection.is_long_work:  # silent behind its pooler
                self._note_silence(asked_at)
                self.retire(connection.server)
            raise

    def _look(self) -> None:
        with suppress(psycopg.Error):
            self().close()

    def _find(self) -> Connection:
        """A connection to the first host that takes writes, beginning with the last that did."""
        options, began_at = _options(self._address), time.monotonic()
        wanted = options.get("target_session_attrs") or os.environ.get("PGTARGETSESSIONATTRS") or "primary"
        if needs_writer := wanted in ("primary", "read-write"):
            options["target_session_attrs"] = "any"  # libpq would believe what a pooler remembers of an earlier server
        errors: list[psycopg.Error] = []
        readers: list[dict[str, Any]] = []
        for route in sorted(conninfo_attempts(options), key=lambda route: _host(route) != self._last_host):
            try:
                connection = self._identify(route)
            except psycopg.OperationalError as error:
                errors.append(error)
                continue
            if self._refuses_writes or not connection.server.endswith(_READ_ONLY):
                return connection
            connection.close()
            self.retire(connection.server.removesuffix(_READ_ONLY))
            readers.append(route)
        if readers and not needs_writer:
            return self._identify(readers[0])
        if any(isinstance(error, Unreachable | psycopg.errors.ConnectionTimeout) for error in errors):
            self._note_silence(began_at)
        causes = ["it is a standby, or read-only"] * bool(readers) + [str(it).partition("\n")[0] for it in errors]
        raise psycopg.OperationalError("; ".join(dict.fromkeys(causes)))

    def _identify(self, route: dict[str, Any]) -> Connection:
        connection = _open(route, _LONGEST_SET_UP)
        began_at = time.monotonic()
        try:
            ((connection.backend, connection.server),) = connection.execute(f"SELECT pg_backend_pid(), {_SERVER}")
        except BaseException as error:
            connection.close()
            if isinstance(error, psycopg.OperationalError) and time.monotonic() - began_at >= _LONGEST_SET_UP:
                raise Unreachable(str(error)) from None
            raise
        return connection

    def _set_up(self, connection: Connection) -> None:
        # A pooler makes up the process id that it tells a new connection. Nothing shows for sure which mode it is in.
        mode = self._address.pool_mode or ("session" if connection.backend == connection.info.backend_pid else None)
        settings = {**self._address.settings, **_SETTINGS}
        # What is read after taking a lock must be the newest, hence READ COMMITTED.
        if mode == "session":
            settings["default_transaction_isolation"] = "read committed"
            if self._refuses_writes:
                settings["default_transaction_read_only"] = "on"
            connection.execute(f"SELECT {_setting(connection, settings, is_local=False)}")
            connection.prepare_threshold, connection.was_writable = 2, not connection.is_told_read_only()
        else:
            begin = f"BEGIN ISOLATION LEVEL READ COMMITTED{', READ ONLY' * self._refuses_writes}"
            is_same_server = f"{_SERVER} = {Literal(connection.server).as_string(connection)}"
            poolers.share_sessions(connection, begin, _setting(connection, settings, is_local=True), is_same_server)
        connection.origin, connection.longest_silence = self, None


def _setting(connection: Connection, settings: dict[str, str], is_local: bool) -> str:
    values = {name: Literal(value).as_string(connection) for name, value in settings.items()}
    values["synchronous_commit"] = _DURABLE
    return ", ".join(f"set_config('{name}', {value}, {is_local})" for name, value in values.items())


def _options(address: Address) -> dict[str, Any]:
    options: dict[str, Any] = {"application_name": "ripstop", **_DEFAULTS, **conninfo_to_dict(address.libpq_url)}
    options["client_encoding"] = "utf8"
    if options.get("sslmode") == "verify-full" and "service" not in options:
        own = Path(os.path.expanduser("~/.postgresql/root.crt"))
        roots = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT") or (own if own.exists() else "system")
        if roots == "system":  # the OpenSSL inside psycopg's wheel does not know where this system keeps them
            options["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
    return options


def _host(route: dict[str, Any]) -> object:
    return route.get("host"), route.get("hostaddr"), route.get("port")


def _open(route: dict[str, Any], longest_silence: float) -> Connection:
    connection = Connection.connect(autocommit=True, prepare_threshold=None, **route)
    connection.route, connection.longest_silence = route, longest_silence
    return connection
