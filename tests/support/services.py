"""Throwaway PostgreSQL, PgBouncer and Redis, each on a free loopback port with its files in a temporary folder."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import psycopg
import redis
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.waiting import wait_until


class MissingProgram(Exception):
    """A server's program is not installed. The message says what to install."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server(ABC):
    """`with` starts the server and removes it afterwards. Its port and files outlast `stop` and `restart`."""

    stop_signal = signal.SIGTERM

    def __init__(self, port: int | None = None) -> None:
        self.port = port or free_port()
        self.folder = Path(tempfile.mkdtemp(prefix=f"ripstop-{type(self).__name__.lower()}-"))
        self.process: subprocess.Popen[bytes] | None = None
        self._account: dict[str, Any] = {}

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> Self:
        """Start the server unless it is running, and wait until it answers."""
        if self.process is None or self.process.poll() is not None:
            log = self.folder / "server.log"
            with log.open("ab") as output:
                process = self.process = subprocess.Popen(
                    self._command(), stdout=output, stderr=output, cwd=self.folder, **self._account
                )
            wait_until(lambda: process.poll() is not None or self._answers(), timeout=60)
            if process.poll() is not None:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()}")
        return self

    def stop(self) -> None:
        if self.process is not None:
            self.process.send_signal(signal.SIGCONT)  # a test may have frozen it
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)
            self.process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        """Stop the server and remove its files."""
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _give_up_root(self) -> None:
        """For a program that refuses to run as root."""
        if os.geteuid() == 0:
            users = {user.pw_name: user for user in pwd.getpwall()}
            user = users.get("postgres") or users["nobody"]
            os.chown(self.folder, user.pw_uid, user.pw_gid)
            self._account = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

    @abstractmethod
    def _command(self) -> list[str]: ...

    @abstractmethod
    def _answers(self) -> bool: ...


class Postgres(Server):
    """With `durable=False` nothing is synced to disk: faster, and as good unless the machine itself crashes."""

    stop_signal = signal.SIGINT  # does not wait for clients to leave

    def __init__(self, durable: bool = False, port: int | None = None) -> None:
        self._programs = _postgres_programs()
        super().__init__(port)
        self.durable = durable
        self.url = self._url("postgres")
        self._numbers = itertools.count(1)
        self._give_up_root()

    def start(self) -> Self:
        if not (self.folder / "data").exists():
            options = ["--pgdata=data", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"]
            command = [self._programs / "initdb", *options, "--no-sync"]
            subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self._account)
        return super().start()

    def standby(self, port: int | None = None) -> "Postgres":
        """A copy that follows this server once it is started."""
        other = Postgres(self.durable, port)
        options = ["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        command = [self._programs / "pg_basebackup", f"--dbname={self.url}?application_name=s{other.port}", *options]
        try:
            subprocess.run(command, cwd=other.folder, check=True, **self._account)
        except BaseException:
            other.close()
            raise
        return other

    def wait_for(self, standby: "Postgres") -> None:
        """From now on no commit returns until `standby` has stored it, and all before it."""
        self.set("synchronous_standby_names", f"s{standby.port}")
        with psycopg.connect(self.url, autocommit=True) as connection:
            is_awaited = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
            wait_until(lambda: connection.execute(is_awaited).fetchall())
            connection.execute("CREATE TABLE caught_up (); DROP TABLE caught_up")

    def promote(self) -> None:
        self.set("synchronous_standby_names", "")  # a copy has those of its original
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute("SELECT pg_promote()")

    def set(self, name: str, value: str) -> None:
        """Change a setting for every session, old or new."""
        with psycopg.connect(self.url, autocommit=True, options="-c default_transaction_read_only=off") as connection:
            connection.execute(f"ALTER SYSTEM SET {name} = '{value}'")
            loaded_at = connection.execute("SELECT pg_conf_load_time(), pg_reload_conf()").fetchall()[0][0]
            wait_until(lambda: connection.execute("SELECT pg_conf_load_time() > %s", [loaded_at]).fetchall()[0][0])

    def crash(self) -> None:
        """Every process ends at once, with no checkpoint and no word to a standby."""
        assert self.process is not None
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(60)

    def new_database(self, like: str = "template1") -> str:
        """The URL of a new database: empty, or a copy of the one named or at the URL `like`."""
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2]}")
        return self._url(name)

    @contextmanager
    def scratch_database(self, like: str = "template1") -> Iterator[str]:
        """A new database, dropped before its files reach the disk. A test may leave the server stopped."""
        url = self.start().new_database(like)
        yield url
        self.start().drop_database(url)

    def drop_database(self, url: str) -> None:
        """Ends the connections that are still open to it."""
        name = url.rpartition("/")[2]
        with psycopg.connect(self.url, autocommit=True) as connection:
            # PostgreSQL 12 has no DROP DATABASE WITH (FORCE).
            connection.execute("UPDATE pg_database SET datallowconn = false WHERE datname = %s", [name])
            connection.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
            connection.execute(f"DROP DATABASE IF EXISTS {name}")

    def _url(self, database: str) -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def _command(self) -> list[str]:
        settings = [
            f"port={self.port}",
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "max_connections=300",
        ]
        if not self.durable:
            settings += ["fsync=off", "full_page_writes=off"]
        return [str(self._programs / "postgres"), "-D", "data", *(f"--{setting}" for setting in settings)]

    def _answers(self) -> bool:
        return _takes_connections(self.url)


class PgBouncer(Server):
    """Pools the connections to one database."""

    stop_signal = signal.SIGKILL  # it stores nothing, and which signal waits for clients differs by version

    def __init__(self, database_url: str, mode: str, *settings: str) -> None:
        if not (program := shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")):
            raise MissingProgram("PgBouncer is not installed: apt install pgbouncer, or brew install pgbouncer.")
        super().__init__()
        self._program = program
        self._give_up_root()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/pooled"
        self._settings = [f"pool_mode = {mode}", "listen_addr = 127.0.0.1", f"listen_port = {self.port}", *settings]
        self._settings += ["unix_socket_dir =", "auth_type = any", "admin_users = postgres", "max_client_conn = 300"]
        self._settings += ["server_login_retry = 0"]  # or it would stay away for 15 s after each restart of PostgreSQL
        self.lead_to(database_url)

    def lead_to(self, database_url: str) -> None:
        """Its clients stay connected."""
        target = make_conninfo(**conninfo_to_dict(database_url))
        lines = ["[databases]", f"pooled = {target}", "[pgbouncer]", *self._settings]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines))
        if self.process is not None:
            with psycopg.connect(self.url, dbname="pgbouncer", autocommit=True) as console:
                console.execute("RELOAD")

    def _command(self) -> list[str]:
        return [self._program, "pgbouncer.ini"]

    def _answers(self) -> bool:
        return _takes_connections(self.url)


class Redis(Server):
    """Saves nothing, so a restart loses every message."""

    def __init__(self) -> None:
        if not (program := shutil.which("redis-server")):
            raise MissingProgram("Redis is not installed: apt install redis-server, or brew install redis.")
        super().__init__()
        self._program = program
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def client(self) -> redis.Redis:
        return redis.Redis.from_url(self.url, socket_timeout=5, retry=Retry(NoBackoff(), 0))

    def flush(self) -> None:
        with self.client() as client:
            client.flushall()

    def _command(self) -> list[str]:
        return [self._program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--appendonly", "no"]

    def _answers(self) -> bool:
        try:
            with self.client() as client:
                return bool(client.ping())
        except redis.RedisError:
            return False


def _takes_connections(url: str) -> bool:
    try:
        psycopg.connect(url, connect_timeout=2).close()
    except psycopg.OperationalError:
        return False
    return True


def _postgres_programs() -> Path:
    """The folder that holds both initdb and postgres. Debian keeps it off the PATH."""
    folders = [Path(found).resolve().parent for name in ("initdb", "postgres") if (found := shutil.which(name))]
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    if pg_config := shutil.which("pg_config"):
        folders.append(Path(subprocess.run([pg_config, "--bindir"], capture_output=True, text=True).stdout.strip()))
    for folder in folders:
        if (folder / "initdb").exists() and (folder / "postgres").exists():
            return folder
    raise MissingProgram("PostgreSQL is not installed: apt install postgresql, or brew install postgresql.")
