"""No call waits for ever on a silent database, and slow work is not taken for silence."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from fastapi.testclient import TestClient

import ripstop_migrations
from ripstop import AsyncClient, Client, DatabaseUnavailable
from ripstop.journal import api_tokens
from ripstop.journal.db import servers, timeouts, transactions
from ripstop.journal.db.database import Database
from ripstop.journal.db.schema import migrate
from ripstop.journal.db.transactions import query, statement, transaction
from ripstop.web import create_app
from tests.conftest import installed
from tests.journal.shop import deploy
from tests.support.proxy import Proxy
from tests.support.services import PgBouncer
from tests.support.waiting import wait_until

QUICK = "?connect_timeout=2"  # libpq's least


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(timeouts, "ASK_AFTER", 0.3)
    monkeypatch.setattr(timeouts, "LONG_WORK_UNREACHED", 1.0)
    monkeypatch.setattr(servers, "ASK_AFTER", 1.0)
    monkeypatch.setattr(servers, "_LONGEST_SET_UP", 2.0)
    monkeypatch.setattr(transactions, "_LAST_RETRY", 1.0)


@pytest.fixture(params=["direct", "pooled", "behind the pooler"])
def link(request, postgres_url):
    """The proxy at which packets can be lost. Its `way` is the URL to use."""
    with ExitStack() as stack:

        def pooled(url):
            return stack.enter_context(installed(PgBouncer, url, "transaction")).url

        proxy = stack.enter_context(Proxy(pooled(postgres_url) if request.param == "pooled" else postgres_url))
        proxy.way = (pooled(proxy.url) if request.param == "behind the pooler" else proxy.url) + QUICK
        yield proxy


def journal_of(url):
    (client := Client(url)).start("sell")
    return client._connection.journal


def test_a_read_fails_and_the_client_works_again_afterwards(link):
    (client := Client(link.way)).start("sell")
    link.black_hole()
    with pytest.raises(DatabaseUnavailable, match="no answer") as raised:
        client.runs()
    assert raised.value.may_have_written is None
    link.heal(reset=True)

    def listed():
        try:
            return client.runs()
        except DatabaseUnavailable:
            return None

    assert len(wait_until(listed)) == 1


@pytest.mark.parametrize("link", ["direct", "behind the pooler"], indirect=True)
def test_a_write_that_was_sent_is_said_to_be_in_doubt_and_may_arrive(link, postgres_url):
    journal = journal_of(link.way)
    link.black_hole()
    with pytest.raises(DatabaseUnavailable, match="may yet take effect") as raised:
        statement(lambda tx: tx.run("UPDATE ripstop_runs SET tenant = 'late'"))(journal)
    link.heal()
    assert raised.value.may_have_written and wait_until(Client(postgres_url, tenant="late").runs)


@pytest.mark.parametrize("at_commit", [False, True])
def test_a_transaction_is_in_doubt_only_once_its_commit_is_sent(postgres_url, at_commit):
    @transaction
    def write(tx):
        if not at_commit:
            link.black_hole()
        tx.run("UPDATE ripstop_runs SET tenant = 'late'")
        link.black_hole()

    with Proxy(postgres_url) as link:
        with pytest.raises(DatabaseUnavailable, match="may yet" if at_commit else "was not made") as raised:
            write(journal_of(link.url + QUICK))
        link.heal()
        wait_until(lambda: not any(each.is_open for each in link.connections))
    assert raised.value.may_have_written == bool(Client(postgres_url, tenant="late").runs()) == at_commit


def test_one_silent_connection_is_replaced(link):
    (client := Client(link.way)).start("sell")
    link.silence_next(b"ripstop_runs")
    assert len(client.runs()) == 1 and link.held()


@pytest.mark.parametrize("is_first_use", [True, False])
def test_calls_that_stand_in_line_do_not_each_wait_their_turn(postgres_url, is_first_use):
    async def crowd(link):
        client = AsyncClient(f"{link.url}{QUICK}&connection_limit=2&pool_timeout=1")
        if not is_first_use:
            await client.start("sell")
        link.black_hole()
        return await asyncio.gather(*(client.start("sell") for _ in range(200)), return_exceptions=True)

    with Proxy(postgres_url) as link:
        assert {type(each) for each in asyncio.run(crowd(link))} == {DatabaseUnavailable}
        assert len(link.connections) < 20


def test_a_wait_for_a_free_connection_ends(postgres_url):
    journal = journal_of(f"{postgres_url}?connection_limit=1&pool_timeout=2")
    with journal.database.connection(), pytest.raises(DatabaseUnavailable, match=r"came free.*was not made"):
        statement(lambda tx: tx.run("DELETE FROM ripstop_runs"))(journal)


def test_the_web_server_says_that_a_request_may_yet_take_effect(postgres_url):
    with Proxy(postgres_url) as link:
        app, _ = deploy(link.url + QUICK)
        token = api_tokens.create(journal_of(postgres_url), "shop", (), None)
        http = TestClient(create_app(app), base_url="http://127.0.0.1", headers={"Authorization": f"Bearer {token}"})
        link.silence_next(b"INSERT INTO ripstop_runs")
        with ThreadPoolExecutor(1) as thread:
            reply = thread.submit(http.post, "/api/runs", json={"workflow": "sell", "inputs": {"order": 1}})
            wait_until(link.held)
            link.black_hole()
            assert (reply.result().status_code, "may yet take effect" in reply.result().text) == (503, True)


def test_a_command_fails_with_one_line(postgres_url, processes):
    with Proxy(postgres_url) as link:
        link.black_hole()
        command = processes.python("-m", "ripstop", "runs", env={"RIPSTOP_DATABASE_URL": link.url})
        assert command.wait() == 1 and "connection timeout expired" in command.output()


@pytest.mark.parametrize("kind", [query, transaction])
def test_a_slow_statement_is_waited_for_until_its_limit(link, monkeypatch, kind):
    journal, tries = journal_of(link.way), []
    slow = kind(lambda tx, seconds: tries.append(1) or tx.run("SELECT pg_sleep(:seconds)", seconds=seconds))
    assert slow(journal, 1.5) == len(tries) == 1
    monkeypatch.setattr(timeouts, "LONGEST_STATEMENT", 1.0)
    with pytest.raises(DatabaseUnavailable, match="ran for over 1 s"):
        slow(journal, 60)


@pytest.mark.parametrize("login", ["SET role = {owner}", "CONNECTION LIMIT 1"])
def test_slow_work_goes_on_whatever_the_login_may_see_or_open(postgres_url, monkeypatch, login):
    name = postgres_url.rpartition("/")[2]
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {name}_owner; CREATE ROLE {name}_app LOGIN IN ROLE {name}_owner")
        admin.execute(f"GRANT ALL ON SCHEMA public TO {name}_owner; CREATE SCHEMA empty AUTHORIZATION {name}_owner")
        admin.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {name}_owner")
        admin.execute(f"ALTER ROLE {name}_app {login.format(owner=f'{name}_owner')}")
    url, tries = postgres_url.replace("postgres@", f"{name}_app@"), []
    journal = journal_of(url)
    assert query(lambda tx: tries.append(1) or tx.run("SELECT pg_sleep(1.5)"))(journal) == len(tries) == 1
    journal.database.engine.dispose()
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        wait_until(lambda: not admin.execute(f"SELECT 1 FROM pg_stat_activity WHERE usename = '{name}_app'").fetchall())
    migration(monkeypatch, 2)
    assert migrate(Database(f"{url}?search_path=empty"), upgrade=True) == (0, ripstop_migrations.HEAD)


@pytest.mark.parametrize("wrote_before", [False, True])
def test_a_write_that_the_server_rolled_back_is_not_in_doubt(postgres_url, wrote_before):
    @statement
    def write(tx):
        tx.run("SET lock_timeout = 10")
        if wrote_before:
            tx.run("UPDATE ripstop_journal SET home = home")
        tx.run("UPDATE ripstop_runs SET tenant = 'late'")

    journal = journal_of(postgres_url)
    with psycopg.connect(postgres_url) as locker:
        locker.execute("LOCK TABLE ripstop_runs")
        with pytest.raises(DatabaseUnavailable, match="End the transaction that holds the lock") as raised:
            write(journal)
    assert raised.value.may_have_written is wrote_before


def migration(monkeypatch, seconds):
    monkeypatch.setattr(timeouts, "LONGEST_STATEMENT", 0.1)
    monkeypatch.setattr(ripstop_migrations, "upgrade", lambda it: it.exec_driver_sql(f"SELECT pg_sleep({seconds})"))


def test_a_long_migration_finishes_though_it_holds_the_poolers_only_session(pgbouncer, monkeypatch):
    migration(monkeypatch, 3)
    with pgbouncer("transaction", "default_pool_size = 1") as pooler:
        assert migrate(Database(pooler.url), upgrade=True) == (0, ripstop_migrations.HEAD)


def test_a_long_migration_ends_at_a_black_hole(link, postgres_url, monkeypatch):
    migration(monkeypatch, 60)
    monkeypatch.setattr(timeouts, "LONG_WORK_UNANSWERED", 3.0)
    is_slow = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND now() - query_start > '2 s'"
    with ThreadPoolExecutor(1) as thread, psycopg.connect(postgres_url, autocommit=True) as owner:
        migrating = thread.submit(migrate, Database(link.way), upgrade=True)
        wait_until(lambda: owner.execute(f"{is_slow} AND datname = current_database()").fetchall())
        assert not migrating.done()
        link.black_hole()
        with pytest.raises(DatabaseUnavailable, match="no answer"):
            migrating.result(30)
