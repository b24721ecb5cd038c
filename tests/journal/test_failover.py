"""A real primary and its synchronous standby change places under a worker and its clients."""

from contextlib import ExitStack

import pytest

from ripstop import Client, DatabaseUnavailable
from ripstop.journal.db import servers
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
