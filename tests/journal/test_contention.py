"""Runs that want the same key, seat or turn at the same moment."""

import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg
import pytest

from ripstop import App, Approval
from ripstop.errors import StepFailed
from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.lifecycle import claims, outcomes, runs, timers
from ripstop.journal.records import Hint, Succeeded
from ripstop.runtime.dispatch import Job
from tests.support.waiting import wait_until

on_postgres = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)


class Declined(Exception):
    pass


def paying(app, effect=lambda order: None, **options):
    @app.step(refusals=Declined, **options)
    def pay(order: str) -> None:
        effect(order)

    @app.workflow
    async def main(ctx, order: str = "1"):
        try:
            await ctx.step(pay, order)
        except StepFailed:
            return "declined"
        return "paid"

    return main


def states(hand):
    sql = "SELECT run_id, coalesce(waits_for, status) AS state FROM ripstop_steps"
    return query(Transaction.mapping)(hand.journal, str, str, sql)


def woken(hand):
    sql = "SELECT run_id FROM ripstop_steps WHERE waits_for = 'key' AND due_at IS NOT NULL ORDER BY run_id"
    return query(Transaction.column)(hand.journal, str, sql)


def store_first_step(hand, main, id, **options):
    """Gives the job of the step, if it is ready."""
    hand.worker.work(hand.start(main, id=id, **options)[1])
    return hand.queue.jobs.pop() if hand.queue.jobs else None


def refuse(order):
    raise Declined


def test_a_freed_key_wakes_only_the_first_in_line_of_its_tenant(database_url, by_hand):
    app = App(database_url, hand_over=False)
    main, hand = paying(app, refuse, key="pay:{order}"), by_hand(app)
    for id in ("other-holder", "other-waiter"):
        store_first_step(hand, main, id, tenant="other")
    holder, *_ = [store_first_step(hand, main, id) for id in "abcd"]
    hand.work(holder)
    for id in "bcd":
        assert woken(hand) == [id]
        hand.worker.sweeper.sweep()
        jobs = [job for job in hand.queue.jobs if job.hint.run == id]
        hand.queue.jobs.clear()
        hand.work(*jobs)
    assert [hand.client.get(id).result() for id in "abcd"] == ["declined"] * 4


def test_a_woken_step_that_is_cancelled_wakes_the_next(database_url, by_hand):
    app = App(database_url, hand_over=False)
    main, hand = paying(app, refuse, key="pay:{order}"), by_hand(app)
    holder, *_ = [store_first_step(hand, main, id) for id in "abcd"]
    hand.work(holder)
    hand.client.get("b").terminate(by="ops")
    assert woken(hand) == ["c"]


def test_a_woken_step_that_is_damaged_does_not_hold_up_the_line(database_url, by_hand, caplog):
    app = App(database_url, hand_over=False)
    main, hand = paying(app, refuse, key="pay:{order}"), by_hand(app)
    holder, *_ = [store_first_step(hand, main, id) for id in "abcd"]
    transaction(Transaction.run)(hand.journal, "UPDATE ripstop_steps SET input = 'damaged' WHERE run_id = 'b'")
    hand.work(holder)
    hand.worker.sweeper.sweep()
    assert woken(hand) == ["b", "c"] and "Could not sweep" in caplog.text
    timers.fire(hand.journal, [("c", "pay#1")])
    hand.worker.sweeper.sweep()
    assert woken(hand) == ["b"]  # the key is in use again, so nobody else is woken
    caplog.clear()


def test_a_woken_step_that_takes_its_key_in_a_former_spelling_wakes_the_next(database_url, by_hand):
    app = App(database_url, hand_over=False)
    main, hand = paying(app, refuse, key="pay:{order}"), by_hand(app)
    holder, *_ = [store_first_step(hand, main, id) for id in "abc"]
    change = partial(transaction(Transaction.run), hand.journal)
    change("UPDATE ripstop_steps SET input = :input WHERE run_id = 'b'", input='{"order":"1"}\n{"former_keys":["old"]}')
    hand.start(main, id="of-format-1", delay="1d")
    change("UPDATE ripstop_runs SET format = 1 WHERE id = 'of-format-1'")
    hand.work(holder)
    timers.fire(hand.journal, [("b", "pay#1")])
    assert (states(hand)["b"], woken(hand)) == ("ready", ["c"])


def test_a_key_that_is_done_wakes_the_whole_line_though_its_row_was_made_anew(database_url, by_hand):
    app, calls = App(database_url, hand_over=False), []
    main = paying(app, lambda order: calls.append(order) or len(calls) > 1 or refuse(order), key="pay:{order}")
    hand = by_hand(app)
    holder, *_ = [store_first_step(hand, main, id) for id in "abcd"]
    hand.work(holder)
    hand.worker.sweeper.sweep()
    hand.work()
    assert woken(hand) == ["c", "d"]
    hand.worker.sweeper.sweep()
    hand.work()
    assert [hand.client.get(id).result() for id in "abcd"] == ["declined", "paid", "paid", "paid"]
    assert len(calls) == 2


@on_postgres
def test_a_hundred_runs_that_are_refused_on_one_key_meet_no_deadlock(database_url, caplog):
    app = App(database_url)
    main = paying(app, refuse, key="pay:{order}")
    with app.worker(), app.worker():
        started = [app.client().start(main) for _ in range(100)]
        assert {run.result(timeout=120) for run in started} == {"declined"}
    assert "deadlock" not in caplog.text


@on_postgres
def test_two_workers_fill_a_limit_and_never_pass_it(database_url, caplog):
    app, seats, too_many = App(database_url), threading.Semaphore(3), []
    full = threading.Barrier(3)

    @app.step(key="pay:{order}", concurrency=3, rate="10000/s")
    def pay(order: str) -> None:
        if not seats.acquire(blocking=False):
            too_many.append(order)
            return
        if order.endswith("/0"):
            full.wait(60)  # so a seat that is lost shows too
        seats.release()

    @app.workflow
    async def main(ctx):
        await ctx.step(pay, f"{ctx.run_id}/0")
        await ctx.receive("go")
        await asyncio.gather(*(ctx.step(pay, f"{ctx.run_id}/{n}") for n in (1, 2, 3)))
        await ctx.step(pay, f"{ctx.run_id}/4")

    client = app.client()
    with app.worker(), app.worker():
        for _ in range(2):
            started = [client.start(main) for _ in range(21)]
            wait_until(lambda started=started: all(len(run.steps()) == 2 for run in started), 120)
            for run in started:
                run.signal("go")
            assert [run.result(120) for run in started] == [None] * 21
    assert too_many == [] and "deadlock" not in caplog.text and "A batch failed" not in caplog.text
    assert query(Transaction.value)(client._connection.journal, int, "SELECT seated FROM ripstop_lanes") == 0


def overtake(database_url, slow, fast, lock="SELECT 1 FROM ripstop_runs WHERE id = 'slow' FOR UPDATE"):
    """`slow` sends its statement, which waits for a lock. Meanwhile `fast` commits what that statement cannot see."""
    blocked = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    with ThreadPoolExecutor(1) as thread, psycopg.connect(database_url) as locker:
        locker.execute(lock)
        done = thread.submit(slow)
        wait_until(lambda: locker.execute(blocked).fetchone())
        fast()
        locker.commit()
        done.result()


@on_postgres
@pytest.mark.parametrize(
    ("options", "waits_for"), [({"key": "pay:{order}"}, "key"), ({"concurrency": 1}, "seat")], ids=["key", "seat"]
)
@pytest.mark.parametrize("lane_exists", [False, True])
def test_an_advance_does_not_take_what_was_taken_while_it_waited(
    database_url, by_hand, options, waits_for, lane_exists
):
    app = App(database_url, hand_over=False)
    main = paying(app, **options)
    one, other = by_hand(app), by_hand(app)
    if lane_exists:
        one.work(one.start(main, {"order": "0"}, id="first")[1])
    (_, job), errors = one.start(main, id="slow"), []
    one.journal.may_retry = errors.append
    overtake(database_url, lambda: one.worker.work(job), lambda: store_first_step(other, main, "fast"))
    assert (states(one)["fast"], states(one)["slow"]) == ("ready", waits_for)
    assert not any("pay" in str(error) for error in errors)  # PostgreSQL writes each to its log


@on_postgres
@pytest.mark.parametrize("options", [{"key": "pay:{order}"}, {"concurrency": 1}], ids=["key", "seat"])
def test_a_record_wakes_a_step_that_began_to_wait_while_it_waited(database_url, by_hand, options):
    app = App(database_url, hand_over=False)
    main = paying(app, **options)
    one, other = by_hand(app), by_hand(app)
    job = store_first_step(one, main, "slow")
    overtake(database_url, lambda: one.worker.work(job), lambda: store_first_step(other, main, "fast"))
    assert woken(one) == ["fast"] if "key" in options else states(one)["fast"] == "ready"


@on_postgres
def test_a_call_is_held_after_a_rejection_that_came_while_its_advance_waited(database_url, by_hand):
    app = App(database_url, hand_over=False)
    pay = app.step(name="pay", approval=Approval(when=lambda amount: amount > 200))(lambda amount: None)

    @app.workflow
    async def main(ctx):
        large = ctx.step(pay, 500)
        await ctx.receive("go")
        await asyncio.gather(large, ctx.step(pay, 199), return_exceptions=True)

    hand = by_hand(app)
    store_first_step(hand, main, "slow")
    hand.client.get("slow").signal("go")
    reject = """UPDATE ripstop_runs SET settled = 2;
                UPDATE ripstop_steps SET status = 'rejected', seq = 2, settled_at = 0, decision = '{"by": "manager"}'
                WHERE key = 'pay#1'"""
    advance = partial(hand.worker.work, Job(Hint("slow", None, "workflow", "main", "default")))
    overtake(database_url, advance, lambda: None, reject)
    sql = "SELECT status FROM ripstop_steps WHERE key = 'pay#2'"
    assert query(Transaction.value)(hand.journal, str, sql) == "held"


@on_postgres
def test_a_claim_counts_a_start_that_was_made_while_it_waited(database_url, by_hand):
    app = App(database_url, hand_over=False)
    main = paying(app, rate="2/hour", rate_key="{order}")
    one, other = by_hand(app), by_hand(app)
    for order in "ab":
        one.work(one.start(main, {"order": order}, id=order)[1])
    ahead, slow, fast = (store_first_step(one, main, id, inputs={"order": it}) for id, it in ("xa", "sb", "fb"))
    taken = []

    def claim_both():
        taken.extend(one.journal.run_batch(claims.claim_all, [(ahead.hint, "w/1"), (slow.hint, "w/2")]).values())

    overtake(
        database_url,
        claim_both,
        lambda: other.work(fast),
        "SELECT 1 FROM ripstop_lanes WHERE name = 'pay/a' FOR UPDATE",
    )
    assert [claim.run for claim in taken] == ["x"]
    one.work(slow)
    assert states(one)["s"] == "rate"


@on_postgres
def test_a_deadlock_is_tried_again_and_is_no_outage(database_url, caplog):
    app = App(database_url)
    main, client, both_locked = paying(app), app.client(), threading.Barrier(2)
    journal, tries = client._connection.journal, []
    for id in "ab":
        client.start(main, id=id)

    @transaction
    def cross(tx, first, second):
        tries.append(first)
        tx.run("SET LOCAL deadlock_timeout = 10")
        runs.lock(tx, first)
        if tries.count(first) == 1:
            both_locked.wait(30)
        runs.lock(tx, second)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda ids: cross(journal, *ids), ["ab", "ba"]))
    assert len(tries) == 3 and journal.failed_at == -math.inf


def claim_together(hand, *jobs):
    wanted = [(job.hint, f"worker/{job.hint.run}-{n}") for n, job in enumerate(jobs)]
    return sorted(claim.run for claim in hand.journal.run_batch(claims.claim_all, wanted).values())


def deploy(database_url, by_hand, **options):
    app = App(database_url, hand_over=False)
    return by_hand(app), paying(app, **options)


def test_a_doubled_hint_takes_one_turn(database_url, by_hand):
    hand, main = deploy(database_url, by_hand, rate="2/hour")
    a, b = (store_first_step(hand, main, id) for id in "ab")
    assert claim_together(hand, a, a) + claim_together(hand, b) == ["a", "b"]


def test_a_lowered_rate_holds_beside_steps_of_the_old_one(database_url, by_hand):
    before, after = (deploy(database_url, by_hand, rate=rate) for rate in ("100/hour", "2/hour"))
    old = [store_first_step(*before, f"old{n}") for n in range(3)]
    new = [store_first_step(*after, f"new{n}") for n in range(8)]
    batches = [new[:2], *(jobs for n in range(3) for jobs in ([new[2 + 2 * n], old[n]], [new[3 + 2 * n]]))]
    started = [id for jobs in batches for id in claim_together(after[0], *jobs)]
    assert [id for id in started if id.startswith("new")] == ["new0", "new1"]


@on_postgres
def test_a_rate_holds_though_its_lane_is_pruned_while_a_claim_waits(database_url, by_hand):
    (hand, main), started = deploy(database_url, by_hand, rate="1/hour"), []
    sql = "INSERT INTO ripstop_lanes (name, booked_until, used_at, started) VALUES ('pay', 0, 0, 9)"
    transaction(Transaction.run)(hand.journal, sql)
    jobs = [store_first_step(hand, main, id) for id in "abc"]
    overtake(
        database_url, lambda: started.extend(claim_together(hand, *jobs)), lambda: None, "DELETE FROM ripstop_lanes"
    )
    assert started == ["a"]


def test_a_raised_limit_seats_those_that_have_waited_longest(database_url, by_hand):
    before, after = (deploy(database_url, by_hand, concurrency=limit) for limit in (1, 2))
    for id in "ab":
        store_first_step(*before, id)
    store_first_step(*after, "c")
    assert states(after[0]) == {"a": "ready", "b": "ready", "c": "seat"}


@on_postgres
def test_a_seat_is_not_passed_to_a_locked_step_or_given_up_for_it(database_url, by_hand):
    hand, main = deploy(database_url, by_hand, concurrency=1)
    job, _ = (store_first_step(hand, main, id) for id in "ab")
    report = claims.claim(hand.journal, job.hint, "worker/1"), Succeeded("null")
    with psycopg.connect(database_url) as locker:
        locker.execute("SELECT 1 FROM ripstop_steps WHERE run_id = 'b' FOR UPDATE")
        assert hand.journal.run_batch(outcomes.record_all, [report]) == {}
    assert hand.journal.run_batch(outcomes.record_all, [report]) and states(hand)["b"] == "ready"


@on_postgres
def test_a_locked_lane_does_not_hold_up_a_step_with_no_limit(database_url, by_hand):
    app = App(database_url)
    main, look = paying(app, concurrency=1), app.step(name="look")(lambda: None)

    @app.workflow
    async def other(ctx):
        await ctx.step(look)

    hand = by_hand(app)
    hand.work(hand.start(main)[1])
    (_, limited), (run, unlimited) = hand.start(main), hand.start(other)

    def meanwhile():
        hand.work(unlimited)
        assert run.status() == "succeeded"

    overtake(database_url, lambda: hand.worker.work(limited), meanwhile, "SELECT 1 FROM ripstop_lanes FOR UPDATE")


@on_postgres
def test_a_locked_run_does_not_keep_the_sweeper_from_the_others(database_url, by_hand, monkeypatch):
    app = App(database_url)

    @app.workflow
    async def main(ctx):
        await ctx.receive("never", timeout=0.001)

    hand = by_hand(app)
    monkeypatch.setattr("ripstop.runtime.sweeper._BATCH", 1)
    for id in ("locked", "free"):
        store_first_step(hand, main, id)
    with psycopg.connect(database_url) as locker:
        locker.execute("UPDATE ripstop_runs SET deadline_at = 0 WHERE id = 'locked'")
        locker.commit()
        locker.execute("SELECT 1 FROM ripstop_runs WHERE id = 'locked' FOR UPDATE")
        wait_until(lambda: hand.worker.sweeper.sweep() and states(hand) == {"locked": "signal", "free": "expired"})


@on_postgres
def test_a_lock_timeout_is_tried_again_and_is_no_outage(database_url):
    app = App(database_url)
    main, client, tries = paying(app), app.client(), []
    client.start(main, id="a")

    @transaction
    def impatient(tx):
        tries.append(tx.run("SET LOCAL lock_timeout = 10"))
        if len(tries) == 2:
            locker.rollback()
        runs.lock(tx, "a")

    with psycopg.connect(database_url) as locker:
        locker.execute("SELECT 1 FROM ripstop_runs FOR UPDATE")
        impatient(journal := client._connection.journal)
    assert len(tries) == 2 and journal.failed_at == -math.inf
