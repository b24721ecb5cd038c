"""Opens a database, and sees to it that its schema is this release's."""

import threading
import weakref
from collections import deque

import sqlalchemy

import ripstop_migrations
from ripstop.errors import RipstopError, SchemaMismatch
from ripstop.journal.database import Database
from ripstop.redaction import redact

_MIGRATION_LOCK = 0x72697073746F70  # "ripstop", as a PostgreSQL advisory lock
_opening = threading.Lock()
_open: "weakref.WeakValueDictionary[str, Database]" = weakref.WeakValueDictionary()
_latest: deque[Database] = deque(maxlen=1)  # so that a Client made for each request finds its pool still there


def open_database(url: str) -> Database:
    """This process's one pool for `url`. An empty database gets its schema, and SQLite upgrades itself."""
    with _opening:
        if (database := _open.get(url)) is None:
            database = Database(url)
            migrate(database, upgrade=database.is_sqlite)
            _open[url] = database
        _latest.append(database)
        return database


def migrate(database: Database, *, upgrade: bool) -> tuple[int, int]:
    """Create the schema if there is none, or `upgrade` an older one. Gives the revisions before and after."""
    head = ripstop_migrations.HEAD
    try:
        with database.engine.connect() as connection:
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
    except RipstopError:
        raise
    except (sqlalchemy.exc.DBAPIError, OSError) as error:
        raise database.unavailable(error) from None


def _check_encoding(connection: sqlalchemy.Connection, database: Database) -> None:
    if database.is_sqlite:
        return
    if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) not in ("UTF8", "SQL_ASCII"):
        raise SchemaMismatch(
            redact(f"{database.url} is encoded in {encoding}, which cannot hold all text. Create it with UTF8.")
        )


def revision(connection: sqlalchemy.Connection) -> int:
    if not sqlalchemy.inspect(connection).has_table(ripstop_migrations.VERSION_TABLE):
        return 0
    return int(connection.exec_driver_sql(f"SELECT version_num FROM {ripstop_migrations.VERSION_TABLE}").scalar() or 0)


def _upgrade(connection: sqlalchemy.Connection, database: Database) -> None:
    """In one transaction, under a lock: processes that start together all try it."""
    connection.exec_driver_sql(database.begin)
    try:
        if not database.is_sqlite:
            for limit in ("lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout"):
                connection.exec_driver_sql(f"SET LOCAL {limit} = 0")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        ripstop_migrations.upgrade(connection)
        connection.exec_driver_sql("COMMIT")
    except BaseException:
        connection.invalidate()
        raise
