"""What is urgent overtakes a backlog. A real worker's only slot is held until all the work is queued."""

import asyncio
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from ripstop import Client
from ripstop.journal.db.transactions import Transaction, query, statement
from tests.support.runs import wait_for_status
from tests.support.waiting import wait_until

MANY = 150
HOST = """
import os
from celery import Celery
from tests.engine.backlog_app import app as ours

app = Celery("proj", broker=os.environ["RIPSTOP_BROKER_URL"])
ours.attach(app)
"""
NOT_YET_DUE = """
    SELECT 1 FROM ripstop_runs WHERE due_at > {now} AND due_at < {now} + 0.5
    UNION ALL SELECT 1 FROM ripstop_steps WHERE status = 'waiting' AND due_at < {now}
    UNION ALL SELECT 1 FROM ripstop_steps WHERE status = 'ready' AND due_at > {now} AND due_at < {now} + 0.5"""
IN_RESERVE = "SELECT 1 FROM ripstop_runs WHERE status = 'queued' AND takes > 0"


class Shop:
    def __init__(self, processes, database_url, broker_url, attached):
        self.client = Client(database_url, broker_url)
        self.journal = self.client._connection.journal
        env = {"RIPSTOP_DATABASE_URL": database_url, "RIPSTOP_BROKER_URL": broker_url or ""}
        env["PYTHONPATH"] = str(Path(__file__).parents[2])
        self.slack = 40 if attached else 8  # the host has some work in hand, and no step is handed over
        if attached:
            Path("proj.py").write_text(HOST)
            processes.python("-m", "celery", "-A", "proj", "worker", "--without-mingle", "-c", "1", env=env)
        else:
            processes.worker("tests.engine.backlog_app", "--concurrency", 1, env=env)

    def start(self, label, count=1, waits_for="", steps=1, tenant=None, **options):
        inputs = {"label": label, "waits_for": waits_for, "steps": steps}
        client = Client.from_settings(self.journal.settings, tenant=tenant)
        return [client.start("job", inputs, **options) for _ in range(count)]

    def block(self, workflow="blocker", **inputs):
        self.client.start(workflow, inputs)
        wait_until(Path("holding").exists)

    def order(self, until):
        """Frees the slot, and gives the labels of the steps that have run by the time these all have."""
        wait_until(lambda: not query(Transaction.exists)(self.journal, NOT_YET_DUE))
        Path("order").touch()
        Path("go").touch()
        wait_until(lambda: Counter(Path("order").read_text().split()) >= Counter(until), 120)
        return Path("order").read_text().split()


@pytest.fixture(params=["redis", "no broker", "sqlite", "attached"])
def shop(request, processes, tmp_path):
    url = f"sqlite:///{tmp_path}/journal.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    broker_url = request.getfixturevalue("redis_url") if request.param in ("redis", "attached") else None
    return Shop(processes, url, broker_url, request.param == "attached")


on_redis = pytest.mark.parametrize("shop", ["redis"], indirect=True)


@pytest.mark.parametrize("backlog", ["runs", "steps"])
def test_what_is_urgent_overtakes_a_backlog(shop, backlog):
    (timer,), (held,) = shop.start("timer", waits_for="timer"), shop.start("approved", waits_for="approval")
    (listener,) = shop.start("signalled", waits_for="signal")
    for run, status in ((timer, "sleeping"), (held, "paused"), (listener, "sleeping")):
        wait_for_status(run, status)
    if backlog == "runs":
        shop.block()
        shop.start("noisy", MANY)
    else:
        shop.block("blocking_fan", label="noisy", steps=MANY)
    statement(Transaction.run)(shop.journal, "UPDATE ripstop_steps SET due_at = 1 WHERE waits_for = 'time'")
    shop.client.approve(shop.client.approvals(held.id)[0].id, by="manager")
    listener.signal("go")
    shop.start("high", priority="high")
    shop.start("quiet", tenant="quiet")

    urgent = ["timer", "approved", "signalled", "high", "quiet"]
    order = shop.order(urgent)

    assert max(map(order.index, urgent)) < len(urgent) + shop.slack


@on_redis
def test_priorities_go_in_order_and_the_lowest_makes_progress(shop):
    shop.block()
    shop.start("low", 10, priority="low")
    shop.start("normal", 60)
    shop.start("high", 15, priority="high")
    order = shop.order({"low": 10, "normal": 60, "high": 15})
    assert order[:15] == ["high"] * 15
    assert 2 <= order[:75].count("low") <= 4


@on_redis
def test_low_priority_makes_progress_among_steps_that_outlast_a_look_at_the_backlog(shop):
    shop.block()
    shop.start("low", priority="low")
    for _ in range(40):
        shop.client.start("slow", {"label": "normal"})
    assert 15 <= shop.order({"low": 1}).index("low") <= 25


@on_redis
def test_jobs_in_reserve_go_back_when_jobs_turn_slow(shop):
    shop.block()
    shop.start("quick", MANY)
    shop.client.start("job", {"label": "stalled", "waits_for": "gate"})
    shop.start("later", MANY)
    shop.order({"quick": 1})
    wait_until(Path("at-gate").exists)
    shop.start("high", priority="high")
    wait_until(lambda: not query(Transaction.exists)(shop.journal, IN_RESERVE))
    before = len(shop.order({}))
    Path("gate").touch()
    assert shop.order({"high": 1}).index("high") <= before + 1


def test_a_run_keeps_its_place_when_more_of_its_steps_settle(app, client):
    @app.workflow
    async def listener(ctx):
        await asyncio.gather(ctx.receive("one"), ctx.receive("two"))

    with app.worker():
        wait_for_status(run := client.start(listener), "sleeping")
    due_at = partial(query(Transaction.value), client._connection.journal, float, "SELECT due_at FROM ripstop_runs")
    run.signal("one")
    first = due_at()
    run.signal("two")
    assert due_at() == first


@on_redis
def test_tenants_take_turns(shop):
    shop.block()
    for tenant in "abc":
        shop.start(tenant, 30, tenant=tenant)
    first = Counter(shop.order(dict.fromkeys("abc", 30))[:45])
    assert all(12 <= first[tenant] <= 18 for tenant in "abc")


@on_redis
def test_more_tenants_than_one_look_finds_all_get_a_turn(shop):
    tenants = [f"tenant-{number}" for number in range(80)]
    shop.block()
    for tenant in tenants:
        shop.start(tenant, 4, tenant=tenant)
    assert set(shop.order(dict.fromkeys(tenants, 2))[:160]) == set(tenants)


@on_redis
def test_runs_under_way_are_finished_before_more_begin(shop):
    shop.block()
    for number in range(40):
        shop.start(f"run-{number}", steps=10)
    order = shop.order({f"run-{number}": 10 for number in range(40)})
    statuses = Counter(order[:100])
    assert sum(count == 10 for count in statuses.values()) >= 5


@on_redis
def test_children_have_their_parents_priority(shop):
    shop.block()
    shop.start("noisy", MANY)
    shop.client.start("parent", {"label": "child", "children": 10}, priority="high")
    assert shop.order({"child": 10})[:20].count("child") == 10


@on_redis
def test_a_worker_that_has_caught_up_takes_messages_again(shop, redis):
    shop.block()
    runs = shop.start("noisy", MANY)
    with redis.client() as broker:
        wait_until(lambda: broker.llen("ripstop.default") == 0)
        shop.order({"noisy": MANY})
        assert {run.wait(30) for run in runs} == {"succeeded"}
        wait_until(lambda: any(client["cmd"] == "brpop" and "b" in client["flags"] for client in broker.client_list()))


def test_priority_counts_in_the_line_for_a_steps_seat(app, client, gate):
    order = []

    @app.step(concurrency=1)
    def call(label: str) -> None:
        order.append(label)
        gate.wait(60)

    @app.workflow
    async def caller(ctx, label: str):
        await ctx.step(call, label)

    with app.worker():
        runs = [client.start(caller, {"label": "first"})]
        wait_until(lambda: order)
        for priority in ("low", "normal", "high"):
            runs.append(client.start(caller, {"label": priority}, priority=priority))
            wait_until(runs[-1].steps)
        gate.set()
        assert {run.wait(30) for run in runs} == {"succeeded"}
    assert order == ["first", "high", "normal", "low"]
