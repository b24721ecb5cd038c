"""An erased business key binds as before, though its text is gone."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from ripstop import RunFailed
from ripstop.errors import MissingKey
from ripstop.features import rotate_keys
from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.encryption import rotation
from ripstop.journal.encryption.keyring import new_key
from ripstop.journal.erasure import erasing, keys
from ripstop.journal.lifecycle import erased
from ripstop.testing import Harness
from tests.erasure.shop import ANA, BO, Shop
from tests.support.waiting import wait_until
from tests.values import test_keys as spelled

KEY, ERASED = f"welcome:{ANA}", "ResultErased, happened=True"


def test_the_digest_is_the_one_that_journals_hold():
    assert erased.name_of("welcome:ana") == "\\erased:3b41443eb5f0bdee2c82cbed730cd1a0"


def test_it_holds_through_encryption_and_rotation_until_it_is_released(shop, database_url, command, monkeypatch):
    monkeypatch.setattr(rotation, "_QUIET", 0)
    shop.start("join", user=ANA, email=ANA)
    shop.client.release_key(KEY, by="lead", id="first", comment=ANA)
    shop.start("join", user=ANA, email=ANA)
    assert shop.client.erase(user=ANA).keys == [KEY]
    assert shop.client.release_key(KEY, by="lead", id="first").state == "done"

    old, new = new_key(), new_key()
    for ring in ((), (old,), (new, old), (new,)):
        with Shop(database_url, *ring) as later:
            assert [later.start("join", email=ANA, note=note).result() for note in ("", "ask")] == [ERASED] * 2
            assert not later.sent
            assert not {"keys.key", "releases.key", "releases.data"} & later.places(ANA)
            assert len(ring) < 2 or rotate_keys(later.journal).done

    monkeypatch.setenv("RIPSTOP_ENCRYPTION_KEYS", new)
    code, shown = command("keys", "show", KEY)
    assert (code, "ResultErased" in shown, "by lead from an erased call" in shown) == (0, True, True)
    assert "from an erased call. The next call with it runs" in command("keys", "release", KEY)[1]
    with Shop(database_url, new) as later:
        assert "releases.key" not in later.places(ANA)
        assert later.start("join", email=ANA).result() == f"Sent to {ANA}"


def test_a_client_from_before_encryption_neither_revives_an_erased_run_nor_erases(shop, database_url):
    shop.start("join", "one", email=ANA)
    reuser = shop.start("join", email=ANA, fail=True)
    unkeyed = shop.client.start("join", {"email": BO})
    unkeyed.terminate()
    shop.client.erase(run="one")
    with Shop(database_url, new_key()) as later:
        later.client.start("join", {"email": BO})
        erase = partial(shop.client.erase, run=unkeyed.id)
        for act in (partial(shop.start, "join", "one", email=ANA), reuser.retry, erase):
            with pytest.raises(MissingKey):
                act()
        assert (len(later.client.runs()), later.client.get(reuser.id).status()) == (3, "failed")


@pytest.mark.parametrize("state", ["unsure", "freed"])
def test_a_call_that_may_have_happened_is_not_made_again_unasked(shop, state):
    shop.faults.append(shop.unknown)
    first = shop.start("join", user=ANA, email=ANA)
    first.resolve("welcome#1", fail=True)
    shop.work(first)
    transaction(Transaction.run)(shop.journal, "UPDATE ripstop_keys SET state = :state", state=state)
    shop.client.erase(user=ANA)
    assert (shop.places(ANA), shop.client.key(KEY).state) == (set(), "unsure")

    second = shop.start("join", email=ANA)
    assert (second.status(), shop.sent) == ("in_doubt", [])
    second.resolve("welcome#1", retry=True)
    shop.work(second)
    assert (second.result(), len(shop.identities), len(set(shop.identities))) == (f"Sent to {ANA}", 2, 1)
    assert query(Transaction.column)(shop.journal, str, "SELECT key FROM ripstop_keys") == [KEY]


def test_a_rejection_still_holds_the_next_call_for_a_person(shop):
    first = shop.start("join", user=ANA, email=ANA, note="ask")
    shop.client.reject(shop.client.approvals()[0].id, by="lead", comment=f"Not {ANA}")
    shop.work(first)
    shop.client.erase(user=ANA)
    assert shop.places(ANA) == set()
    assert shop.start("join", email=ANA).status() == "paused"
    assert "It was erased" in shop.client.approvals()[0].reason


def test_it_holds_in_the_spelling_of_format_1(monkeypatch):
    paid = []
    with Harness(spelled.shop("c:{x}", {"x": spelled.Plan.PRO}, paid)) as harness:
        with monkeypatch.context() as patch:
            patch.setattr("ripstop.journal.lifecycle.runs.FORMAT", 1)
            harness.run("main", id="old")
        assert harness.client.erase(run="old").keys == ["c:pro"]
        with pytest.raises(RunFailed, match="ResultErased"):
            harness.run("main")
    assert len(paid) == 1


def test_the_key_of_another_run_stays_and_that_of_a_pruned_one_is_found_by_its_text(shop):
    for email in (ANA, f"{ANA}.au", *(f"jo{joiner}{ANA}" for joiner in ".-_'")):
        shop.start("join", email=email)
    shop.client.prune(0)
    shop.start("join", "first", email=BO)
    shop.start("join", "second", email=BO)
    assert f"stay as they are: welcome:{BO} (run first)" in shop.client.erase(run="second").left[0]
    assert shop.client.key(f"welcome:{BO}").result == f"Sent to {BO}"
    done = shop.client.erase(user=ANA)
    assert done.keys == [KEY]
    assert [f"welcome:jo.{ANA}" in line and "another person's" in line for line in done.left] == [True]


def test_a_result_that_was_reused_before_its_key_went_to_another_call_is_erased(shop):
    shop.start("join", "first", email=ANA)
    shop.start("join", "reuser", email=ANA)
    shop.client.release_key(KEY)
    shop.start("join", "later", email=ANA)
    done = shop.client.erase(run="first")
    assert (done.copies, done.keys, done.counts["releases"]) == (["welcome#1 of run reuser"], [], 1)
    assert (shop.client.key(KEY).run, shop.client.key(KEY).releases[0].result) == ("later", None)


def test_a_fork_counts_an_erased_key_as_in_force(shop):
    shop.start("join", user=ANA, email=ANA)
    shop.client.erase(user=ANA)
    shop.work(fork := shop.start("join", email=ANA).fork("welcome#1"))
    assert (fork.result(), shop.sent) == (ERASED, [ANA])


def is_waiting(journal):
    sql = """SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"""
    return query(Transaction.exists)(journal, sql)


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_call_that_waits_for_the_key_while_it_is_erased_is_not_made(shop, monkeypatch):
    shop.start("join", user=ANA, email=ANA)
    erase, racing = keys._erase, []
    with ThreadPoolExecutor() as pool:

        def erase_slowly(*arguments):
            erase(*arguments)
            racing.append(pool.submit(shop.start, "join", email=ANA))
            wait_until(lambda: is_waiting(shop.journal))

        monkeypatch.setattr(keys, "_erase", erase_slowly)
        shop.client.erase(user=ANA)
        assert (racing[0].result().result(), shop.sent) == (ERASED, [ANA])


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_key_is_not_renamed_under_a_statement_that_may_be_older_than_its_row(shop, monkeypatch):
    shop.start("join", user=ANA, email=ANA)
    looked, sleep = threading.Event(), erasing.time.sleep
    monkeypatch.setattr(erasing.time, "sleep", lambda seconds: (looked.set(), sleep(seconds)))
    with ThreadPoolExecutor() as pool, shop.journal.database.connection() as writer:
        writer.execute("BEGIN")
        writer.execute("UPDATE ripstop_keys SET awaited = TRUE WHERE FALSE")
        erasure = pool.submit(shop.client.erase, user=ANA)
        assert looked.wait(30)
        assert not shop.client.key(KEY).erased
        writer.execute("COMMIT")
        assert erasure.result().keys == [KEY]
