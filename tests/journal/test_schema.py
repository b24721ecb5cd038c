from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel

import ripstop_migrations
from ripstop import Client, DatabaseUnavailable
from ripstop.errors import SchemaMismatch
from ripstop.features import SCHEMA
from ripstop.journal.db.database import Database
from ripstop.journal.db.schema import migrate
from tests.support.services import free_port


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_processes_that_start_together_make_the_declared_schema_once(empty_database_url):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: migrate(Database(empty_database_url), upgrade=False), range(4)))
    assert {after for _, after in results} == {ripstop_migrations.HEAD}
    with Database(empty_database_url).engine.connect() as connection:
        options = {
            "version_table": ripstop_migrations.VERSION_TABLE,
            "include_name": lambda name, *_: name != "ripstop_apps",
            "include_object": lambda _, name, kind, *__: kind != "index",  # Alembic cannot compare expressions
        }
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, SCHEMA) == []
        assert int(context.get_current_revision()) == ripstop_migrations.HEAD
    assert not SQLModel.metadata.tables


def test_the_migrations_make_each_index_as_it_is_declared(empty_database_url):
    migrate(database := Database(empty_database_url), upgrade=False)
    definitions = (
        "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL"
        if database.is_sqlite
        else """SELECT indexname, indexdef FROM pg_indexes
                WHERE schemaname = 'public' AND indexname NOT IN (SELECT conname FROM pg_constraint)"""
    )
    with database.engine.connect() as connection:
        migrated = dict(connection.exec_driver_sql(definitions).all())
        for name in migrated:
            connection.exec_driver_sql(f"DROP INDEX {name}")
        for table in SCHEMA.tables.values():
            for index in table.indexes:
                index.create(connection)
        assert dict(connection.exec_driver_sql(definitions).all()) == migrated


def test_a_newer_schema_is_refused_and_an_older_one_names_the_upgrade(empty_database_url, monkeypatch):
    database = Database(empty_database_url)
    migrate(database, upgrade=False)
    monkeypatch.setattr(ripstop_migrations, "HEAD", 99)
    with pytest.raises(SchemaMismatch, match="Run: ripstop db upgrade"):
        migrate(database, upgrade=False)
    monkeypatch.setattr(ripstop_migrations, "HEAD", 0)
    with pytest.raises(SchemaMismatch, match="Upgrade ripstop"):
        migrate(database, upgrade=True)


def test_an_unusable_database_is_one_line_without_its_password(tmp_path):
    (tmp_path / "notes.db").write_text("These are notes, and not a database at all. " * 20)
    for url in (f"postgresql://shop:hunter2@127.0.0.1:{free_port()}/shop", f"sqlite:///{tmp_path}/notes.db"):
        with pytest.raises(DatabaseUnavailable, match="Cannot use the database") as raised:
            Client(url)
        assert "hunter2" not in str(raised.value) and "\n" not in str(raised.value)


def test_a_database_that_was_never_created_is_not_said_to_be_down(database_url):
    if database_url.startswith("sqlite"):
        pytest.skip("SQLite creates its file")
    with pytest.raises(DatabaseUnavailable, match=r"does not exist\. Create it"):
        Client(urlsplit(database_url)._replace(path="/never_created").geturl())
