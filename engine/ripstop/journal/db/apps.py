"""Opens and manages the apps of a journal. Each has its own tables, under a number that survives a rename."""

import logging
import sqlite3
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import sqlalchemy
from sqlalchemy import text

import ripstop_migrations
from ripstop.base.app_names import DEFAULT_APP, is_still_declared
from ripstop.errors import DatabaseUnavailable, NotFound, SchemaMismatch, UsageError
from ripstop.journal.db import schema
from ripstop.journal.db.database import Database
from ripstop.journal.db.dialect import FIRST_APP, in_app
from ripstop.journal.db.transactions import Journal
from ripstop.settings import Settings

log = logging.getLogger("ripstop.journal")

_WORK = ("ripstop_runs", "ripstop_keys", "ripstop_schedules")  # what an app must not leave behind


class Listed(NamedTuple):
    name: str
    number: int
    source: str | None  # the file that last declared it
    was_unnamed: bool  # then any number of programs may have shared it


Apps = Mapping[str, Listed]

_opened: "weakref.WeakValueDictionary[tuple[str, str], Database]" = weakref.WeakValueDictionary()
_last_seen: "weakref.WeakKeyDictionary[Database, Apps]" = weakref.WeakKeyDictionary()


def open_app(settings: Settings, *, to_work: bool = False) -> tuple[Settings, Database]:
    """The settings with their app's name filled in, and its tables. With no name, the journal's only app.

    A new journal has no app. The first that gives a name or comes `to_work` gets it, with what clients put there.
    """
    url, name = settings.database_url, settings.app_name
    if name is None:
        name = _only(_seen(schema.pool(url))) or (DEFAULT_APP if to_work else None)
        if name is None:
            return settings, schema.open_database(url)
        settings = replace(settings, app_name=name)
    database = _opened.get((url, name))
    database = _opened[url, name] = schema.open_database(url, database.number if database else _enter(settings, name))
    return settings, database


def open_read_only(settings: Settings) -> Journal | None:
    """A journal whose database refuses every write, or None if there is none. Nothing is created or upgraded."""
    url = settings.database_url
    if url.startswith("sqlite:") and not Path(url.removeprefix("sqlite:///")).exists():
        return None
    if (number := number_of(_read_only_database(url, FIRST_APP), settings)) is None:
        return None
    with schema.connected(database := _read_only_database(url, number)) as connection:
        found = schema.revision(connection)
    if found not in (0, head := ripstop_migrations.HEAD):
        fix = "Upgrade ripstop." if found > head else "Run: ripstop db upgrade"
        raise SchemaMismatch(f"The database has schema {found}, and this ripstop reads schema {head}. {fix}")
    return Journal(database, settings, tell=lambda news: None) if found else None


def _read_only_database(url: str, number: int) -> Database:
    database = Database(url, number=number, refuses_writes=True)
    if database.is_sqlite:
        uri = f"{Path(url.removeprefix('sqlite:///')).as_uri()}?mode=ro"

        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(uri, uri=True, timeout=10, isolation_level=None, check_same_thread=False)
            connection.create_function("ripstop_now", 0, time.time)
            return connection

        database.use(sqlalchemy.create_engine("sqlite://", creator=connect, poolclass=sqlalchemy.StaticPool))
    return database


def number_of(database: Database, settings: Settings) -> int | None:
    """Which tables `open_app` would give, or None for new ones. It refuses what that would, and writes nothing."""
    with schema.connected(database) as connection:
        apps = _read(connection)
        if (name := settings.app_name or _only(apps)) is None or not apps:
            return FIRST_APP
        if name in apps:
            return apps[name].number
        _check_newcomer(connection, apps, name, settings.app_source)
        return None


def listed(url: str) -> Apps:
    with schema.connected(schema.pool(url)) as connection:
        return _read(connection)


def add(url: str, name: str) -> bool:
    """Make an app with no runs and no keys, on purpose. False if it was there."""
    with schema.changing_apps(database := _with_journal(url)) as connection:
        if name in _read(connection):
            return False
        number = _insert(connection, name, None)
    schema.open_database(database.url, number)
    return True


def rename(url: str, old: str, new: str) -> None:
    """No row moves, so a process that still runs under the old name shares its keys with those under the new."""
    with schema.changing_apps(_with_journal(url)) as connection:
        app = _existing(apps := _read(connection), old)
        if new in apps:
            raise UsageError(
                f"The journal already has an app {new}, and two cannot be merged. If it was never used, remove it "
                f"first: ripstop apps remove {new}"
            )
        _set_name(connection, app, new)
    _opened.pop((url, old), None)


def remove(url: str, name: str) -> None:
    """Take an app that has no work off the list. Its tables stay, and its number is never given again."""
    with schema.changing_apps(_with_journal(url)) as connection:
        app = _existing(apps := _read(connection), name)
        if _has_work(connection, app):
            raise UsageError(f"The app {name} has runs, business keys or schedules, so it stays.")
        if len(apps) == 1:
            raise UsageError(f"{name} is the journal's only app. Rename it instead: ripstop apps rename {name} NAME")
        _set_name(connection, app, None)
    _opened.pop((url, name), None)


def _enter(settings: Settings, name: str) -> int:
    url, source = settings.database_url, settings.app_source
    if app := listed(url).get(name):
        if name != DEFAULT_APP and source not in (None, app.source):
            _note_source(url, app, source)
        return app.number
    with schema.changing_apps(_with_journal(url)) as connection:
        if app := (apps := _read(connection)).get(name):
            return app.number
        if apps:
            _check_newcomer(connection, apps, name, source)
        number = _insert(connection, name, source)
    if apps:
        log.warning("Added the app %s to the journal, beside %s. It has no runs or keys yet.", name, ", ".join(apps))
    return number


def _note_source(url: str, app: Listed, source: str | None) -> None:
    """Record the file that declares the app. It only saves later apps an `apps add`, so failing to write is fine."""
    sql = "UPDATE ripstop_apps SET source = :source WHERE number = :number"
    with suppress(DatabaseUnavailable), schema.connected(schema.pool(url)) as connection:
        connection.execute(text(sql), {"source": source, "number": app.number})


def _check_newcomer(connection: sqlalchemy.Connection, apps: Apps, name: str, source: str | None) -> None:
    """Refuse a new name that may be a renamed app's, which would repeat its keyed effects and strand its runs."""
    if source is None:  # only an App is added unasked, so that a slip in a client's setting makes none
        raise _no_such(apps, name, f"If it is new, add it: ripstop apps add {name}")
    others = [app for app in apps.values() if app.was_unnamed or not is_still_declared(app.name, app.source, source)]
    if used := [app.name for app in others if _has_work(connection, app)]:
        old = used[0] if len(used) == 1 else "OLD"
        declaration = "App()" if old == DEFAULT_APP else f'App(name="{old}")'
        raise UsageError(
            f"The journal has no app {_said(name)}, and has the runs, keys or schedules of "
            f"{', '.join(map(_said, used))}. If any are this code's, as a new app it would repeat their effects and "
            f"leave its runs waiting. Code that has run as {old}, alone or beside other code, must stay in that app: "
            f"write {declaration}, or run `ripstop apps rename {old} {name}` and give all of that code the new name. "
            f"Only for code that has never used this journal, run `ripstop apps add {name}`."
        )


def _only(apps: Apps) -> str | None:
    if len(apps) > 1:
        raise UsageError(
            f"The journal has several apps: {', '.join(map(_said, apps))}. Choose one with RIPSTOP_APP_NAME, "
            "`ripstop --app NAME COMMAND` or Client(name=)."
        )
    return next(iter(apps), None)


def _seen(database: Database) -> Apps:
    """The apps, or in an outage the last known ones, so that a client can still be made for each request."""
    try:
        _last_seen[database] = listed(database.url)
    except DatabaseUnavailable:
        if database not in _last_seen:
            raise
    return _last_seen[database]


def _with_journal(url: str) -> Database:
    with schema.connected(database := schema.pool(url)) as connection:
        is_new = not schema.revision(connection)
    return schema.open_database(url) if is_new else database


def _read(connection: sqlalchemy.Connection) -> Apps:
    if not schema.has_table(connection, "ripstop_apps"):
        if not schema.has_table(connection, "ripstop_version"):
            return {}
        if not schema.has_table(connection, "ripstop_apps"):  # another process may just have made both
            return {DEFAULT_APP: Listed(DEFAULT_APP, FIRST_APP, None, True)}
    sql = "SELECT name, number, source, was_unnamed FROM ripstop_apps WHERE name IS NOT NULL ORDER BY 2"
    return {row.name: Listed(*row) for row in connection.execute(text(sql))}


def _insert(connection: sqlalchemy.Connection, name: str, source: str | None) -> int:
    sql = """
        INSERT INTO ripstop_apps (number, name, source)
        SELECT coalesce(max(number), 0) + 1, :name, :source FROM ripstop_apps RETURNING number"""
    return int(connection.execute(text(sql), {"name": name, "source": source}).scalar_one())


def _set_name(connection: sqlalchemy.Connection, app: Listed, name: str | None) -> None:
    sql = "UPDATE ripstop_apps SET name = :name, source = NULL, was_unnamed = :was_unnamed WHERE number = :number"
    was_unnamed = bool(app.was_unnamed) or app.name == DEFAULT_APP
    connection.execute(text(sql), {"name": name, "number": app.number, "was_unnamed": was_unnamed})


def _has_work(connection: sqlalchemy.Connection, app: Listed) -> bool:
    return any(
        schema.has_table(connection, table) and connection.exec_driver_sql(f"SELECT 1 FROM {table} LIMIT 1").all()
        for table in (in_app(each, app.number) for each in _WORK)
    )


def _existing(apps: Apps, name: str) -> Listed:
    if name not in apps:
        raise _no_such(apps, name, "Check the name and RIPSTOP_DATABASE_URL.")
    return apps[name]


def _no_such(apps: Apps, name: str, fix: str) -> NotFound:
    return NotFound(f"The journal has no app {name}. It has {', '.join(map(_said, apps)) or 'none'}. {fix}")


def _said(name: str) -> str:
    return f"{name} (an App with no name)" if name == DEFAULT_APP else name
