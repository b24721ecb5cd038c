"""Named apps in one journal and on one broker."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy
from redis import Redis

from ripstop import App, AsyncClient, Client, NotFound, UsageError
from ripstop.journal import api_tokens
from ripstop.journal.db import apps
from ripstop.journal.db.database import Database
from ripstop.journal.db.dialect import in_app
from ripstop.journal.db.schema import migrate
from ripstop_workers import connect
from ripstop_workers.events import run_row_id
from tests.support.waiting import wait_until


def test_workers_of_two_apps_with_the_same_names_each_pay_their_own(
    database_url, redis_url, processes, write, paid, monkeypatch
):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", database_url)
    monkeypatch.setenv("RIPSTOP_BROKER_URL", redis_url)
    workers = {name: processes.worker(write(f"{name}.py", name)) for name in ("shop", "hotel")}
    clients = {name: Client(name=name) for name in workers}
    for again in ("ticket-1", "ticket-2"):
        runs = {name: client.start("ticket", {"order": "81"}, id=again) for name, client in clients.items()}
        assert {name: run.result(60) for name, run in runs.items()} == {"shop": "shop", "hotel": "hotel"}
    assert paid() == ["hotel 81", "shop 81"]

    # With only the hotel's worker left, the shop's step waits in the shop's queue.
    held = clients["shop"].start("ticket", {"order": "82", "wait": True})
    assert held.wait(60) == "paused"
    workers["shop"].terminate()
    assert clients["hotel"].approvals() == []
    clients["shop"].approve(clients["shop"].approvals()[0].id, by="ada")
    assert clients["hotel"].start("ticket", {"order": "83"}).result(60) == "hotel"
    with Redis.from_url(redis_url) as redis:
        assert redis.llen("ripstop-shop.default") == 1
    processes.worker("shop.py")
    assert held.result(60) == "shop"
    assert paid() == ["hotel 81", "hotel 83", "shop 81", "shop 82"]


def test_two_apps_in_one_process_wait_for_their_own_run_of_one_id(database_url):
    def declare(name):
        app = App(database_url, name=name)

        @app.workflow
        async def ticket(ctx) -> str:
            return name + await ctx.receive("go")

        return app

    shop, hotel = declare("shop"), declare("hotel")
    with shop.worker(), hotel.worker(), ThreadPoolExecutor() as pool:
        runs = [app.client().start("ticket", id="same") for app in (shop, hotel)]
        results = [pool.submit(run.result, 60) for run in runs]
        runs[1].signal("go", "!")
        assert results[1].result() == "hotel!"
        assert not results[0].done()
        runs[0].signal("go", "?")
        assert results[0].result() == "shop?"


def test_streamed_text_and_flowers_rows_are_an_apps_own(redis_url):
    shop, hotel = (connect(App(broker_url=redis_url, name=name).settings).relay for name in ("shop", "hotel"))
    with shop.listen("same") as heard:
        wait_until(lambda: shop.is_heard("same"))
        assert not hotel.is_heard("same")
        hotel.send("same", "theirs")
        hotel.flush()
        shop.send("same", "ours")
        wait_until(lambda: heard)
        assert list(heard) == ["ours"]
    assert len({run_row_id("same", app) for app in ("shop", "hotel", "default")}) == 3


def test_tokens_and_schedules_are_an_apps_own(database_url):
    shop, hotel = App(database_url, name="shop"), App(database_url, name="hotel")

    @hotel.workflow
    async def audit(ctx) -> None: ...

    hotel.schedule("nightly", audit, every="1d")
    token = api_tokens.create(shop.client()._connection.journal, "ada", (), None)
    with hotel.worker():
        wait_until(hotel.client().schedules)
    assert shop.client().schedules() == []
    assert [api_tokens.hash_of(token)] == [each.hash for each in api_tokens.listed(shop.client()._connection.journal)]
    assert api_tokens.listed(hotel.client()._connection.journal) == []


@pytest.mark.filterwarnings("ignore:Skipped unsupported reflection")
def test_every_migration_gives_a_later_app_the_same_tables_and_leaves_the_first_alone(empty_database_url):
    def schema(number):
        with first.engine.connect() as connection:
            found = sqlalchemy.inspect(connection)
            tables = [each for each in found.get_table_names() if each.startswith("ripstop_2_") == (number == 2)]
            return {
                table: repr(
                    [
                        [(each["name"], each["type"], each["default"]) for each in found.get_columns(table)],
                        [(each["name"], each["column_names"], each["unique"]) for each in found.get_indexes(table)],
                        connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar(),
                    ]
                )
                for table in tables
                if table != "ripstop_apps"
            }

    migrate(first := Database(empty_database_url), upgrade=True)
    before = schema(1)
    migrate(Database(empty_database_url, number=2), upgrade=True)
    assert schema(1) == before
    assert schema(2) == {in_app(table, 2): in_app(parts, 2) for table, parts in before.items()}


def test_apps_that_start_together_each_get_tables_of_their_own(empty_database_url, processes):
    program = "import sys, ripstop; ripstop.App(sys.argv[1], name=sys.argv[2]).client().runs()"
    names = ["shop", "hotel", "shop", "bar"]
    started = [processes.python("-c", program, empty_database_url, name) for name in names]
    assert [each.wait() for each in started] == [0] * 4
    listed = apps.listed(empty_database_url)
    assert (set(listed), sorted(app.number for app in listed.values())) == (set(names), [1, 2, 3])


def test_a_client_uses_the_only_app_or_asks_which(database_url, monkeypatch):
    shop, hotel = App(database_url, name="shop"), App(database_url, name="hotel")
    shop.client().start("ticket", id="mine")
    assert [run.id for run in Client(database_url).runs()] == ["mine"]
    hotel.client()
    with pytest.raises(UsageError, match=r"several apps: shop, hotel\. Choose one with RIPSTOP_APP_NAME"):
        Client(database_url)
    assert len(asyncio.run(AsyncClient(database_url, name=" Shop ").runs())) == 1
    monkeypatch.setenv("RIPSTOP_APP_NAME", "HOTEL")
    assert Client(database_url).runs() == []
    with pytest.raises(NotFound, match=r"no app shpo\. It has shop, hotel\."):
        Client(database_url, name="shpo")
    assert list(apps.listed(database_url)) == ["shop", "hotel"]


def test_commands_choose_an_app(ripstop, write):
    for name in ("shop", "hotel"):
        assert ripstop("run", write(f"{name}.py", name), "--id", f"at-{name}", "--input", "order=81").returncode == 0
    assert "several apps: shop, hotel" in ripstop("runs").stderr
    assert [run["id"] for run in json.loads(ripstop("--app", "Hotel", "runs", "--json").stdout)] == ["at-hotel"]
    assert "up to date" in ripstop("--app", "hotel", "db", "upgrade").stdout
    assert "is named shop, and --app" in ripstop("--app", "hotel", "worker", "shop.py").stderr
    assert "disagree on app_name" in ripstop("worker", "shop.py", "hotel.py").stderr
    assert json.loads(ripstop("apps", "--json").stdout) == [
        {"name": "shop", "table_prefix": "ripstop_"},
        {"name": "hotel", "table_prefix": "ripstop_2_"},
    ]


def test_check_deploy_reads_its_own_apps_runs(database_url, ripstop, write, monkeypatch):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", database_url)
    ripstop("apps", "add", "shop")
    assert ripstop("run", write("hotel.py", "hotel"), "--input", "order=81", "--input", "wait=true").returncode == 4
    assert "checked: 1. Would break: 0" in ripstop("check-deploy", "hotel.py").stdout
    assert "checked: 0." in ripstop("check-deploy", write("shop.py", "shop")).stdout
    assert "apps rename hotel inn" in ripstop("check-deploy", write("hotel.py", "inn")).stderr


def test_one_celery_worker_of_the_users_serves_two_apps(database_url, redis_url, processes, write, paid, monkeypatch):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", database_url)
    monkeypatch.setenv("RIPSTOP_BROKER_URL", redis_url)
    write("shop.py", "shop")
    write("hotel.py", "hotel").with_name("host.py").write_text(
        f"import celery, hotel, shop\napp = celery.Celery(broker={redis_url!r})\n"
        "shop.app.attach(app)\nhotel.app.attach(app)\n"
    )
    options = ["--pool=threads", "--without-mingle", "--without-gossip", "--loglevel=info"]
    processes.python("-m", "celery", "-A", "host", "worker", *options).wait_for("ready")
    for name in ("shop", "hotel"):
        assert Client(name=name).start("ticket", {"order": "81"}, id="same").result(60) == name
    assert paid() == ["hotel 81", "shop 81"]
