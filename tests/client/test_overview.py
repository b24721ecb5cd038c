import json

import pytest

from ripstop import App, Client
from ripstop.cli import main
from ripstop.journal import roster
from ripstop.journal.db.transactions import Transaction, transaction
from ripstop.journal.encryption.keyring import new_key
from ripstop.journal.lifecycle.backlogs import Served
from ripstop.journal.search import indexing
from ripstop.testing import ScriptedModel, call
from tests.support.waiting import wait_until


def desk(url, broken, keys=()):
    app = App(url, "", encryption_keys=keys)

    @app.step(effect="read", retries=0)
    def lookup(order: int) -> str:
        """Look up an order."""
        if order in broken:
            raise broken[order]
        return "found"

    @app.step(queue="gpu")
    def render() -> None: ...

    clerk = app.agent("clerk", model=ScriptedModel.model, tools=[lookup])

    @app.workflow
    async def ticket(ctx, order: int) -> str:
        return await ctx.step(lookup, order)

    @app.workflow
    async def chat(ctx) -> str:
        return await ctx.agent(clerk, "Where is it?")

    @app.workflow
    async def poster(ctx) -> None:
        await ctx.step(render)

    return app


@pytest.mark.parametrize("keys", [(), (new_key(),)], ids=["plain", "encrypted"])
def test_failures_are_grouped_and_follow_retries(database_url, keys):
    broken = {n: ValueError(f"Order A-{n} has no IBAN") for n in (1, 2, 3)} | {4: KeyError("iban")}
    client = (app := desk(database_url, broken, keys)).client()

    def groups():
        found = client.overview()
        assert [it.runs for it in found.failures] == [len(client.runs(error=it.id)) for it in found.failures]
        return [[run.id for run in client.runs(error=it.id)] for it in found.failures]

    with ScriptedModel([call("lookup", {"order": 1}), "It is on its way."]), app.worker():
        for n in range(5):
            client.start("ticket", {"order": n}, id=f"t{n}").wait(30)
        client.start("chat", id="chat").result(30)
        for _ in range(2):
            found = client.overview()
            assert groups() == [["t3", "t2", "t1"], ["t4"]]
            assert (found.runs["failed"], found.runs["succeeded"]) == (4, 2)
            assert found.failures[0].error.endswith("Order … has no IBAN") and found.failures[0].newest == "t3"
            assert [(it.tool, it.runs) for it in found.failed_tools] == [("lookup", 1)]
            assert [run.id for run in client.runs(failed_tool="lookup")] == ["chat"]
            sum(indexing.batches(client._connection.journal))
        broken[1] = broken.pop(4)
        for id in ("t1", "t4"):
            client.get(id).retry()
            client.get(id).wait(30)
    assert groups() == [["t3", "t2"], ["t1"]]
    for other in (client.overview(since="2999-01-01"), app.client(tenant="north").overview()):
        assert not (other.failures or other.failed_tools or any(other.runs.values()))


def test_a_damaged_run_does_not_stop_the_overview(database_url):
    client = (app := desk(database_url, {1: KeyError("iban")}, [new_key()])).client()
    with app.worker():
        client.start("ticket", {"order": 1}).wait(30)
    for column, error in (("inputs", "KeyError: 'iban'"), ("error", "Its error is damaged.")):
        damage = f"UPDATE ripstop_runs SET {column} = substr({column}, 1, 40)"
        transaction(Transaction.run)(client._connection.journal, damage)
        assert client.overview().failures[0].error.endswith(error)


def test_workers_and_the_work_that_none_of_them_serves(database_url, monkeypatch, capsys):
    client = (app := desk(database_url, {})).client()
    client.start("poster")
    client.start("ticket", delay="1h")
    client.start("retired")
    Client(database_url, "", tenant="north").start("ticket", queue="slow")
    with app.worker(queues=["default"]):
        wait_until(lambda: client.overview().live_workers and any(it.step for it in client.overview().unserved))
        found, theirs = client.overview(), Client(database_url, "", tenant="north").overview()
    assert sorted(it.reason for it in found.unserved) == [
        "No live worker is on the queue gpu.",
        "No live worker is on the queue slow.",
        "No live worker on the queue default has the workflow retired.",
    ]
    queues = [(it.name, it.runs, it.steps, it.workers) for it in found.queues]
    assert queues == [("default", 1, 0, 1), ("gpu", 0, 1, 0), ("slow", 1, 0, 0)]
    assert ([it.name for it in theirs.queues], theirs.workers, theirs.live_workers) == (["slow"], [], 1)
    wait_until(lambda: not client.overview().workers)

    roster.report(client._connection.journal, "killed", Served([], ["retired@0"], ["default"]), 4, 1, False)
    monkeypatch.setattr(roster, "SILENT_AFTER", -1)
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", database_url)

    def status(*options):
        with pytest.raises(SystemExit, match="0"):
            main(["status", *options])
        return " ".join(capsys.readouterr().out.split())

    assert all(words in status() for words in ("3 queued", "killed silent", "1 run of retired", "No worker is live"))
    assert json.loads(status("--json"))["workers"][0]["status"] == "silent"
