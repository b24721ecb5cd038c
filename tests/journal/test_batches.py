"""The transitions, given sets of rows that the engine's own tests meet only by chance."""

import asyncio
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from ripstop import App
from ripstop.features import FEATURES
from ripstop.journal.db import dialect
from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.encryption.keyring import new_key
from ripstop.journal.lifecycle import advances, business_keys, claims, leases, outcomes, timers
from ripstop.journal.reads import replay
from ripstop.journal.records import Failed, Hint, Position, Succeeded, Unknown
from ripstop.kernel.records import Advance, Command, Kind, error_text
from ripstop.kernel.states import RunStatus
from ripstop.runtime.dispatch import Job
from ripstop.runtime.worker import Worker
from ripstop.testing.inline_worker import JobQueue


@pytest.fixture
def fanned_out(database_url):
    """Two runs with three ready steps each: the journal, and the steps' hints."""
    app, queue = App(database_url, hand_over=False), JobQueue()
    step = app.step(name="step")(lambda: None)

    @app.workflow
    async def main(ctx):
        for future in [ctx.step(step) for _ in range(3)]:
            await future

    worker = Worker(app.registry, app.settings, queue, FEATURES, queues=["default"])
    worker.attach(queue)
    for id in "ba":
        app.client().start(main, id=id)
        worker.work(Job(Hint(id, None, "workflow", "main", "default")))
    yield worker.journal, [job.hint for job in queue.jobs]
    worker.stop()


def claim_each(journal, hints):
    return [claims.claim(journal, hint, f"worker/{n}") for n, hint in enumerate(hints)]


def test_a_doubled_hint_in_one_batch_is_claimed_once(fanned_out):
    journal, hints = fanned_out
    taken = journal.run_batch(claims.claim_all, [(hint, f"worker/{n}") for n, hint in enumerate(hints * 2)])
    assert sorted((claim.run, claim.key, claim.step.attempt) for claim in taken.values()) == sorted(
        (hint.run, hint.step, 1) for hint in hints
    )
    assert all(claim.step.holder == f"worker/{n}" for n, claim in taken.items())


def test_a_stale_attempt_in_a_batch_is_left_out_and_leaves_no_gap(fanned_out):
    journal, hints = fanned_out
    taken = claim_each(journal, hints)
    taken[1].step.attempt = 7
    settled = journal.run_batch(outcomes.record_all, [(claim, Succeeded("null")) for claim in taken])
    assert sorted(settled) == [0, 2, 3, 4, 5]
    seqs = sorted((taken[n].run, each.settlement.seq) for n, each in settled.items())
    assert seqs == [("a", 1), ("a", 2), ("a", 3), ("b", 1), ("b", 2)]


def test_one_transaction_records_outcomes_of_every_kind(fanned_out):
    journal, hints = fanned_out
    taken = claim_each(journal, hints)
    reports = [Succeeded("1"), Unknown(error_text("Timeout", "")), Failed(error_text("No", ""), final=True)] * 2
    settled = transaction(outcomes.record_all)(journal, list(zip(taken, reports, strict=True)))
    found = {n: (each.settlement.status, each.settlement.seq, each.settlement.result) for n, each in settled.items()}
    assert found == {0: ("succeeded", 1, "1"), 2: ("failed", 2, None), 3: ("succeeded", 1, "1"), 5: ("failed", 2, None)}
    assert [replay.read_head(journal, id).status for id in "ab"] == ["in_doubt", "in_doubt"]


def test_a_fan_out_too_large_for_one_statement_is_stored_whole(database_url, monkeypatch):
    monkeypatch.setattr(advances, "_STEPS_A_STATEMENT", 100)
    app = App(database_url)

    @app.step
    def measure(text: str) -> int:
        return len(text)

    @app.workflow
    async def main(ctx):
        return await asyncio.gather(*(ctx.step(measure, "x" * size) for size in (10, 200, 30, 40, 50)))

    assert app.run(main) == [10, 200, 30, 40, 50]


def test_sqlite_is_not_sent_all_of_a_fan_outs_keys_with_each_step():
    statement = advances._statement((business_keys.TAKE_NEW,))
    _, writes = dialect.after_find(statement, (("n",), ("business_key",)))
    assert all(":found_n" in sql and ":found_business_key" not in sql for sql in writes)


def test_a_journal_in_these_tests_refuses_a_transition_that_the_state_machine_lacks(fanned_out):
    journal, _ = fanned_out
    with pytest.raises(Exception, match="forbidden steps: ready -> in_doubt"):
        transaction(Transaction.run)(journal, "UPDATE ripstop_steps SET status = 'in_doubt'")


def test_of_two_advances_of_one_run_in_a_batch_one_wins(fanned_out):
    journal, _ = fanned_out
    head = replay.read_head(journal, "a")
    at = Position("a", head.seed, "main", head.version, "default", False, 2, head.status, head.applied, head.issued)
    asked = [Advance(head.applied + 1, RunStatus.RUNNING, [Command(Kind.TIMER, "sleep", key=key)]) for key in "xy"]
    assert len(journal.run_batch(advances.store_all, [advances.Advancing(at, each) for each in asked])) == 1
    assert query(Transaction.value)(journal, int, "SELECT count(*) FROM ripstop_steps WHERE run_id = 'a'") == 4


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_no_other_process_can_write_between_the_parts_of_a_renewal(fanned_out, database_url, monkeypatch):
    journal, hints = fanned_out
    taken, translate, refusals = claim_each(journal, hints[:1]), journal.database.translate, []

    def reap_first(sql):
        if "UPDATE" in sql:
            with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"), timeout=0)) as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                except sqlite3.OperationalError as error:
                    refusals.append(str(error))
        return translate(sql)

    monkeypatch.setattr(journal.database, "translate", reap_first)
    assert leases.renew(journal, taken) == [True]
    assert refusals == ["database is locked"]


def test_a_damaged_payload_stops_neither_the_timers_nor_a_termination(database_url):
    app = App(database_url, encryption_keys=new_key())

    @app.workflow
    async def nap(ctx, seconds: float):
        await ctx.sleep(seconds)

    client, queue = app.client(), JobQueue()
    worker = Worker(app.registry, app.settings, queue, FEATURES, queues=["default"])
    worker.attach(queue)
    for id in ("damaged", "sound", "long"):
        client.start(nap, {"seconds": 3600}, id=id)
        worker.work(Job(Hint(id, None, "workflow", "nap", "default")))
    change = partial(transaction(Transaction.run), worker.journal)
    change("UPDATE ripstop_steps SET input = substr(input, 1, 40) WHERE run_id <> 'sound'")
    change("UPDATE ripstop_steps SET due_at = 0 WHERE run_id <> 'long'")
    assert timers.fire_sleeps(worker.journal, 10) == 2
    client.get("long").terminate(by="ops")
    assert client.get("long").status() == "cancelled"
    worker.stop()
