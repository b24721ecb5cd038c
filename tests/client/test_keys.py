"""Releasing a business key lets its effect happen once more, and only once."""

import asyncio
import sqlite3
from types import SimpleNamespace

import pytest

from ripstop import App, AsyncClient, Conflict, InvalidValue, NotFound, RunFailed, WouldRepeat
from ripstop.journal.db.transactions import Journal, Transaction, query
from ripstop.journal.encryption.keyring import new_key
from ripstop.journal.lifecycle import key_releases
from ripstop.testing import Harness, crash_everywhere
from tests.support.refunds import Refunds
from tests.support.runs import open_approvals, wait_for_step


@pytest.fixture
def bank(app):
    bank = Refunds(app)
    with app.worker():
        yield bank
        bank.gate.set()


def released(client, *runs, **filters):
    return [each for each in client.export(*runs, **filters) if each["record"] == "release"]


def test_a_released_key_pays_again_under_a_new_idempotency_key(bank, client):
    assert [client.start("pay", id=id).result(30) for id in ("first", "second")] == ["re_1", "re_1"]
    key = client.key("refund:81")
    assert (key.state, key.run, key.step, key.result, key.releases) == ("done", "first", "refund#1", "re_1", [])

    assert client.release_key(" refund:81 ", by="ops", comment="The bank failed it.").state == "free"
    with pytest.raises(Conflict, match="free already"):
        client.release_key("refund:81")
    assert [client.start("pay", {"amount": 6}).result(30) for _ in range(2)] == ["re_2", "re_2"]
    assert len(set(bank.ledger)) == 2
    (release,) = client.key("refund:81").releases
    assert (release.by, release.comment, release.run, release.result) == ("ops", "The bank failed it.", "first", "re_1")


def test_a_key_in_use_is_not_released(bank, client):
    wait_for_step(run := client.start("pay", {"order": "slow"}, id="busy"), "refund#1", "running")
    with pytest.raises(Conflict, match="in use by step refund#1 of run busy"):
        client.release_key("refund:slow")
    assert client.start("undo", {"key": "refund:slow"}).result(30).startswith("Conflict: The key refund:slow is in use")
    assert (client.key("refund:slow").state, released(client)) == ("in_use", [])
    bank.gate.set()
    assert run.result(30) == client.key("refund:slow").result == "re_1"


def test_a_typo_or_another_tenant_releases_nothing(app, bank, client):
    app.client(tenant="acme").start("pay").result(30)
    for wrong, key in [(client, "refund:81"), (app.client(tenant="bolt"), "refund:81"), (client, "refund:%\0")]:
        with pytest.raises(NotFound, match="no key"):
            wrong.release_key(key)
    for bad in ("", None, 81, "x" * 1001):
        with pytest.raises(InvalidValue, match="The key is"):
            client.release_key(bad)
    assert client.start("undo").result(30) is False
    assert app.client(tenant="acme").start("undo").result(30) is True
    assert [each["tenant"] for each in released(client)] == ["acme"]
    assert released(app.client(tenant="bolt")) == []


def test_a_key_is_found_as_its_code_made_it_and_as_it_is_shown(bank, client):
    order = 'a"b\\c\n\0\ud800'
    (step,) = (run := client.start("pay", {"order": order})).result(30) and run.steps()
    assert client.key(f"refund:{order}") == client.key(step.business_key)
    assert client.start("undo", {"key": f"refund:{order}"}).result(30) is True


def test_a_release_forgets_a_rejection(bank, client):
    rejected = client.start("pay", {"amount": 500})
    client.reject(open_approvals(client, 1)[0].id, by="manager", comment="Too much")
    assert rejected.wait(30) == "failed"
    key = client.key("refund:81")
    assert (key.state, key.earlier.endswith("was rejected by manager: Too much")) == ("free", True)
    client.release_key("refund:81")
    assert client.start("pay").result(30) == "re_1"


def test_a_release_whose_reply_is_lost_leaves_the_next_call_alone(bank, client, monkeypatch):
    client.start("pay").result(30)
    attempt, free, freed = Journal.attempt, key_releases._free, []

    def lose_the_reply(journal, *arguments):
        result = attempt(journal, *arguments)
        if journal is client._connection.journal and freed == ["once"]:
            freed.append("lost")
            assert client.start("pay").result(30) == "re_2"
            raise sqlite3.OperationalError("database is locked")
        return result

    monkeypatch.setattr(key_releases, "_free", lambda *given, **who: free(*given, **who) or freed.append("once"))
    monkeypatch.setattr(Journal, "attempt", lose_the_reply)
    monkeypatch.setattr("ripstop.journal.db.transactions.is_transient", lambda error: "locked" in str(error))
    key = client.release_key("refund:81")
    assert (freed, key.state, key.result, len(key.releases)) == (["once", "lost"], "done", "re_2", 1)


def test_the_same_id_releases_once(bank, database_url):
    async def main():
        client = AsyncClient(database_url)
        for _ in range(3):
            await (await client.start("pay")).result(30)
            await client.release_key("refund:81", id="event-7")
        return await client.key("refund:81")

    key = asyncio.run(main())
    assert (key.result, len(key.releases), len(bank.ledger)) == ("re_2", 1, 2)


def test_a_workflow_releases_and_a_fork_may_not_do_so_again_unasked(bank, client):
    run = client.start("again")
    assert run.result(30) == ["re_1", "re_2", "re_2"]
    (release,) = client.key("refund:81").releases
    assert (release.by, release.by_run, release.result) == (None, run.id, "re_1")
    with pytest.raises(WouldRepeat) as refusal:
        run.fork("release_key")
    assert refusal.value.effects == ["release_key#1"]
    assert run.fork("sleep").result(30) == ["re_1", "re_2", "re_2"]
    assert run.fork("release_key", repeat_effects=True).result(30) == ["re_1", "re_3", "re_3"]


def test_a_workflow_releases_once_wherever_it_crashes():
    bank = Refunds(app := App(), reconcile=True, in_flight=0)

    def check(run):
        assert (run.status(), len(bank.ledger), len(set(bank.ledger))) == ("succeeded", 2, 2)

    crash_everywhere(app, "again", reset=bank.ledger.clear, check=check)


def test_a_release_that_is_never_awaited_fails_the_run():
    @(app := App()).workflow
    async def forgetful(ctx):
        ctx.release_key("refund:81")

    with Harness(app) as harness, pytest.raises(RunFailed, match=r"Write `await ctx.release_key"):
        harness.run(forgetful)


def test_the_export_has_a_release_after_its_run_is_pruned(bank, client):
    client.start("pay", id="paid").result(30)
    client.start("pay", {"order": "82"}, id="other").result(30)
    client.start("undo", id="undone").result(30)
    assert [len(released(client, id)) for id in ("paid", "undone", "other")] == [1, 1, 0]
    assert released(client, since="2999-01-01") == released(client, status="failed") == []
    assert client.prune("0s").runs == 3
    client.release_key("refund:82", by="ops", comment="Failed")

    by_workflow, by_person = client.export()
    assert (by_workflow["workflow"], by_workflow["details"]["by_run"]) == ("pay", "undone")
    expected = {"run": "other", "step": "refund#1", "by": "ops", "comment": "Failed", "outcome": "done"}
    expected |= {"result": "re_2", "business_key": "refund:82", "idempotency_key": bank.ledger[1]}
    assert expected.items() <= by_person.items()
    assert list(by_person) == list(by_workflow)


def test_keys_and_releases_lapse_with_a_key_retention():
    Refunds(app := App(key_retention="10d"))
    with Harness(app) as harness:
        harness.run("again")
        assert (harness.client.key("refund:81").state, harness.client.prune("0s").releases) == ("done", 0)
        harness.skip("11d")
        assert harness.client.key("refund:81").state == "free"
        assert (harness.client.prune("30d").releases, harness.client.prune("1d").releases) == (0, 1)


def test_a_release_is_encrypted(database_url):
    Refunds(app := App(database_url, encryption_keys=new_key()))
    app.run("pay")
    client = app.client()
    assert client.release_key("refund:81", comment="private").releases[0].comment == "private"
    (row,) = query(Transaction.all)(
        client._connection.journal, SimpleNamespace, "SELECT data || '' AS raw FROM ripstop_releases"
    )
    assert "private" not in row.raw
