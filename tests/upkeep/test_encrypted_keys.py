"""A business key is not in an encrypted journal's dump, and holds whatever happens to the encryption keys."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ripstop import App, MissingKey
from ripstop.features import rotate_keys
from ripstop.journal.db.database import Database
from ripstop.journal.db.transactions import transaction
from ripstop.journal.encryption import lookups, rotation
from ripstop.journal.encryption.keyring import new_key
from ripstop.journal.records import Hint
from ripstop.runtime.dispatch import Job
from ripstop.testing.inline_worker import JobQueue, inline_worker
from tests.support.waiting import wait_until
from tests.upkeep.test_encryption import stored_rows

ANA, BO = "ana@example.com", "bö@example.com"
OLD, NEW = new_key(), new_key()


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(database_url, paid):
    """Makes one process's app."""

    def with_keys(*keys, effect=lambda: None):
        app = App(database_url, encryption_keys=keys)

        @app.step(key="refund:{email}")
        def refund(email: str) -> int:
            paid.append(email)
            effect()
            return len(paid)

        @app.step(concurrency=1, concurrency_key="{email}")
        def write(email: str) -> None:
            paid.append(email)
            effect()

        @app.workflow
        async def ticket(ctx, email: str) -> int:
            return await ctx.step(refund, email)

        @app.workflow
        async def letter(ctx, email: str) -> None:
            await ctx.step(write, email)

        @app.workflow
        async def patient(ctx) -> str:
            return await ctx.receive("word")

        return app

    return with_keys


def refund(app, email):
    return app.run("ticket", {"email": email})


def journal_of(app):
    return app.client()._connection.journal


def execute(url, *statements):
    with Database(url).connection() as connection:
        for statement in statements:
            connection.execute(statement)


def test_a_key_holds_from_a_plain_journal_through_every_stage_of_a_rotation(shop, paid, database_url, monkeypatch):
    monkeypatch.setattr(lookups, "_PAGE", 1)
    monkeypatch.setattr(rotation, "_PAGE", 1)
    assert [refund(shop(), email) for email in (ANA, BO)] == [1, 2]
    stages = [shop(OLD), shop(OLD, NEW), shop(NEW, OLD), shop(OLD, NEW)]
    for number, app in enumerate(stages):
        assert [refund(app, email) for email in (ANA, BO)] == [1, 2]
        assert [refund(app, f"{each}@example.com") for each in range(number + 1)] == list(range(3, number + 4))
    assert ANA not in repr(stored_rows(database_url)["ripstop_keys"])

    wait_until(lambda: rotate_keys(journal_of(stages[2])).done)
    assert "example.com" not in repr(stored_rows(database_url))
    assert [refund(shop(NEW), email) for email in (ANA, BO, "3@example.com")] == [1, 2, 6]
    assert len(paid) == 6


def test_a_key_is_shown_and_released_by_its_text(shop, paid, command, monkeypatch):
    refund(plain := shop(), ANA)
    plain.client().release_key(f"refund:{ANA}", by="lead", id="first")
    refund(app := shop(NEW), ANA)
    repeated = app.client().release_key(f"refund:{ANA}", by="lead", id="first")
    assert (repeated.key, repeated.state, len(repeated.releases)) == (f"refund:{ANA}", "done", 1)

    monkeypatch.setenv("RIPSTOP_ENCRYPTION_KEYS", NEW)
    for shown in (("keys", "show", f"refund:{ANA}"), ("show", repeated.run), ("export",)):
        code, output = command(*shown)
        assert code == 0
        assert f"refund:{ANA}" in output
    assert len(app.client().release_key(f"refund:{ANA}", by="lead").releases) == 2
    assert refund(app, ANA) == 3


@pytest.mark.parametrize(("workflow", "waits_for", "calls"), [("ticket", "key", 1), ("letter", "seat", 2)])
def test_a_call_under_way_keeps_its_key_or_seat_when_encryption_begins(
    shop, paid, database_url, workflow, waits_for, calls
):
    gate = threading.Event()
    stale, fresh = shop(effect=lambda: gate.wait(30)), shop(NEW)
    with stale.worker():
        stale.client().start(workflow, {"email": ANA}, id="first")
        wait_until(lambda: paid)
        fresh.client().start(workflow, {"email": ANA}, id="second")
        with fresh.worker():
            wait_until(lambda: waits_for in [row["waits_for"] for row in stored_rows(database_url)["ripstop_steps"]])
            assert paid == [ANA]
            gate.set()
            assert [fresh.client().get(id).wait(30) for id in ("first", "second")] == ["succeeded"] * 2
    assert len(paid) == calls


@pytest.mark.parametrize("workflow", ["ticket", "letter"])
def test_a_worker_that_has_not_noticed_encryption_takes_no_key_or_seat(shop, paid, database_url, workflow, caplog):
    (stale := shop()).client().start(workflow, {"email": ANA}, id="late")
    worker = inline_worker(stale.registry, journal_of(stale), JobQueue(), lambda: 0.0)
    (fresh := shop(NEW)).client().start("patient")
    worker.work(Job(Hint("late", None, "workflow", workflow, "default")))
    worker.stop()
    assert "MissingKey" in caplog.text
    assert not any(stored_rows(database_url)[f"ripstop_{table}"] for table in ("steps", "keys", "lanes"))
    with fresh.worker():
        assert fresh.client().get("late").wait(30) == "succeeded"
    assert paid == [ANA]


def test_encryption_waits_for_a_key_that_is_being_taken(shop, database_url):
    (stale := shop()).client().start("patient", id="run")
    taken, fresh = threading.Event(), shop(NEW).client()

    @transaction
    def take_slowly(tx):
        tx.exists("SELECT id FROM ripstop_runs {locked}")
        tx.run(
            """INSERT INTO ripstop_keys (tenant, key, state, run_id, step, idempotency_key, asked, approved)
               VALUES ('', :key, 'open', 'run', 'refund#1', '', '', '')""",
            key=f"refund:{ANA}",
        )
        taken.set()
        if not tx.journal.database.is_sqlite:
            wait_until(lambda: tx.exists("SELECT 1 AS waits FROM pg_locks WHERE NOT granted"))

    with ThreadPoolExecutor() as pool:
        taking = pool.submit(take_slowly, journal_of(stale))
        assert taken.wait(30)
        fresh.start("patient")
        taking.result()
    assert fresh.key(f"refund:{ANA}").state == "in_use"
    assert ANA not in repr(stored_rows(database_url))


def test_processes_that_begin_together_agree_on_one_lookup_key(shop, paid, database_url):
    refund(shop(), ANA)
    clients = [shop(*keys).client() for keys in [(OLD, NEW), (NEW, OLD)] * 3]
    with ThreadPoolExecutor(len(clients)) as pool:
        runs = list(pool.map(lambda client: client.start("ticket", {"email": ANA}), clients))
    with shop(NEW, OLD).worker():
        assert {run.result(30) for run in runs} == {1}
    assert (paid, len(stored_rows(database_url)["ripstop_lookup_keys"])) == ([ANA], 1)


def test_a_running_worker_follows_a_journal_that_is_restored_to_before_encryption(shop, paid, database_url):
    with (app := shop(NEW)).worker():
        client = app.client()
        assert client.start("ticket", {"email": ANA}).result(30) == 1
        execute(
            database_url,
            "BEGIN",
            *(f"DELETE FROM ripstop_{table}" for table in ("lookup_keys", "steps", "runs")),
            f"UPDATE ripstop_keys SET key = 'refund:{ANA}'",
            "COMMIT",
        )
        assert client.start("ticket", {"email": ANA}).result(30) == 1
    assert paid == [ANA]


def test_a_lost_lookup_key_is_not_replaced(shop, paid, database_url):
    refund(shop(NEW), ANA)
    execute(database_url, "DELETE FROM ripstop_lookup_keys")
    with pytest.raises(MissingKey, match="ripstop_lookup_keys is empty"):
        shop(NEW).client().start("ticket", {"email": ANA})
    assert (paid, stored_rows(database_url)["ripstop_lookup_keys"]) == ([ANA], [])


def test_a_signal_is_not_sent_again_once_encryption_begins(shop):
    stale = shop().client().start("patient", id="run")
    assert stale.signal("word", "a", id=ANA)
    assert not shop(NEW).client().get("run").signal("word", "a", id=ANA)
    with pytest.raises(MissingKey):
        stale.signal("word", "a", id=ANA)
