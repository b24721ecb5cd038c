"""Opens a journal so that the database itself refuses every write."""

import sqlite3
from pathlib import Path
from typing import Any

import sqlalchemy

import ripstop_migrations
from ripstop.errors import SchemaMismatch
from ripstop.journal import schema
from ripstop.journal.database import Database
from ripstop.journal.transactions import Journal
from ripstop.settings import Settings


def open_read_only(settings: Settings) -> Journal | None:
    """None if the database has no journal. Nothing is created or upgraded."""
    database = Database(settings.database_url)
    if database.is_sqlite:
        if not (path := Path(database.url.removeprefix("sqlite:///"))).exists():
            return None
        database.engine = sqlalchemy.create_engine(
            "sqlite://",
            creator=lambda: sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=10, isolation_level=None),
            poolclass=sqlalchemy.StaticPool,
        )
    else:
        sqlalchemy.event.listen(database.engine, "connect", _refuse_writes)
    try:
        with database.engine.connect() as connection:
            found = schema.revision(connection)
    except sqlalchemy.exc.DBAPIError as error:
        raise database.unavailable(error) from None
    if found not in (0, head := ripstop_migrations.HEAD):
        fix = "Upgrade ripstop." if found > head else "Run: ripstop db upgrade"
        raise SchemaMismatch(f"The database has schema {found}, and this ripstop reads schema {head}. {fix}")
    return Journal(database, settings, tell=lambda news: None) if found else None


def _refuse_writes(connection: Any, _: object) -> None:
    connection.execute("SET default_transaction_read_only = on")
