"""Opens a journal so that the database itself refuses every write."""

import sqlite3
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy

import ripstop_migrations
from ripstop.errors import SchemaMismatch
from ripstop.journal.db import apps, schema
from ripstop.journal.db.database import Database
from ripstop.journal.db.dialect import FIRST_APP
from ripstop.journal.db.transactions import Journal
from ripstop.settings import Settings


def open_read_only(settings: Settings) -> Journal | None:
    """None if the database has no journal. Nothing is created or upgraded."""
    url = settings.database_url
    if url.startswith("sqlite:") and not Path(url.removeprefix("sqlite:///")).exists():
        return None
    if (number := apps.number_of(_open(url, FIRST_APP), settings)) is None:
        return None
    with schema.connected(database := _open(url, number)) as connection:
        found = schema.revision(connection)
    if found not in (0, head := ripstop_migrations.HEAD):
        fix = "Upgrade ripstop." if found > head else "Run: ripstop db upgrade"
        raise SchemaMismatch(f"The database has schema {found}, and this ripstop reads schema {head}. {fix}")
    return Journal(database, settings, tell=lambda news: None) if found else None


def _open(url: str, number: int) -> Database:
    database = Database(url, number=number)
    if database.is_sqlite:
        uri = f"{Path(url.removeprefix('sqlite:///')).as_uri()}?mode=ro"
        connect = partial(sqlite3.connect, uri, uri=True, timeout=10, isolation_level=None, check_same_thread=False)
        database.use(sqlalchemy.create_engine("sqlite://", creator=connect, poolclass=sqlalchemy.StaticPool))
    else:
        sqlalchemy.event.listen(database.engine, "connect", _refuse_writes)
    return database


def _refuse_writes(connection: Any, _: object) -> None:
    connection.execute("SET default_transaction_read_only = on")
