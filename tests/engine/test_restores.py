"""A journal that has gone back in time asks before it repeats a `once` step."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress

import psycopg
import pytest

from ripstop import App, DatabaseUnavailable, NotDone, current_step
from ripstop.journal import lost_commits
from ripstop.journal.db.transactions import Transaction, statement
from ripstop.journal.lifecycle import restores
from tests.support.runs import open_approvals, step_named, wait_for_status
from tests.support.services import Postgres
from tests.support.waiting import wait_until


def deploy(url, ledger, *, reconcile=True, **settings):
    app = App(url, in_flight=0, **settings)

    @app.step(key="refund:{order}")
    def refund(order: str) -> str:
        ledger.append(current_step().idempotency_key)
        return "receipt"

    if reconcile:

        @refund.reconcile
        def find(order: str) -> str:
            if current_step().idempotency_key not in ledger:
                raise NotDone
            return "found"

    @app.step
    def notify() -> None:
        ledger.append("notice")

    @app.workflow
    async def pay(ctx, order: str):
        return await ctx.step(refund, order)

    @app.workflow
    async def ticket(ctx, way: str, order: str = "81"):
        if way == "again":
            return await ctx.step(refund, order)
        if way == "held":
            return await ctx.step(refund.options(approval=True), order)
        await ctx.ask("Go on?")
        if way == "child":
            return await ctx.child(pay, {"order": order})
        if way == "plain":
            return await ctx.step(notify)
        if way == "continue":
            ctx.continue_as_new({"way": "again"})
        return await ctx.step(refund, order)

    return app


@pytest.fixture
def back_up(database_url, tmp_path, request):
    """Gives the URL of a copy of the journal as it is now."""

    def copy():
        if database_url.startswith("sqlite:"):
            with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as connection:
                connection.execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])
            return f"sqlite:///{tmp_path / 'copy.db'}"
        postgres = request.getfixturevalue("postgres")

        def alone():
            """A thread of the stopped worker may still be connecting."""
            with psycopg.connect(postgres.url, autocommit=True) as connection:
                ending = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
                connection.execute(ending, [database_url.rpartition("/")[2]])
            with suppress(psycopg.errors.ObjectInUse):
                return postgres.new_database(like=database_url)

        url = wait_until(alone)
        request.addfinalizer(lambda: postgres.drop_database(url))
        return url

    return copy


def paused(app, way):
    with app.worker():
        assert app.client().start("ticket", {"way": way}, id="t").wait(30) == "paused"


def go_on(app):
    (approval,) = open_approvals(client := app.client(), 1)
    if approval.kind == "question":
        client.answer(approval.id, "yes", by="manager")
    else:
        client.approve(approval.id, by="manager")
    with app.worker():
        return client.get("t").wait(30), client.get("t").info().result


def sql(app, text, **values):
    statement(Transaction.run)(app.client()._connection.journal, text, **values)


@pytest.mark.parametrize("way", ["held", "later", "child", "continue"])
def test_a_copy_asks_reconcile_before_it_pays_what_the_original_has_paid(database_url, back_up, way):
    paused(live := deploy(database_url, ledger := []), way)
    copy = deploy(back_up(), ledger)
    assert (go_on(live), go_on(copy), len(ledger)) == (("succeeded", "receipt"), ("succeeded", "found"), 1)


def test_a_copy_pays_what_was_never_paid_and_new_runs_do_not_ask(database_url, back_up):
    paused(deploy(database_url, ledger := []), "later")
    assert go_on(deploy(url := back_up(), ledger)) == ("succeeded", "receipt")
    assert deploy(url, ledger, reconcile=False).run("pay", {"order": "82"}) == "receipt"


@pytest.mark.parametrize("way", ["held", "plain"])
def test_with_no_reconcile_it_asks_a_person_who_can_say_that_nothing_was_lost(database_url, back_up, way, caplog):
    paused(deploy(database_url, ledger := []), way)
    copy = deploy(back_up(), ledger, reconcile=False)
    assert (go_on(copy)[0], ledger) == ("in_doubt", [])
    assert "ripstop db restored --nothing-lost" in caplog.text
    assert restores.deny(copy.client()._connection.journal, "operator") == 1
    with copy.worker():
        copy.client().get("t").result(30)
    assert len(ledger) == 1


def test_a_rejection_in_the_copy_does_not_free_the_key_that_the_original_paid(database_url, back_up):
    paused(live := deploy(database_url, ledger := []), "held")
    client = (copy := deploy(back_up(), ledger)).client()
    go_on(live)
    with copy.worker():
        client.reject(client.approvals()[0].id, by="manager")
        assert client.get("t").wait(30) == "failed"
        assert (client.start("pay", {"order": "81"}).result(30), len(ledger)) == ("found", 1)


def test_a_tick_that_the_copy_fires_again_asks_first(database_url, back_up):
    client = (live := deploy(database_url, ledger := [])).client()
    with live.worker():
        client.schedule("payroll", "pay", {"order": "81"}, cron="0 0 * * *")
    sql(live, "UPDATE ripstop_schedules SET next_at = next_at - 86400")
    results = []
    for app in (live, deploy(back_up(), ledger)):
        with app.worker():
            results.append(app.client().get(wait_until(app.client().runs)[0].id).result(30))
    assert (results, len(ledger)) == (["receipt", "found"], 1)


def test_a_worker_notices_that_a_claim_of_its_own_is_missing(database_url):
    client = (app := deploy(database_url, ledger := [])).client()
    with app.worker():
        waiting = client.start("ticket", {"way": "plain"})
        assert waiting.wait(30) == "paused"
        client.start("pay", {"order": "7"}, id="lost").result(30)
        sql(app, "DELETE FROM ripstop_steps WHERE run_id = 'lost'")
        wait_until(lambda: any(event.data.get("operation") == "restored" for event in waiting.events()))
        client.answer(client.approvals()[0].id, "yes", by="manager")
        wait_for_status(waiting, "in_doubt")
    assert "JournalRestored" in step_named(waiting, "notify#1").error and "notice" not in ledger


def test_pruning_and_new_connections_are_no_restore(database_url):
    client = (app := deploy(database_url, ledger := [])).client()
    with app.worker():
        waiting = client.start("ticket", {"way": "plain"})
        assert waiting.wait(30) == "paused"
        client.start("pay", {"order": "7"}).result(30)
        assert client.prune("0s").runs == 1
        client._connection.journal.database.engine.dispose()
        client.answer(client.approvals()[0].id, "yes", by="manager")
        assert waiting.wait(30) == "succeeded"
    assert "notice" in ledger


@pytest.mark.parametrize("running", [True, False])
def test_a_new_timeline_is_a_possible_loss_until_an_operator_denies_it(postgres_url, running):
    client = (app := deploy(postgres_url, ledger := [])).client()
    promote = "UPDATE ripstop_journal SET home = replace(home, '\"00000001\"', '\"00000000\"')"
    with app.worker():
        run = client.start("ticket", {"way": "plain"})
        assert run.wait(30) == "paused"
        if running:
            sql(app, promote)
            client._connection.journal.database.engine.dispose()
            wait_until(lambda: run.info().restored_at)
    if not running:
        sql(app, promote)
    client.answer(client.approvals()[0].id, "yes", by="manager")
    with app.worker():
        assert (run.wait(30), ledger) == ("in_doubt", [])
        restores.deny(client._connection.journal, "operator")
        run.result(30)
    assert ledger == ["notice"]


def test_a_worker_that_is_up_through_a_promotion_does_not_hide_what_another_paid(caplog):
    with Postgres() as server:
        paused(app := deploy(server.url, ledger := []), "held")
        (client := app.client()).approve(client.approvals()[0].id, by="manager")
        server.stop()
        data, replica = server.folder / "data", server.folder / "replica"
        subprocess.run(["cp", "-Rp", data, replica], check=True)
        (replica / "standby.signal").touch()
        server.start()
        with app.worker():
            assert client.get("t").result(30) == "receipt"

        with app.worker():  # it has no claim that could go missing
            assert client.start("ticket", {"way": "plain"}).wait(30) == "paused"
            server.stop()
            shutil.rmtree(data)
            replica.rename(data)
            server.start()
            with psycopg.connect(server.url, autocommit=True) as connection:
                with pytest.raises(DatabaseUnavailable, match="it is a standby"):
                    restores.deny(client._connection.journal, "operator")
                connection.execute("SELECT pg_promote()")
            assert (client.get("t").result(30), len(ledger)) == ("found", 1)
    assert "PostgreSQL has failed over" in caplog.text


def test_a_worker_that_may_not_read_the_timeline_keeps_it_for_one_that_may(postgres_url, monkeypatch):
    paused(app := deploy(postgres_url, ledger := []), "plain")
    sql(app, "UPDATE ripstop_journal SET home = replace(home, '\"00000001\"', '\"00000000\"')")
    with monkeypatch.context() as patch:
        patch.setitem(lost_commits._POSTGRES_HOME, "timeline", "SELECT no_such_function() AS value")
        app.run("pay", {"order": "7"})
    assert (go_on(app)[0], "notice" in ledger) == ("in_doubt", False)


def test_a_forgotten_key_is_learnt_again_by_a_run_that_starts_before_the_mark(tmp_path, processes, monkeypatch):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", f"sqlite:///{tmp_path / 'journal.db'}")
    app, ledger = App(), []

    @app.step(key="refund:{order}")
    def refund(order: str) -> str:
        ledger.append(order)
        return "receipt"

    @refund.reconcile
    def find(order: str) -> str:
        if order not in ledger:
            raise NotDone
        return "found"

    @app.workflow
    async def pay(ctx, order: str):
        return await ctx.step(refund, order)

    client = app.client()
    with closing(sqlite3.connect(tmp_path / "journal.db")) as live, closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        app.run(pay, {"order": "81"})
        backup.backup(live)  # the file stays the same, so no worker could tell

    again = client.start(pay, {"order": "81"})
    command = processes.python("-m", "ripstop", "db", "restored")
    assert (command.wait(), "keys first used after the backup are forgotten" in command.output()) == (0, True)
    with app.worker():
        assert [again.result(30), client.start(pay, {"order": "81"}).result(30), ledger] == ["found", "found", ["81"]]


def test_an_operator_says_so_where_nothing_shows_it(database_url, processes, monkeypatch):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", database_url)
    paused(app := deploy(database_url, ledger := []), "plain")

    def restored(option):
        command = processes.python("-m", "ripstop", "db", "restored", option)
        assert command.wait() == 0
        return command.output()

    assert json.loads(restored("--json")) == {"runs": 1, "nothing_lost": False}
    assert (go_on(app)[0], ledger) == ("in_doubt", [])
    assert "step: 1." in restored("--nothing-lost")
    with app.worker():
        app.client().get("t").result(30)
    assert ledger == ["notice"]
