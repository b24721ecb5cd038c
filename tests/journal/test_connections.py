"""What the journal needs of a server, whatever that server's defaults are."""

import sqlite3

import psycopg
import pytest

from ripstop import Client, DatabaseUnavailable
from ripstop.journal.db.database import Database


@pytest.mark.parametrize("commits", ["off", "local"])
def test_a_shared_databases_own_defaults_do_not_apply(postgres_url, commits):
    defaults = (
        "default_transaction_isolation = serializable",
        "extra_float_digits = 0",
        f"synchronous_commit = {commits}",
    )
    with psycopg.connect(postgres_url, autocommit=True) as owner:
        for default in defaults:
            owner.execute(f"ALTER DATABASE {owner.info.dbname} SET {default}")
    asked = "SELECT current_setting('transaction_isolation'), current_setting('synchronous_commit'), %s::float8"
    with Database(postgres_url).connection() as connection:
        assert connection.execute(asked, [1798220207.123456]).fetchone() == ("read committed", "on", 1798220207.123456)
        assert connection.prepare_threshold


def test_a_limit_on_connections_leaves_a_second_for_a_renewal_that_overtakes(postgres_url):
    apart = Database(f"{postgres_url}?connection_limit=1").apart()
    with apart.connection() as first, apart.connection() as second:
        assert first is not second


def test_an_old_sqlite_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(DatabaseUnavailable, match=r"needs SQLite 3\.35"):
        Client(f"sqlite:///{tmp_path}/journal.db")


def test_a_journal_lives_in_the_schema_that_its_url_names(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as owner:
        owner.execute("CREATE SCHEMA flows")
        Client(f"{postgres_url}?options=-csearch_path%3Dflows")
        found = owner.execute("SELECT DISTINCT schemaname FROM pg_tables WHERE tablename LIKE 'ripstop%'").fetchall()
    assert found == [("flows",)]
