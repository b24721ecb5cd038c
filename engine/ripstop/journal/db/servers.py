"""Opens connections to the PostgreSQL server that takes writes, and notices when that is another."""

import math
import os
import re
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
    SELECT state IN ('active', 'disabled') AND coalesce(wait_event, '') <> ALL(%(stalls)s) FROM pg_stat_activity
    WHERE {_SERVER} = %(server)s AND (pid = %(backend)s OR %(mark)s <> '' AND starts_with(query, %(mark)s))"""
# By time, since behind a pooler a statement's backend is not known. Commits are released in order, whoever made them.
_STILL_WAITS = """
    SELECT TRUE FROM pg_stat_activity
    WHERE wait_event = 'SyncRep' AND query_start < statement_timestamp() - make_interval(secs => %(ago)s) LIMIT 1"""
# libpq puts two spaces after the severity of a server's own message. PgBouncer's "server login" says that it has none.
_REFUSAL = re.compile(r"\w:  (?!server login|pgbouncer cannot connect)")


class Connector:
    """Only connections to `server` are fit for use. With `refuses_writes`, any server will do."""

    def __init__(self, address: Address, refuses_writes: bool) -> None:
        self._address, self._refuses_writes = address, refuses_writes
        self.server: str | None = None
        self._last_host: object = None
        self._looked_at = time.monotonic()
        self._reached_at = self._unreached_at = -math.inf
        self._abandoned_at = self._released_at = -math.inf  # when it last gave up, and up to when nothing waits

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

    def note_abandoned(self) -> None:
        self._abandoned_at = time.monotonic()

    def check_standby(self, connection: Connection) -> None:
        """A backend that waits for a standby outlives its connection, so each further write would leave one more."""
        if (abandoned_at := self._abandoned_at) > self._released_at:
            if _activity(connection, _STILL_WAITS, {"ago": time.monotonic() - abandoned_at}):
                raise psycopg.OperationalError("an earlier commit still waits for a synchronous standby")
            self._released_at = abandoned_at

    def is_at_work(self, connection: Connection) -> bool | None:
        # A commit that waits for a standby may wait for ever, though after long work the standby has much to store.
        stalls = ["ClientRead", "ClientWrite", *([] if connection.is_long_work else ["SyncRep"])]
        asked = {"server": connection.server, "backend": connection.backend, "mark": connection.mark, "stalls": stalls}
        asked_at, other = time.monotonic(), None
        try:
            with closing(_open(connection.route, ASK_AFTER)) as other:
                found = _activity(other, _AT_WORK, asked)
                return any(found) or (None if None in found else False)
        except psycopg.errors.ConnectionTimeout:
            self._note_silence(asked_at)
            self.retire(connection.server)
            raise Unreachable from None
        except psycopg.OperationalError as error:
            if other is None and _REFUSAL.search(str(error)):  # as when it is full
                return None
            if time.monotonic() - asked_at >= ASK_AFTER and not connection.is_long_work:  # silent behind its pooler
                self._note_silence(asked_at)
                self.retire(connection.server)
            raise

    def _look(self) -> None:
        with suppress(psycopg.Error):
            self().close()

    def _find(self) -> Connection:
        """A connection to the first host of the kind that the URL asks for, beginning with the last that was."""
        options, began_at = _options(self._address), time.monotonic()
        wanted = options.get("target_session_attrs") or os.environ.get("PGTARGETSESSIONATTRS") or "primary"
        needs_writer = wanted in ("primary", "read-write")
        wants_reader = wanted in ("standby", "prefer-standby", "read-only")
        if needs_writer or wanted == "prefer-standby":
            options["target_session_attrs"] = "any"  # libpq would believe what a pooler remembers of an earlier server
        errors: list[psycopg.Error] = []
        others: list[dict[str, Any]] = []
        for route in sorted(conninfo_attempts(options), key=lambda route: _host(route) != self._last_host):
            try:
                connection = self._identify(route)
            except psycopg.OperationalError as error:
                errors.append(error)
                continue
            is_reader = connection.server.endswith(_READ_ONLY)
            if is_reader == wants_reader or (is_reader and self._refuses_writes):
                return connection
            connection.close()
            if is_reader:
                self.retire(connection.server.removesuffix(_READ_ONLY))
            others.append(route)
        if others and not needs_writer:
            return self._identify(others[0])
        if any(isinstance(error, Unreachable | psycopg.errors.ConnectionTimeout) for error in errors):
            self._note_silence(began_at)
        causes = ["it is a standby, or read-only"] * bool(others) + [str(it).partition("\n")[0] for it in errors]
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


def _activity(connection: Connection, sql: str, values: dict[str, Any]) -> list[bool | None]:
    """Reads pg_stat_activity as the login, since a role that it has taken on may not see its sessions.

    Statements that are sent as one text are one transaction, behind a pooler too.
    """
    cursor = psycopg.ClientCursor(connection).execute(f"SET LOCAL ROLE NONE; {sql}", values)
    cursor.nextset()
    return [value for (value,) in cursor]


def _setting(connection: Connection, settings: dict[str, str], is_local: bool) -> str:
    values = {name: Literal(value).as_string(connection) for name, value in settings.items()}
    values["synchronous_commit"] = _DURABLE
    return ", ".join(f"set_config('{name}', {value}, {is_local})" for name, value in values.items())


def _options(address: Address) -> dict[str, Any]:
    try:
        options: dict[str, Any] = {"application_name": "ripstop", **_DEFAULTS, **conninfo_to_dict(address.libpq_url)}
    except (psycopg.ProgrammingError, UnicodeError):  # libpq quotes what it cannot parse, which may be the password
        raise psycopg.ProgrammingError("its URL cannot be read") from None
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
