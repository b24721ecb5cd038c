"""What an erasure takes, what it refuses, and how it goes on after an interruption."""

import asyncio
import io
import json
import sqlite3
from contextlib import closing
from itertools import count
from types import SimpleNamespace

import pytest

from ripstop import App, AsyncClient, Client, Conflict, InvalidValue, Ladder, Memory, NotFound, Rung
from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.erasure import erasing, plan
from ripstop.testing import Harness, ScriptedModel, answer, approve, call
from tests.erasure.shop import ANA, BO
from tests.release.test_format_1 import app, changes, payments  # noqa: F401
from tests.upkeep.test_encryption import stored_rows

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_it_refuses_open_runs_and_unknown_outcomes_and_changes_nothing(shop, database_url):
    shop.start("join", "over", user=BO, email=BO)
    shop.start("join", "asking", user=BO, email="cy@example.com", note="ask")
    shop.faults.append(shop.unknown)
    shop.start("join", "doubt", user=BO, email="di@example.com").terminate()
    shop.start("drive", "parent", number=0, wait=True)
    (child,) = shop.client.runs(parent="parent")
    before = stored_rows(database_url)
    with pytest.raises(Conflict, match=r"asking \(paused\).*ripstop cancel.*welcome#1 of run doubt.*ripstop resolve"):
        shop.client.erase(user=BO)
    with pytest.raises(Conflict, match=r"would be erased: parent\."):
        shop.client.erase(run=child.id)
    assert len(shop.client.erase(user=BO, dry_run=True).obstacles) == 2
    assert stored_rows(database_url) == before


@pytest.mark.parametrize("act", ["retry", "fork"])
def test_a_run_that_is_taken_up_after_the_plan_is_not_erased_and_none_is_after_the_mark(shop, monkeypatch, act):
    run, begin = shop.start("join", "one", user=ANA, email=ANA, fail=True), erasing.Erasure.carry_out
    take_up = {"retry": run.retry, "fork": lambda: run.fork("welcome#1")}[act]
    with monkeypatch.context() as patch:
        patch.setattr(erasing.Erasure, "carry_out", lambda self: (take_up(), begin(self)))
        with pytest.raises(Conflict, match=r"Nothing was erased\. These runs were retried or forked"):
            shop.client.erase(user=ANA)
    shop.work(run)
    assert {each.status for each in shop.client.runs()} == {"failed"}
    assert [each for each in shop.client.export() if each["record"] == "erasure"] == []

    monkeypatch.setattr(erasing, "_outlast_writers", lambda journal: take_up())
    with pytest.raises(Conflict, match="what run one recorded was erased"):
        shop.client.erase(user=ANA)


def test_it_goes_on_after_an_interruption_at_any_batch(shop, monkeypatch):
    monkeypatch.setattr(plan.parts, "__defaults__", (1,))
    monkeypatch.setattr(plan, "PAGE", 2)
    root = shop.start("drive", "root", labels={"order": "81"}, number=0)
    shop.work(root.fork(root.steps()[0].key, repeat_effects=True))
    shop.start("join", "reuser", email=ANA)
    apply, calls = erasing.Erasure._apply, count()

    def apply_until_a_change(self, tx, task, done):
        if done - task.counts:
            raise KeyboardInterrupt
        apply(self, tx, task, done)

    monkeypatch.setattr(erasing.Erasure, "_apply", apply_until_a_change)
    while next(calls) < 20:
        try:
            shop.client.erase(labels={"order": "81"})
            break
        except KeyboardInterrupt:
            continue
    assert [each.id for each in shop.client.runs()] == ["reuser"]
    assert shop.places(ANA) == {"runs.inputs", "runs.result"}
    records = [each for each in shop.client.export() if each["record"] == "erasure"]
    assert [each["outcome"] for each in records] == ["unfinished"] * 5 + ["finished"]
    assert sum(each["details"].get("runs", 0) for each in records) == 4


def test_an_erased_id_starts_nothing_and_a_worker_sees_no_lost_commit(shop, caplog):
    shop.start("join", f"ticket-{ANA}", email=ANA)
    shop.client.erase(run=f"ticket-{ANA}")
    with pytest.raises(Conflict, match="was erased"):
        shop.client.start("join", {"email": ANA}, id=f"ticket-{ANA}")
    with pytest.raises(Conflict, match="is taken"):
        Client(shop.url, tenant="acme").start("join", {"email": ANA}, id=f"ticket-{ANA}")
    with pytest.raises(NotFound):
        shop.client.erase(run=f"ticket-{ANA}")
    assert shop.places(ANA) == set()
    shop.journal.database.engine.dispose()
    assert shop.start("join", email=BO).status() == "succeeded"
    assert query(Transaction.value)(shop.journal, float, "SELECT restored_at FROM ripstop_journal") is None
    assert "gone back in time" not in caplog.text


@on_sqlite
def test_a_schedule_is_named_and_does_not_repeat_an_erased_tick(shop):
    with Harness(shop.app) as harness:
        harness.client.schedule("daily", "join", {"email": ANA}, every="1d", labels={"who": ANA})
        tick = harness.client.schedules()[0].next_at
        harness.run("join", {"email": ANA}, id=f"daily-{tick:%Y%m%dT%H%M%SZ}", labels={"who": ANA})
        left = " ".join(harness.client.erase(labels={"who": ANA}).left)
        assert "will start more such runs: daily" in left
        assert f"{ANA} stays in these schedules: daily" in left
        harness.skip("25h")
        assert harness.client.runs() == []
        harness.skip("1d")
        assert [each.result for each in harness.client.runs()] == ["ResultErased, happened=True"]


@on_sqlite
def test_the_ancestors_that_an_erased_childs_error_reached_are_named(shop):
    @shop.app.workflow
    async def nest(ctx, depth: int) -> None:
        await (ctx.child("nest", {"depth": depth - 1}) if depth else ctx.child("join", {"email": ANA, "fail": True}))

    shop.start("nest", "top", depth=1)
    (middle,), (child,) = shop.client.runs(parent="top"), shop.client.runs(workflow="join")
    assert f"stays there: {middle.id}, top." in shop.client.erase(run=child.id).left[1]
    shop.client.erase(run="top")
    assert shop.places(ANA) == set()


def test_a_tenant_erases_only_its_own(shop):
    acme, zeta = Client(shop.url, tenant="acme"), Client(shop.url, tenant="zeta")
    for id, client in {"none": None, "acme": acme, "zeta": zeta}.items():
        shop.start("join", id, user=ANA, client=client, email=ANA)
    with pytest.raises(NotFound):
        acme.erase(run="zeta")
    done = acme.erase(user=ANA)
    assert (done.runs, done.left) == (["acme"], [])
    assert (zeta.key(f"welcome:{ANA}").result, acme.key(f"welcome:{ANA}").erased) == (f"Sent to {ANA}", True)
    done = shop.client.erase(user=ANA)
    assert (done.runs, ["zeta" in line for line in done.left]) == (["none"], [True])
    assert asyncio.run(AsyncClient(shop.url).erase(run="zeta")).tenant == "zeta"
    assert shop.places(ANA) == set()
    assert [each["tenant"] for each in acme.export()] == ["acme"]


@on_sqlite
def test_the_listing_owns_up_to_an_address_without_spaces_around_it_and_to_a_tenants_limit(shop):
    @shop.app.step(rate="9/h", rate_key="{email}")
    def pay(email: str) -> None: ...

    @shop.app.workflow
    async def paying(ctx) -> None:
        await ctx.step(pay, ANA)

    acme = Client(shop.url, tenant="acme")
    shop.start("paying", client=acme)
    acme.prune(0)
    for number, note in enumerate([f"请联系{ANA}获取", "mailto%3Aana%40example.com", f"\\u003c{ANA}", f"di{ANA}"]):
        shop.start("join", f"r{number}", client=acme, email=BO, note=note)
    limits, runs = acme.erase(user=ANA).left
    assert ["limits that still bind (1)" in limits, "in these runs: r0, r1, r2." in runs] == [True, True]


@on_sqlite
def test_what_people_mistype_is_refused_or_named(shop):
    erase = shop.client.erase
    shop.start("join", "one", user="Ana Lee", labels={"Order": "A 81"}, email=ANA)
    shop.start("join", "two", user="ana lee", email=BO)
    for wrong in ({}, {"run": "one", "user": "Ana Lee"}, {"labels": {}}, {"user": " "}, {"labels": "Order"}):
        with pytest.raises(InvalidValue):
            erase(**wrong)
    with pytest.raises(NotFound, match="Did you mean 'Ana Lee', 'ana lee'"):
        erase(user="ANA  LEE")
    with pytest.raises(NotFound, match="Did you mean 'Order=A 81'"):
        erase(labels={"order": "a81"})
    done = erase(user=" Ana Lee ")
    assert done.runs == ["one"]
    assert ["'ana lee' differs" in done.left[0], "not searched" in done.left[1]] == [True, True]


@on_sqlite
def test_writers_get_their_turns_while_a_reader_keeps_the_wal_from_being_emptied(shop, monkeypatch):
    shop.start("join", "one", email=ANA)
    with closing(sqlite3.connect(shop.url.removeprefix("sqlite:///"), isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM ripstop_runs").fetchone()
        monkeypatch.setattr(erasing, "_CHECKPOINT_TRIES", 2)
        monkeypatch.setattr(erasing, "time", SimpleNamespace(sleep=lambda _: shop.client.start("join", {"email": BO})))
        assert "another process is reading it" in shop.client.erase(run="one").left[0]
    assert len(shop.client.runs()) == 2


@on_sqlite
def test_the_command_lists_and_asks(shop, command, monkeypatch):
    shop.start("join", "one", user=ANA, email=ANA)
    shop.start("join", "two", email=ANA)
    code, output = command("erase", "--user", ANA)
    assert code == 1
    for part in ("runs: 1", f"  welcome:{ANA}", "welcome#1 of run two", "stays in these runs: two", "add --yes"):
        assert part in output
    assert json.loads(command("erase", "one", "--dry-run", "--json")[1])["runs"] == ["one"]

    def typing(text, meanwhile=lambda: None):
        monkeypatch.setattr("sys.stdin", keyboard := io.StringIO())
        keyboard.isatty, keyboard.readline = lambda: True, lambda: (meanwhile(), text)[1]
        monkeypatch.setattr("sys.stderr.isatty", lambda: True)
        return command("erase", "--user", ANA, "--by", "dpo")

    assert typing("\n")[0] == 1
    assert "came after the listing: new" in typing("y\n", lambda: shop.start("join", "new", user=ANA, email=BO))[1]
    assert "Erased runs: 2" in typing("y\n")[1]
    assert "erased by dpo" in command("show", "two")[1]
    assert command("erase", "two", "--yes")[0] == 0
    assert shop.places(ANA) == set()


def test_a_session_goes_on_without_an_erased_turn_and_a_pruned_runs_key_is_found_through_it():
    desk = App()

    @desk.step(key="refund:{order}", approval=True)
    def refund(order: str) -> str:
        return order

    agent = desk.agent("clerk", model=ScriptedModel.model, tools=[refund], memory=Memory(embedding="scripted"))

    def reply(messages):
        return call("refund", {"order": messages[-1]["content"]}) if messages[-1]["role"] == "user" else "Done."

    with Harness(desk, model=reply, decisions={"refund": approve()}) as harness:
        client = harness.client

        def say(order):
            harness.run(agent, {"prompt": order, "session": "talk", "user": "u1"}, id=f"run-{order}")

        say("secret")
        say("second")
        assert "may quote them, in these runs: run-second" in client.erase(run="run-secret").left[0]
        say("third")
        assert "secret" not in repr([harness.model_requests[-1], *client.export("run-third")])
        assert "a turn that was erased" in repr(client.get("run-third").steps())
        assert [turn.run for turn in client.session_turns("talk", user="u1")] == ["", "run-second", "run-third"]
        client.prune(0)
        done = client.erase(user="u1")
        assert (done.keys, done.sessions, client.sessions()) == (["refund:second", "refund:third"], ["talk"], [])


def test_a_ledger_is_not_sealed_anew_with_another_key():
    desk = App(ledger_key="a key for tests, of 32 letters or more")
    agent = desk.agent("judge", model=ScriptedModel.model)
    choice = desk.decision("choice", agent=agent, choices=["yes", "no"], ladder=Ladder([Rung("watch", "blind")]))

    @desk.workflow
    async def judged(ctx) -> None:
        await ctx.decide(choice, note=ANA)

    with Harness(desk, model='{"choice": "yes", "reasoning": "So."}', decisions={"choice": answer("yes")}) as harness:
        harness.run(judged, id="one")
        keyless = Client(harness.client._connection.journal.database.url)
        with pytest.raises(Conflict, match=r"Nothing was erased.*RIPSTOP_LEDGER_KEY"):
            keyless.erase(run="one")
        harness.client.ladders.reset("choice")
        assert harness.client.erase(run="one").counts["cases"] == 1
        assert harness.client.ladders.verify("choice") == 1
        assert ANA not in repr(stored_rows(keyless._connection.settings.database_url))


def test_only_the_group_with_the_users_very_name_is_removed():
    desk = App()
    agent, ladder = desk.agent("judge", model=ScriptedModel.model), Ladder([Rung("watch", "blind")])
    choice = desk.decision("choice", agent=agent, choices=["yes", "no"], ladder=ladder, group_by="who")

    @desk.workflow
    async def judged(ctx, who: str) -> None:
        await ctx.decide(choice, who=who)

    with Harness(desk, model='{"choice": "yes", "reasoning": "So."}', decisions={"choice": answer("yes")}) as harness:
        for who in ("acme-1234", "big-acme-1234"):
            harness.run(judged, {"who": who}, user=who)
        harness.client.erase(user="acme-1234")
        assert [each.group for each in harness.client.ladders.standings("choice")] == ["big-acme-1234"]


def test_what_format_1_stored_is_erased(app, empty_database_url):  # noqa: F811
    client, user = app.client(), "customer-81"
    listing = client.erase(user=user, dry_run=True)
    assert sorted(listing.runs) == ["aide-finished", "aide-paused", "stored-paused"]
    for id in ("aide-paused", "stored-paused"):
        client.get(id).terminate()
    assert not [line for line in client.erase(user=user).left if "stays in" in line]
    assert user not in repr(stored_rows(empty_database_url))
    assert client.memories() == []
    assert client.erase(run="python-finished").keys == ["refund:python-finished"]
    assert client.key("refund:python-finished").state == "done"
