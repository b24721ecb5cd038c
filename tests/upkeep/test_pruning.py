import json

import pytest

from ripstop import App, InvalidValue, OutcomeUnknown, UsageError
from ripstop.client import Pruned
from ripstop.journal import pruning
from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.lifecycle import leases, outcomes
from ripstop.journal.records import Hint, Succeeded
from ripstop.runtime.dispatch import Job
from ripstop.testing import Harness
from ripstop.testing.inline_worker import JobQueue, inline_worker
from tests.support.waiting import wait_until


def shop(url=None, **settings):
    app, paid = App(url, **settings), []

    @app.step(key="pay:{order}", concurrency=2, rate="2 per 90d")
    def pay(order: str) -> None:
        if order == "lost":
            raise OutcomeUnknown
        paid.append(order)

    @app.step
    def notify() -> str:
        return "sent"

    @app.workflow
    async def buy(ctx, order: str) -> None:
        ctx.patched("receipts")
        await ctx.step(pay, order)

    @app.workflow
    async def note(ctx) -> str:
        return await ctx.step(notify)

    @app.workflow
    async def family(ctx) -> None:
        await ctx.child(note, {})
        await ctx.receive("go")

    return app, paid


def test_only_what_nothing_needs_is_removed(database_url, command):
    app, paid = shop(database_url)
    client = app.client()
    with app.worker():
        client.start("buy", {"order": "1"}, id="done", labels={"shop": "north"}).result(30)
        (doubtful := client.start("buy", {"order": "lost"}, id="doubtful")).wait(30)
        doubtful.terminate()
        parent = client.start("family", id="parent")
        wait_until(lambda: len(parent.steps()) == 2)
        assert client.prune("1h") == Pruned()
        assert command("prune", "--older-than", "30")[0] == 2
        planned = json.loads(command("prune", "--older-than", "0s", "--dry-run", "--json")[1])
        assert planned == vars(removed := client.prune(0)) | {"dry_run": True}
        assert (removed.runs, removed.steps, removed.labels, removed.keys, removed.starts) == (1, 2, 1, 0, 0)

        client.start("buy", {"order": "1"}, id="done").result(30)
        assert paid == ["1"]
        parent.signal("go")
        parent.result(30)
        doubtful.resolve("pay", happened=True)
        assert "Removed runs: 4" in command("prune", "--older-than", "0s")[1]
    for table in ("runs", "steps", "entries", "signals", "labels"):
        assert query(Transaction.all)(client._connection.journal, dict, f"SELECT * FROM ripstop_{table}") == []


def test_workers_enforce_the_retention(database_url):
    app, _ = shop(database_url, retention="0.5s", key_retention="0.1s")
    client = app.client()
    with app.worker():
        client.start("buy", {"order": "1"})
        wait_until(lambda: not client.runs())
        wait_until(lambda: not query(Transaction.all)(client._connection.journal, dict, "SELECT key FROM ripstop_keys"))


def test_keys_and_rates_last_for_their_own_time(monkeypatch):
    monkeypatch.setattr(pruning, "_RUNS_A_BATCH", 1)
    monkeypatch.setattr(pruning, "_ROWS_A_BATCH", 1)
    app, paid = shop(key_retention="100d")
    with Harness(app) as harness:
        for order in "12":
            harness.run("buy", {"order": order})
        harness.skip("31d")
        assert harness.client.prune("30d") == Pruned(runs=2, steps=4)
        harness.start("buy", {"order": "3"})
        assert paid == ["1", "2"]
        harness.skip("70d")
        assert (paid, harness.client.prune("30d").keys) == (["1", "2", "3"], 2)
        harness.skip("90d")
        assert harness.client.prune("30d").lanes == 1


def test_a_pruned_tick_does_not_fire_again():
    app, _ = shop(retention="10min")
    app.schedule("hourly", "note", every="1h", missed="all")
    with Harness(app) as harness:
        harness.skip("3h5m")
        harness.deploy(app)
        harness.work()
        assert [run.id for run in harness.client.runs()] == ["hourly-20300101T030000Z"]


def test_late_news_of_a_pruned_run_is_harmless_even_to_a_run_with_its_id(database_url, caplog):
    app, _ = shop(database_url)
    client = app.client()
    journal, step = client._connection.journal, Hint("same", "notify#1", "step", "notify", "default", "notify")
    worker = inline_worker(app.registry, journal, JobQueue(), lambda: 0.0)

    def claimed():
        client.start("note", id="same")
        return worker.work(Job(step._replace(step=None, kind="workflow"))).successor

    worker.work(old := claimed())
    assert client.prune(0).runs == 1
    for hint in (step, step._replace(step=None), step._replace(kind="child")):
        assert not worker.work(Job(hint)).failed
    assert outcomes.record(journal, old.claim, Succeeded('"stale"')) is None

    new = claimed()
    assert leases.renew(journal, [old.claim, new.claim]) == [False, True]
    assert outcomes.record(journal, old.claim, Succeeded('"stale"')) is None
    worker.work(new)
    assert (client.get("same").result(5), caplog.text) == ("sent", "")
    worker.stop()


def test_the_setting_refuses_what_could_remove_too_much():
    assert App().settings.retention is App(retention="Off").settings.retention is None
    with pytest.raises(InvalidValue, match="no unit"):
        App(retention="30").client()
    with pytest.raises(UsageError, match="is zero"):
        App(retention="0").client()


def test_a_run_stays_while_its_lost_attempt_may_yet_take_its_key():
    with Harness(shop(key_retention="100d")[0]) as harness:
        harness.start("buy", {"order": "lost"}).resolve("pay", fail=True)
        harness.skip("99d")
        assert harness.client.prune("30d").runs == 0
        harness.skip("2d")
        assert harness.client.prune("30d").runs == 1
