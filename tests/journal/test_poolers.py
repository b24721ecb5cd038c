"""The journal behind a real PgBouncer."""

import logging
from contextlib import ExitStack

import psycopg
import pytest

from ripstop import Client
from ripstop.journal.db.apps import open_read_only
from ripstop.journal.db.database import Database
from ripstop.settings import Settings
from tests.journal.shop import deploy, sell
from tests.support.proxy import Proxy

SETTINGS = {
    "transaction_isolation": "read committed",
    "synchronous_commit": "on",
    "extra_float_digits": "3",
    "lock_timeout": "10s",
    "idle_in_transaction_session_timeout": "5s",
    "enable_seqscan": "off",
    "jit": "off",
}
SHOW = "SELECT " + ", ".join(f"current_setting('{name}')" for name in SETTINGS)


def ask_each_session(pooler, count, sql):
    with ExitStack() as held:  # a connection keeps its session while its transaction is open
        others = [held.enter_context(psycopg.connect(pooler.url)) for _ in range(count)]
        return {other.execute(sql).fetchone() for other in others}


@pytest.mark.parametrize(
    ("mode", "sessions", "options", "keys"),
    [
        ("transaction", 1, "", None),
        ("transaction", 3, "?pgbouncer=true&connection_limit=1", None),
        ("transaction", 3, "", "k" * 43),
        ("session", 40, "", None),
        ("session", 40, "?pool_mode=session", None),
    ],
)
def test_runs_finish_and_leave_nothing_in_the_sessions(pgbouncer, caplog, mode, sessions, options, keys):
    left = """
        SELECT (SELECT count(*) FROM pg_prepared_statements),
               (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
               (SELECT count(*) FROM pg_settings
                WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding'))"""
    with pgbouncer(mode, f"default_pool_size = {sessions}", "server_round_robin = 1") as pooler:
        app, paid = deploy(pooler.url + options, encryption_keys=keys)
        with app.worker():
            sell(app, range(20))
        assert len(list(app.client().export())) > 20 and app.client().prune("0s").runs == 20
        assert ask_each_session(pooler, min(sessions, 3), left) == {(0, 0, 0)}
    assert sorted(paid) == list(range(20))
    assert [it.getMessage() for it in caplog.records if it.levelno >= logging.WARNING] == []


def test_the_settings_hold_for_a_lone_statement_a_transaction_and_many_rows(pgbouncer, postgres_url, trips):
    with psycopg.connect(postgres_url, autocommit=True) as owner:
        for default in ("default_transaction_isolation = serializable", "synchronous_commit = off"):
            owner.execute(f"ALTER DATABASE {owner.info.dbname} SET {default}")
        owner.execute(f"CREATE TABLE seen ({', '.join(f'{name} text' for name in SETTINGS)})")
    with pgbouncer("transaction", "default_pool_size = 1") as pooler, Database(pooler.url).connection() as connection:
        before, note = ask_each_session(pooler, 1, SHOW), f"INSERT INTO seen {SHOW} WHERE %s"
        assert trips(connection.execute, note, [True]) == 1
        assert trips(connection.execute, "BEGIN") == 1
        connection.execute(note, [True])
        connection.commit()
        connection.cursor().executemany(note, [[True]])
        assert connection.execute("SELECT * FROM seen").fetchall() == [tuple(SETTINGS.values())] * 3
        assert ask_each_session(pooler, 1, SHOW) == before != {tuple(SETTINGS.values())}


def test_a_statement_that_fails_gives_its_session_back(pgbouncer):
    with pgbouncer("transaction", "default_pool_size = 1") as pooler, Database(pooler.url).connection() as connection:
        connection.execute("CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
        with pytest.raises(psycopg.errors.DivisionByZero):
            connection.execute("SELECT 1 / %s", [0])
        with pytest.raises(psycopg.errors.UniqueViolation):  # as it commits
            connection.execute("INSERT INTO once VALUES (1), (1)")
        assert ask_each_session(pooler, 1, "SELECT count(*) FROM once") == {(0,)}
        assert connection.execute("SELECT %s", [large := "x" * 5_000_000]).fetchall() == [(large,)]


def test_a_lone_statement_and_its_commit_are_one_packet(pgbouncer):
    with pgbouncer("transaction") as pooler, Proxy(pooler.url) as link, Database(link.url).connection() as connection:
        link.round_trip = 0.001
        connection.execute("SELECT 1")
        assert link.delayed == 2


@pytest.mark.parametrize("options", ["schema=flows", "options=-csearch_path%3Dflows"])
def test_a_journal_lives_in_the_schema_that_its_url_names(pgbouncer, options):
    with pgbouncer("transaction", "default_pool_size = 1") as pooler:
        with psycopg.connect(pooler.url) as owner:
            owner.execute("CREATE SCHEMA flows")
        assert Client(f"{pooler.url}?{options}").runs() == []
        found = "SELECT to_regclass('ripstop_runs'), CAST(to_regclass('flows.ripstop_runs') AS text)"
        assert ask_each_session(pooler, 1, found) == {(None, "flows.ripstop_runs")}


def test_a_journal_that_is_opened_to_read_refuses_writes_and_other_programs_still_write(pgbouncer):
    with pgbouncer("transaction", "default_pool_size = 1") as pooler:
        Client(pooler.url)
        with open_read_only(Settings.load(database_url=pooler.url)).database.connection() as connection:
            assert connection.execute("SELECT count(*) FROM ripstop_runs").fetchall() == [(0,)]
            with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
                connection.execute("DELETE FROM ripstop_runs")
        assert ask_each_session(pooler, 1, "SHOW transaction_read_only") == {("off",)}


def test_a_worker_sees_that_its_pooler_has_moved_to_a_copy(pgbouncer, postgres, postgres_url, caplog):
    app, paid = deploy(postgres_url)
    with app.worker():
        assert app.client().start("sell", {"order": 1, "ask": True}, id="open").wait(30) == "paused"
    app.client().answer(app.client().approvals()[0].id, "yes", by="manager")
    others = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
    with psycopg.connect(postgres.url, autocommit=True) as owner:
        owner.execute(others, [postgres_url.rpartition("/")[2]])
    with postgres.scratch_database(like=postgres_url) as copy, pgbouncer("transaction") as pooler:
        app, paid = deploy(pooler.url)
        with app.worker():
            assert app.client().get("open").result(30) == 5
        with app.worker():  # it has no claim that could go missing
            assert app.client().start("sell", {"order": 2, "ask": True}).wait(30) == "paused"
            pooler.lead_to(copy)
            assert app.client().get("open").result(30) == 5
    assert paid == [1] and "it is a copy" in caplog.text
