"""Opens a database, and sees to it that its schema is this release's."""

import logging
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy

import ripstop_migrations
from ripstop.base import default_journal
from ripstop.base.app_names import DEFAULT_APP
from ripstop.base.database_urls import shown
from ripstop.errors import RipstopError, SchemaMismatch
from ripstop.journal.db.database import Database
from ripstop.journal.db.dialect import FIRST_APP

log = logging.getLogger("ripstop.journal")

_MIGRATION_LOCK = 0x72697073746F70  # "ripstop", as a PostgreSQL advisory lock
# No revision makes this table. Each app has its own revision, and this one says which apps there are.
_APPS = """CREATE TABLE ripstop_apps (
    number INTEGER PRIMARY KEY, name TEXT UNIQUE, source TEXT, was_unnamed BOOLEAN NOT NULL DEFAULT FALSE)"""
_opening = threading.RLock()
_pools: "weakref.WeakValueDictionary[tuple[str, int], Database]" = weakref.WeakValueDictionary()
_checked: "weakref.WeakSet[Database]" = weakref.WeakSet()
_latest: set[Database] = set()  # of one URL, so that a Client made for each request finds its pool still there


def pool(url: str, number: int = FIRST_APP) -> Database:
    """This process's one pool for an app's tables, whatever their schema."""
    with _opening:
        if (database := _pools.get((url, number))) is None:
            database = _pools[url, number] = Database(url, number=number)
        _latest.difference_update([other for other in _latest if other.url != url])
        _latest.add(database)
        return database


def open_database(url: str, number: int = FIRST_APP) -> Database:
    """`pool`, ready for use. An empty database gets its schema, and SQLite upgrades itself."""
    with _opening:
        if (database := pool(url, number)) not in _checked:
            migrate(database, upgrade=database.is_sqlite)
            _checked.add(database)
        return database


def migrate(database: Database, *, upgrade: bool) -> tuple[int, int]:
    """Create the schema if there is none, or `upgrade` an older one. Gives the revisions before and after."""
    head = ripstop_migrations.HEAD
    with connected(database) as connection:
        _check_encoding(connection, database)
        found = revision(connection)
        if found > head:
            raise SchemaMismatch(
                f"The database has schema {found}, and this ripstop knows only up to {head}. Upgrade ripstop."
            )
        if 0 < found < head and not upgrade:
            raise SchemaMismatch(f"The database has schema {found}, and needs {head}. Run: ripstop db upgrade")
        if found < head:
            _upgrade(connection, database)
        return found, head


@contextmanager
def connected(database: Database) -> Iterator[sqlalchemy.Connection]:
    try:
        with database.engine.connect() as connection:
            yield connection
    except RipstopError:
        raise
    except (sqlalchemy.exc.DBAPIError, sqlalchemy.exc.TimeoutError, OSError) as error:
        raise database.unavailable(error) from None


@contextmanager
def changing_apps(database: Database) -> Iterator[sqlalchemy.Connection]:
    """A transaction that has the list of apps to itself. A journal without that list has one app, with no name."""
    with connected(database) as connection, _alone(connection, database):
        if not has_table(connection, "ripstop_apps"):
            connection.exec_driver_sql(_APPS)
            connection.exec_driver_sql(f"INSERT INTO ripstop_apps VALUES ({FIRST_APP}, '{DEFAULT_APP}', NULL, TRUE)")
        yield connection


def has_table(connection: sqlalchemy.Connection, name: str) -> bool:
    if connection.dialect.name == "sqlite":
        sql = "SELECT 1 FROM sqlite_master WHERE name = :name"
    else:  # unlike to_regclass, this sees a table that was made while the transaction waited for its lock
        sql = """
            SELECT 1 FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
            WHERE relname = :name AND nspname = ANY(current_schemas(false))"""
    return bool(connection.execute(sqlalchemy.text(sql), {"name": name}).all())


def _check_encoding(connection: sqlalchemy.Connection, database: Database) -> None:
    if database.is_sqlite:
        return
    if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) not in ("UTF8", "SQL_ASCII"):
        raise SchemaMismatch(
            f"{shown(database.url)} is encoded in {encoding}, which cannot hold all text. Create it with UTF8."
        )


def revision(connection: sqlalchemy.Connection) -> int:
    if not has_table(connection, table := ripstop_migrations.version_table(connection)):
        return 0
    return int(connection.exec_driver_sql(f"SELECT version_num FROM {table}").scalar() or 0)


def _upgrade(connection: sqlalchemy.Connection, database: Database) -> None:
    with _alone(connection, database):
        is_new = database.number == FIRST_APP and not revision(connection)
        ripstop_migrations.upgrade(connection)
        if is_new and not has_table(connection, "ripstop_apps"):
            connection.exec_driver_sql(_APPS)
    if is_new and default_journal.is_default(database.url):
        log.warning("Created a new journal at %s", database.url.removeprefix("sqlite:///"))


@contextmanager
def _alone(connection: sqlalchemy.Connection, database: Database) -> Iterator[None]:
    """One transaction under a lock, since processes that start together all try the same migration."""
    connection.exec_driver_sql(database.begin)
    try:
        with database.however_long(connection.connection.driver_connection):
            if not database.is_sqlite:
                for limit in ("lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout"):
                    connection.exec_driver_sql(f"SET LOCAL {limit} = 0")
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            yield
            connection.exec_driver_sql("COMMIT")
    except BaseException:
        connection.invalidate()
        raise
