import threading
from contextlib import suppress

import pytest
import sqlalchemy

from ripstop import (
    App,
    Approval,
    KeyConflict,
    Knowledge,
    Ladder,
    Memory,
    MissingKey,
    Rejected,
    Rung,
    StepFailed,
    UsageError,
)
from ripstop.features import SCHEMA, rotate_keys
from ripstop.journal.db.schema import open_database
from ripstop.journal.encryption import payloads, required_keys, rotation
from ripstop.journal.encryption.keyring import LOOKUP_MARK, MARK, new_key
from ripstop.journal.lifecycle import claims
from ripstop.journal.records import Hint
from ripstop.journal.tables.columns import Stored
from ripstop.kernel import codec
from ripstop.runtime.dispatch import Job
from ripstop.testing import ScriptedModel, call
from ripstop.testing.inline_worker import JobQueue, inline_worker
from ripstop.tools import RestServer
from tests.support.tool_servers import RestMock
from tests.support.waiting import wait_until

SECRET = "hush hush"  # base64 has no space, so no ciphertext has this by chance
OLD, NEW = new_key(), new_key()


def stored_rows(url):
    """Every column of every table that the database has, declared or not."""
    with open_database(url).engine.connect() as connection:
        return {
            name: connection.exec_driver_sql(f"SELECT * FROM {name}").mappings().all()
            for name in sqlalchemy.inspect(connection).get_table_names()
        }


def stored_payloads(url, kind=Stored.PAYLOAD):
    return {
        (table, column): [row[column] for row in rows if row[column] is not None]
        for table, rows in stored_rows(url).items()
        if table in SCHEMA.tables
        for column in payloads.columns_of(table, kind)
    }


def key_ids(url):
    return {
        text[:12] if text.startswith(MARK) else "plain" for texts in stored_payloads(url).values() for text in texts
    }


def echoing(url, *keys, effect=lambda: None):
    app = App(url, encryption_keys=keys)

    @app.step
    def echo(text: str) -> str:
        effect()
        return text

    @app.workflow
    async def twice(ctx, text: str) -> str:
        return await ctx.step(echo, await ctx.step(echo, text))

    @app.workflow
    async def patient(ctx, text: str) -> str:
        return await ctx.step(echo, text) + await ctx.receive("more")

    return app


def test_nothing_marked_is_in_a_dump(database_url, tmp_path):
    app = echoing(database_url, NEW)

    limits = {"concurrency": 1, "concurrency_key": "{note}", "rate": "100/h", "rate_key": "{note}"}

    @app.step(key=f"{SECRET}:{{order}}", approval=Approval(editable=["note"]), **limits)
    def pay(order: int, note: str) -> str:
        return note

    @app.step(effect="read", retries=1, backoff=0)
    def fail(note: str) -> None:
        raise ValueError(note)

    agent = app.agent("clerk", model=ScriptedModel.model, instructions=SECRET, tools=[app.registry.steps["echo"]])

    @app.workflow
    async def everything(ctx, text: str, again: bool = False) -> list[str]:
        if not again:
            await ctx.continue_as_new({"text": text, "again": True})
        heard = [await ctx.step(pay, 1, text), await ctx.step(pay, 1, text), await ctx.ask(text)]
        heard += [await ctx.receive("word"), await ctx.child("twice", {"text": text})]
        heard.append(await ctx.agent(agent, text, session="talk"))
        with suppress(StepFailed):
            await ctx.step(fail, text)
        await ctx.step(pay.options(approval=False), 2, text)
        with suppress(KeyConflict):
            await ctx.step(pay, 2, "another note")
        await ctx.release_key(f"{SECRET}:2")
        with suppress(Rejected):
            await ctx.step(pay.options(approval=Approval(approvers=2)), 3, text)
        return heard

    @app.workflow
    async def broken(ctx) -> None:
        await ctx.step(app.registry.steps["echo"], SECRET)
        await ctx.step(fail, SECRET)

    aide = app.agent("aide", model=ScriptedModel.model, memory=Memory(embedding="scripted"))
    judge = app.agent("judge", model=ScriptedModel.model)
    ladder = Ladder([Rung("watch", "blind")])
    choice = app.decision("choice", agent=judge, choices=["yes", "no"], ladder=ladder, remember={"note": str})

    @app.workflow
    async def judged(ctx) -> str:
        return (await ctx.decide(choice, note=SECRET)).choice

    @app.workflow(concurrency=1, concurrency_key="{text}")
    async def seated(ctx, text: str) -> None:
        await ctx.receive("never")

    app.schedule("yearly", "twice", {"text": SECRET}, cron="@yearly")
    client = app.client()
    with ScriptedModel([call("echo", {"text": SECRET}), SECRET]), app.worker():
        run = client.start("everything", {"text": SECRET})
        assert [run.signal("word", SECRET, id=SECRET) for _ in range(2)] == [True, False]
        (approval,) = wait_until(client.approvals)
        client.approve(approval.id, by="manager", edit={"note": f"{SECRET}!"}, comment=SECRET)
        (question,) = wait_until(client.approvals)
        client.answer(question.id, SECRET, by="manager")
        client.approve(wait_until(client.approvals)[0].id, by="deputy", comment=SECRET)
        client.reject(wait_until(client.approvals)[0].id, by="manager", comment=SECRET)
        assert run.result(50) == [f"{SECRET}!"] * 2 + [SECRET] * 4
        assert (failed := client.start("broken")).wait(30) == failed.fork().wait(30) == "failed"
        assert client.trigger_schedule("yearly").result(30) == SECRET
        assert wait_until(client.start(seated, {"text": SECRET}).steps)
        assert client.start("twice", {"text": SECRET}, id="erased").result(30) == SECRET
        client.erase(run="erased")
        case = client.start("judged")
        client.answer(wait_until(client.approvals)[0].id, "yes", by="manager")
        assert case.result(30) == "yes"

    (tmp_path / "note.md").write_text(f"# {SECRET}\n\n{SECRET}")
    (passage,) = client.knowledge.search(Knowledge("note.md", embedding="scripted", retrieval="ensemble"), SECRET)
    assert passage.place == SECRET
    with RestMock() as shop:
        shop.schema = 200, [{"name": "get_order", "description": SECRET}]
        app.use(RestServer("shop", shop.url))
        app.client().tools.set_examples("get_order", [SECRET])
        shop.schema = 500, b""
        app.client().tools.refresh()
    client.agents.create("desk", f"Find orders, {SECRET}", selection="keyword")
    with ScriptedModel([call("save_memory_fact", {"fact": SECRET}), SECRET]), app.worker():
        client.start(aide, {"prompt": SECRET, "user": "ana"}).result(30)
    assert [each.fact for each in client.memories()] == [SECRET]

    dump = repr(stored_rows(database_url))
    assert SECRET not in dump
    call_made = {"order": 1, "note": SECRET}
    for guess in (call_made, ["pay", call_made], {"key": f"{SECRET}:2"}):
        assert codec.digest(guess) not in dump
    for column, texts in stored_payloads(database_url, Stored.LOOKUP).items():
        assert {text[0] for text in texts} == {LOOKUP_MARK}, column
    assert [column for column, texts in stored_payloads(database_url).items() if not texts] == [
        ("ripstop_keys", "error")
    ]
    (only,) = key_ids(database_url)
    assert only.startswith(MARK)
    shown = repr(
        [client.runs(), run.steps(), list(client.export()), client.schedules(), list(run.events(follow=False))]
    )
    assert SECRET in shown
    assert MARK not in shown
    assert repr(LOOKUP_MARK)[1:-1] not in shown
    assert {step.business_key for step in run.steps()} == {None, *(f"{SECRET}:{order}" for order in (1, 2, 3))}


def test_a_plain_journal_is_encrypted_and_rotated_under_a_worker(database_url, command, monkeypatch):
    monkeypatch.setattr(rotation, "_PAGE", 2)
    assert echoing(database_url).run("twice", {"text": SECRET}, id="plain") == SECRET
    assert command("db", "rotate")[0] == 2
    echoing(database_url, OLD).client().start("patient", {"text": SECRET}, id="open")
    assert len(key_ids(database_url)) == 2

    new = command("db", "key")[1].strip()
    monkeypatch.setenv("RIPSTOP_ENCRYPTION_KEYS", f" {new}, {OLD}\r\n")
    with echoing(database_url, new, OLD).worker():
        wait_until(lambda: command("db", "rotate")[0] == 0)
    assert len(key_ids(database_url)) == 1
    assert SECRET not in repr(stored_rows(database_url))
    assert ": 0." in command("db", "rotate")[1]

    app = echoing(database_url, new)
    with app.worker():
        app.client().get("open").signal("more", "!")
        assert [app.client().get(id).result(30) for id in ("plain", "open")] == [SECRET, f"{SECRET}!"]


@pytest.mark.parametrize("keys", [(), (OLD,)], ids=["missing", "wrong"])
def test_a_process_without_the_key_is_refused_and_changes_nothing(database_url, keys):
    echoing(database_url, NEW).client().start("twice", {"text": SECRET}, id="run")
    before, app = stored_rows(database_url), echoing(database_url, *keys)
    for attempt in (app.worker().__enter__, app.client().runs, lambda: app.client().start("twice", {"text": ""})):
        with pytest.raises(MissingKey, match=r"encrypted with key \w{8}, and RIPSTOP_ENCRYPTION_KEYS"):
            attempt()
    assert stored_rows(database_url) == before


def test_a_running_worker_that_lacks_a_new_key_finishes_its_step_and_claims_no_more(database_url, caplog):
    gate, calls = threading.Event(), []
    stale = echoing(database_url, effect=lambda: (calls.append("stale"), gate.wait(30)))
    fresh = echoing(database_url, NEW, effect=lambda: calls.append("fresh"))
    stale_client = stale.client()
    with stale.worker():
        stale_client.start("twice", {"text": SECRET}, id="run")
        wait_until(lambda: calls)
        assert not rotate_keys(fresh.client()._connection.journal).done
        wait_until(lambda: "takes no work" in caplog.text)
        gate.set()
        run = fresh.client().get("run")
        wait_until(lambda: len(run.steps()) == 2)
    second = Hint("run", "echo#2", "step", "echo", "default", "echo")
    assert claims.claim(stale_client._connection.journal, second, "stale/0") is None
    with fresh.worker():
        assert run.result(30) == SECRET
    assert (calls, [step.attempts for step in run.steps()]) == (["stale", "fresh"], [1, 1])
    assert len(caplog.records) == 1


def test_a_worker_that_only_runs_plain_steps_keeps_its_key_listed(database_url, monkeypatch):
    """Or a rotation would take the key for unused, and retire it."""
    monkeypatch.setattr(required_keys, "RELIST_EVERY", 0)
    app = echoing(database_url, OLD)
    journal = app.client()._connection.journal
    worker = inline_worker(app.registry, journal, JobQueue(), lambda: 0.0)
    app.client().start("twice", {"text": SECRET}, id="run")
    first_step = worker.work(Job(Hint("run", None, "workflow", "twice", "default"))).successor
    with open_database(database_url).engine.begin() as connection:
        connection.exec_driver_sql("DELETE FROM ripstop_ciphers")
    worker.work(first_step)
    worker.stop()
    assert len(stored_rows(database_url)["ripstop_ciphers"]) == 1


def test_stopping_a_run_leaves_nothing_for_a_rotation(database_url):
    app = echoing(database_url, NEW)
    with app.worker():
        run = app.client().start("patient", {"text": SECRET})
        wait_until(lambda: run.status() == "sleeping")
        run.cancel(reason=SECRET)
        assert run.wait(30) == "cancelled"
    assert "plain" not in key_ids(database_url)


def test_a_key_in_ordinary_base64_is_the_same_key():
    assert App(encryption_keys="+/" * 21 + "A=").settings.encryption_keys == ("-_" * 21 + "A=",)


def test_a_malformed_key_is_refused_without_being_shown():
    with pytest.raises(UsageError, match="Key 2 of encryption_keys is not 32 bytes") as refusal:
        App(encryption_keys=f"{NEW},{OLD[:30]}").client()
    assert OLD[:30] not in str(refusal.value)
    assert NEW not in repr(App(encryption_keys=NEW).settings)
