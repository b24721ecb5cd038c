"""A real primary and its synchronous standby change places under a worker and its clients."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from ripstop import Client, DatabaseUnavailable
from ripstop.journal.db import servers, timeouts, transactions
from ripstop.journal.db.transactions import Journal, Transaction, query
from tests.conftest import installed
from tests.journal.shop import deploy, sell
from tests.support.proxy import Proxy
from tests.support.services import PgBouncer, Postgres
from tests.support.waiting import wait_until


@pytest.fixture
def pair():
    with installed(Postgres) as primary, primary.standby() as standby:
        primary.wait_for(standby)
        yield primary, standby


def both(first, second):
    return second.url.replace("@", f"@127.0.0.1:{first.port},")


@pytest.mark.parametrize("way", ["two hosts", "a name", "a pooler"])
def test_work_goes_on_across_a_promotion(pair, way, caplog):
    primary, standby = pair
    with ExitStack() as stack:
        name = stack.enter_context(Proxy(primary.url))
        pooler = way == "a pooler" and stack.enter_context(installed(PgBouncer, name.url, "transaction"))
        app, paid = deploy(pooler.url if pooler else name.url if way == "a name" else both(standby, primary), lease=2)
        with app.worker():
            sell(app, range(5))
            runs = [app.client().start("sell", {"order": order}) for order in range(5, 15)]
            name.lead_to(standby.port)
            primary.crash()
            with pytest.raises(DatabaseUnavailable, match="it is a standby"):
                app.client().runs()
            standby.promote()
            assert [run.result(60) for run in runs] == list(range(25, 75, 5))
            sell(app, range(15, 20))
    assert sorted(paid) == list(range(20)) and "PostgreSQL has failed over" in caplog.text


@pytest.mark.parametrize("is_pooled", [False, True])
def test_an_old_primary_that_turns_read_only_and_keeps_its_connections_is_left(pair, is_pooled):
    primary, standby = pair
    with ExitStack() as stack:
        ways = [stack.enter_context(installed(PgBouncer, it.url, "transaction")) for it in pair if is_pooled]
        app, paid = deploy(both(*ways or pair))
        reader = Client(f"{app.settings.database_url}?application_name=reader")  # with a pool of its own
        with app.worker():
            sell(app, range(5))
            assert len(reader.runs()) == 5
            primary.set("default_transaction_read_only", "on")
            standby.promote()
            standby.set("default_transaction_read_only", "off")
            sell(app, range(5, 10))
        assert len(reader.runs()) == 10
    assert sorted(paid) == list(range(10))


def test_a_reader_leaves_an_old_primary_that_nobody_has_stopped(pair, monkeypatch):
    primary, standby = pair
    with Proxy(primary.url) as name:
        reader = Client(name.url)
        assert reader.runs() == []
        standby.promote()
        name.lead_to(standby.port)
        Client(standby.url).start("sell", id="new")
        assert reader.runs() == []
        monkeypatch.setattr(servers, "LOOK_EVERY", 0.2)
        assert [run.id for run in wait_until(reader.runs)] == ["new"]


def test_a_standby_is_read_only_by_those_who_ask_for_it(pair):
    primary, standby = pair
    Client(primary.url).start("sell", id="first")
    with pytest.raises(DatabaseUnavailable, match=r"is a standby.*target_session_attrs=any"):
        Client(standby.url)
    primary.set("synchronous_commit", "remote_apply")
    Client(f"{primary.url}?application_name=awaited").start("sell", id="second")
    reader = Client(f"{standby.url}?target_session_attrs=any")
    assert len(reader.runs()) == 2
    with pytest.raises(DatabaseUnavailable, match="read-only"):
        reader.start("sell")
    assert Client(f"{both(standby, primary)}?target_session_attrs=any").start("sell").status() == "queued"


def test_a_standby_is_preferred_by_those_who_say_so(pair):
    primary, standby = pair
    Client(f"{primary.url}?options=-csynchronous_commit%3Dremote_apply").start("sell")
    journal = Client(f"{both(primary, standby)}?target_session_attrs=prefer-standby")._connection.journal
    assert query(Transaction.value)(journal, bool, "SELECT pg_is_in_recovery()")
    standby.stop()
    assert not query(Transaction.value)(journal, bool, "SELECT pg_is_in_recovery()")


def waiting_commits(primary):
    with psycopg.connect(primary.url, autocommit=True) as connection:
        return len(connection.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'").fetchall())


def as_a_workers(client):
    journal = client._connection.journal
    return Journal(journal.database, journal.settings, journal.tell, patience=float("inf"))


@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_client_leaves_one_backend_waiting_for_a_standby_that_is_down(pair, monkeypatch, is_pooled):
    primary, standby = pair
    monkeypatch.setattr(timeouts, "ASK_AFTER", 0.3)
    monkeypatch.setattr(transactions, "_LAST_RETRY", 1.5)
    with ExitStack() as stack:
        way = stack.enter_context(installed(PgBouncer, primary.url, "transaction")) if is_pooled else primary
        (client := Client(way.url)).start("sell")
        standby.stop()
        for is_first in (True, False, False):
            with pytest.raises(DatabaseUnavailable, match="synchronous standby") as raised:
                client.start("sell")
            assert raised.value.may_have_written is is_first
        assert waiting_commits(primary) == len(client.runs()) == 1
        standby.start()
        wait_until(lambda: not waiting_commits(primary))
        client.start("sell")
        assert len(client.runs()) == 3


def test_a_worker_leaves_one_backend_waiting_for_a_standby_that_is_down(pair, monkeypatch):
    primary, standby = pair
    monkeypatch.setattr(transactions, "LONGEST_SILENCE", 0.3)
    journal, errors = as_a_workers(Client(primary.url)), []
    journal.may_retry = lambda error: errors.append(error) or True
    write = transactions.statement(Transaction.run)
    write(journal, "CREATE TABLE notes (n int)")
    standby.stop()
    with ThreadPoolExecutor(1) as thread:
        written = thread.submit(write, journal, "INSERT INTO notes VALUES (1)")
        try:
            wait_until(lambda: len(errors) > 3)
            assert waiting_commits(primary) == 1
        finally:
            standby.start()
        assert written.result(30) == 1


@pytest.mark.parametrize("who", ["a client", "a worker's batch"])
def test_a_repeat_that_finds_its_work_done_still_waits_for_the_standby(pair, who):
    primary, standby = pair
    client = Client(primary.url)
    client._connection.journal.patience = 30
    transactions.statement(Transaction.run)(journal := as_a_workers(client), "CREATE TABLE notes (n int UNIQUE)")

    def note(tx, items):
        return {0: tx.run("INSERT INTO notes VALUES (1) ON CONFLICT DO NOTHING")}

    standby.stop()
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(lambda: client.start("sell", id="a") if who == "a client" else journal.transition(note, 1))
        try:
            wait_until(lambda: waiting_commits(primary))
            primary.restart()  # which makes the commit visible
            wait_until(lambda: call.done() or waiting_commits(primary))
            assert not call.done()
        finally:
            standby.start()
        assert call.result(30) is not None
