"""The seats of runs in the journal: races, costs, encryption and pruning."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ripstop import App
from ripstop.features import rotate_keys
from ripstop.journal.db.transactions import Transaction, query, statement
from ripstop.journal.encryption.keyring import new_key
from ripstop.journal.lifecycle import backlogs, deadlocks, run_seats
from ripstop.journal.records import Hint
from ripstop.journal.tables import RunRow
from ripstop.kernel.limits import lane_of
from ripstop.kernel.templates import Template
from ripstop.runtime import run_limits
from ripstop.runtime.dispatch import Job
from tests.engine.test_idle_sweeps import cost_of
from tests.support.waiting import wait_until
from tests.upkeep.test_encryption import stored_rows

on_postgres = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
ANA = {"email": "ana@example.com"}


def office(database_url, *keys, limited=True):
    app = App(database_url, encryption_keys=keys)

    @app.workflow(**{"concurrency": 1, "concurrency_key": "{email}"} if limited else {})
    async def main(ctx, email: str):
        if other := await ctx.receive("end"):
            await ctx.child(main, {"email": other})

    return app


def start(hand, id, inputs=ANA):
    run, job = hand.start(hand.app.registry.workflow("main"), inputs, id=id)
    hand.work(job)
    return run


def advance(hand, *ids):
    hand.work(*(Job(Hint(id, None, "workflow", "main", "default")) for id in ids))


def waits_for_a_lock(hand):
    return query(Transaction.exists)(hand.journal, "SELECT 1 AS waits FROM pg_locks WHERE NOT granted")


def race(monkeypatch, hand, module, name, first, second):
    """`first` stops after it has called a function, until `second` waits for one of its locks."""
    real, reached = getattr(module, name), threading.Event()

    def stopping(*arguments, **options):
        result = real(*arguments, **options)
        if not reached.is_set():
            reached.set()
            wait_until(lambda: waits_for_a_lock(hand))
        return result

    monkeypatch.setattr(module, name, stopping)
    with ThreadPoolExecutor() as pool:
        began = pool.submit(first)
        assert reached.wait(30)
        second()
        began.result()


@on_postgres
@pytest.mark.parametrize("order", [1, -1], ids=["the end is first", "the arrival is first"])
def test_a_run_that_arrives_while_the_seat_is_freed_gets_it(database_url, by_hand, monkeypatch, order):
    holder = start(hand := by_hand(office(database_url)), "holder")
    late, job = hand.start(hand.app.registry.workflow("main"), ANA)
    race(monkeypatch, hand, run_seats, "fill", *[holder.terminate, lambda: hand.work(job)][::order])
    advance(hand, late.id)
    assert (late.status(), late.info().waits_for) == ("sleeping", None)


@on_postgres
@pytest.mark.parametrize("order", [1, -1], ids=["the end is first", "the cancel is first"])
def test_a_seat_is_not_lost_on_a_run_that_is_being_cancelled(database_url, by_hand, monkeypatch, order):
    hand = by_hand(office(database_url))
    holder, leaving, last = (start(hand, id) for id in ("holder", "leaving", "last"))
    race(monkeypatch, hand, run_seats, "give_up", *[holder.terminate, leaving.cancel][::order])
    assert (leaving.status(), last.info().waits_for) == ("cancelled", None)


@on_postgres
def test_two_children_that_close_a_circle_at_once_are_noticed(database_url, by_hand, monkeypatch):
    one, other = (by_hand(office(database_url)) for _ in range(2))
    for own, wanted in ("ab", "ba"):
        start(one, own, {"email": own}).signal("end", wanted)
    for id in "ab":
        one.worker.work(Job(Hint(id, None, "workflow", "main", "default")))
    first, second = (one.client.runs(parent=id)[0].id for id in "ab")
    race(monkeypatch, one, deadlocks, "find", lambda: advance(one, first), lambda: advance(other, second))
    assert "would wait for ever" in one.client.get(second).info().error


def test_a_worker_without_the_limit_neither_starts_a_run_in_line_nor_keeps_a_seat(database_url, by_hand, monkeypatch):
    new, old = by_hand(office(database_url)), by_hand(office(database_url, limited=False))
    holder, following = start(new, "holder"), start(new, "following")
    statement(Transaction.run)(new.journal, "UPDATE ripstop_runs SET due_at = 1 WHERE id = 'following'")
    looks = iter([True])  # as if it had read the run just before that joined the line
    monkeypatch.setattr(
        run_limits, "may_advance", lambda *all, real=run_limits.may_advance: next(looks, 0) or real(*all)
    )
    advance(old, "following")
    assert (following.steps(), following.info().waits_for) == ([], "seat")
    assert not new.client._connection.run("following").due_at
    holder.signal("end")
    advance(old, "holder")
    assert (holder.status(), following.status()) == ("succeeded", "sleeping")


def test_a_free_seat_goes_to_the_right_run_whichever_is_taken_up_first(database_url, by_hand):
    hand = by_hand(office(database_url))
    hand.client.start("main", {"email": []}, priority="high")
    hand.client.start("main", ANA, priority="high", delay="1h")
    hand.client.start("main", ANA, priority="high", queue="unserved")
    for id in ("low", "normal 1", "normal 2", "high 1", "high 2"):
        hand.client.start("main", ANA, id=id, priority=id.split()[0])
    advance(hand, "normal 2", "low", "high 2", "normal 1", "high 1")
    for id in ("high 1", "high 2", "normal 1", "normal 2", "low"):
        assert [run.id for run in hand.client.runs("sleeping")] == [id]
        hand.client.get(id).signal("end")
        advance(hand, id)


def test_a_run_that_gets_a_seat_goes_before_a_backlog_of_new_runs(database_url, by_hand):
    hand = by_hand(office(database_url))
    holder, _ = start(hand, "holder"), start(hand, "next")
    holder.terminate()
    found, _ = backlogs.find(hand.journal, backlogs.Served([], ["main@0"], ["default"]))
    assert [backlog.stage for backlog in found] == ["going"]


def test_a_line_holds_from_a_plain_journal_through_a_rotation_and_pruning(database_url, by_hand):
    old, new = new_key(), new_key()
    start(plain := by_hand(office(database_url)), "1"), start(plain, "2")
    start(by_hand(office(database_url, old)), "3")
    start(both := by_hand(office(database_url, new, old)), "4")
    wait_until(lambda: rotate_keys(both.journal).done)
    assert "example.com" not in repr(stored_rows(database_url))

    start(hand := by_hand(office(database_url, new)), "5")
    for number in range(1, 6):
        assert hand.client.prune("0s").lanes == 0
        assert len([run for run in hand.client.runs() if run.waits_for]) == 5 - number
        hand.client.get(str(number)).signal("end")
        advance(hand, str(number))
    assert hand.client.prune("0s").lanes == 1


@pytest.mark.parametrize("analyzed", [False, True])
def test_a_long_line_costs_a_sweep_an_arrival_and_an_end_no_more(database_url, by_hand, monkeypatch, analyzed):
    monkeypatch.setattr(run_limits, "_REVIEW_EVERY", 0)
    hand, count = by_hand(office(database_url)), iter(range(100))
    start(hand, "first"), start(hand, "second")

    def turn():
        start(hand, f"new-{next(count)}")
        (holder,) = hand.client.runs("sleeping")
        hand.client.get(holder.id).signal("end")
        advance(hand, holder.id)
        hand.worker.sweeper.sweep()

    def run(sql):
        statement(Transaction.run)(hand.journal, sql)

    for _ in range(12):  # so that PostgreSQL settles on its plans while the tables are small
        turn()
    for _ in range(50):  # as many as an arrival looks at
        start(hand, f"new-{next(count)}")
    short = cost_of(turn)
    columns = list(RunRow.model_fields)
    copies = ", ".join({"id": "'copy-' || number", "ticket": "ticket + number"}.get(it, it) for it in columns)
    run(f"""WITH RECURSIVE numbers (number) AS (SELECT 1 UNION ALL SELECT number + 1 FROM numbers WHERE number < 5000)
            INSERT INTO ripstop_runs ({", ".join(columns)})
            SELECT {copies} FROM numbers, ripstop_runs WHERE id = 'new-40'""")
    if analyzed:
        run("ANALYZE")
    turn()
    assert cost_of(turn) <= 2 * short


@on_postgres
def test_the_round_trips_of_a_seat(database_url, by_hand, trips):
    def life(hand, id):
        start(hand, id).signal("end")
        advance(hand, id)

    hands = [by_hand(office(database_url, limited=each)) for each in (False, True)]
    _, bare, _, limited = (trips(life, hand, f"{n} {id(hand)}") for hand in hands for n in range(2))
    assert limited - bare == 18  # a look at its neighbours, a transaction to take it, and one to end in


def test_a_run_that_is_seated_while_it_is_looked_at_keeps_its_seat(database_url, by_hand, monkeypatch):
    hand = by_hand(office(database_url))
    first, second, third = (start(hand, id) for id in ("first", "second", "third"))
    statement(Transaction.run)(hand.journal, "UPDATE ripstop_runs SET due_at = 1 WHERE id = 'second'")
    may_advance = run_limits.may_advance
    with monkeypatch.context() as patch:
        patch.setattr(run_limits, "may_advance", lambda *given: first.terminate() or may_advance(*given))
        advance(hand, "second")
    assert "has its seat" in second.needs()
    advance(hand, "second", "third")
    assert (second.status(), third.info().waits_for) == ("sleeping", "seat")


def test_a_set_gives_one_lane_in_any_order():
    key, crowded = Template("{ids}", "key"), [8, 0]  # these two have one place in a small set
    assert len({lane_of("main", key, {"ids": set(ids)}, "") for ids in (crowded, crowded[::-1])}) == 1
