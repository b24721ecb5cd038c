"""Only a result, NotDone, a declared refusal or a person says what became of a call."""

import json
from datetime import timedelta

import pytest

from ripstop import App, Conflict, NotDone, RunFailed, StepFailed, current_step
from ripstop.journal.db.transactions import Transaction, statement
from ripstop.testing import Harness
from ripstop.testing.inline_worker import JobQueue, inline_worker
from tests.support.runs import step_named, wait_for_status, wait_for_step
from tests.support.waiting import wait_until


class Declined(Exception):
    def __init__(self, message="", status=402):
        super().__init__(message)
        self.status = status


class Bank:
    """It deduplicates nothing. Each call does the next of `behaviours`, and then they all succeed."""

    def __init__(self, app, *behaviours, reconcile=True, in_flight=None, **options):
        self.ledger, self.calls, self.asked, self.down, left = [], [], 0, False, list(behaviours)

        @app.step(**{"key": "pay:81", "backoff": 0, **options})
        def pay() -> str:
            self.calls.append(current_step().idempotency_key)
            behaviour = left.pop(0) if left else Bank.book
            if isinstance(behaviour, Exception):
                raise behaviour
            return behaviour(self)

        def find() -> str:
            self.asked += 1
            if self.down:
                raise ConnectionError("the bank is down")
            if current_step().idempotency_key not in self.ledger:
                raise NotDone
            return "found"

        if reconcile:
            pay.reconcile(in_flight=in_flight)(find)

        @app.workflow
        async def main(ctx):
            return await ctx.step(pay)

        @app.workflow
        async def careful(ctx):
            try:
                return await ctx.step(pay)
            except StepFailed as failure:
                return failure.details

    def book(self, key=None):
        self.ledger.append(key or current_step().idempotency_key)
        return "receipt"


def garbage(bank):
    bank.book()
    return json.loads("<html>OK</html>")


def frozen_until(gate, silence):
    return lambda bank: silence.set() or (gate.wait(30) and bank.book())


def types_of(run):
    return [event.type for event in run.events()]


def test_an_exception_after_a_keyed_payment_keeps_the_key(app, client):
    bank = Bank(app, garbage, reconcile=False, retries=3)
    with app.worker():
        first = client.start("main")
        assert first.wait(30) == "in_doubt"
        wait_for_step(second := client.start("main"), "pay#1", "waiting")
        first.resolve("pay#1", happened="seen")
        assert second.result(30) == "seen"
    assert len(bank.calls) == 1


def test_with_no_key_and_no_reconcile_an_exception_reaches_the_workflow_marked_unsure(app):
    bank = Bank(app, garbage, reconcile=False, key=None, retries=3)
    assert app.run("careful") == {"unsure": True}
    assert len(bank.calls) == 1


@pytest.mark.parametrize("effect", ["once", "idempotent"])
def test_a_refusal_fails_with_no_retry_and_frees_the_key_and_its_idempotency_key(app, effect):
    bank = Bank(app, Declined("no funds"), reconcile=effect == "once", refusals=Declined, retries=3, effect=effect)
    assert (app.run("careful"), app.run("careful")) == ({}, "receipt")
    assert (len(set(bank.calls)), bank.asked) == (2, 0)


@pytest.mark.parametrize(
    ("refusal", "behaviour", "status"),
    [
        (Declined, Declined(status=502), "in_doubt"),
        (ValueError, garbage, "in_doubt"),
        (ValueError, ValueError("no such account"), "failed"),
        (ConnectionRefusedError, ConnectionRefusedError(), "failed"),
    ],
)
def test_a_declared_class_is_no_refusal_where_it_covers_a_server_error_or_a_garbled_reply(refusal, behaviour, status):
    Bank(app := App(), behaviour, reconcile=False, refusals=refusal)
    with Harness(app) as harness:
        assert harness.start("main").status() == status


def test_an_idempotent_step_that_fails_keeps_its_idempotency_key_for_the_next_run(app):
    bank = Bank(app, garbage, reconcile=False, effect="idempotent", retries=0)
    assert (app.run("careful"), app.run("careful")) == ({"unsure": True}, "receipt")
    assert len(set(bank.calls)) == 1


def test_a_payment_that_is_booked_late_is_found_and_not_repeated(app, client):
    bank = Bank(app, TimeoutError(), retries=3)
    with app.worker():
        run = client.start("main")
        wait_until(lambda: bank.asked >= 2)
        assert (run.status(), step_named(run, "pay#1").waits_for) == ("running", "reconcile")
        bank.book(bank.calls[0])
        assert run.result(30) == "found"
    assert (len(bank.calls), step_named(run, "pay#1").attempts) == (1, 1)


@pytest.mark.parametrize(
    ("setting", "own", "seconds"), [(None, None, 300), ("1h", None, 3600), ("1h", "30s", 30), ("0s", None, 0)]
)
def test_not_done_counts_from_the_moment_that_the_request_can_no_longer_arrive(setting, own, seconds):
    bank = Bank(app := App(in_flight=setting), TimeoutError(), retries=1, in_flight=own)
    with Harness(app) as harness:
        began = harness.now
        assert harness.run("main") == "receipt"
        assert harness.now - began == timedelta(seconds=seconds)
    assert len(bank.ledger) == 1 and bank.asked < 25


def test_a_lookup_that_began_while_the_request_could_still_arrive_proves_nothing(app, client, gate):
    calls, asked = [], []

    @app.step(retries=1, backoff=0)
    def pay() -> str:
        calls.append(1)
        raise TimeoutError

    @pay.reconcile(in_flight="2s")
    def find() -> str:
        asked.append(1)
        if len(asked) == 1:
            gate.wait(2.5)  # it answers from before the booking, after the window has closed
            raise NotDone
        return "found"

    @app.workflow
    async def main(ctx):
        return await ctx.step(pay)

    assert (app.run(main), calls) == ("found", [1])


def test_once_it_is_proved_not_done_the_step_fails_with_its_own_error():
    Bank(app := App(), ValueError("bad account"))
    with Harness(app) as harness:
        with pytest.raises(RunFailed, match="ValueError: bad account"):
            harness.run("main")
        assert harness.run("main") == "receipt"


@pytest.mark.parametrize(("behaviour", "result"), [(garbage, "found"), (ConnectionError(), "receipt")])
def test_a_reconcile_that_fails_is_asked_again_for_as_long_as_the_doubt_lasts(behaviour, result):
    bank = Bank(app := App(), behaviour, retries=1)
    bank.down = True
    with Harness(app) as harness:
        run = harness.start("main")
        harness.skip("1d")
        assert run.status() == "in_doubt" and 230 < bank.asked < 310
        assert "the bank is down" in step_named(run, "pay#1").error
        bank.down = False
        harness.skip("7m")
        assert (run.info().result, len(bank.ledger)) == (result, 1)


def test_doubt_ends_by_itself_when_the_bank_is_back(app, client):
    bank = Bank(app, garbage)
    bank.down = True
    with app.worker():
        run = client.start("main")
        assert run.wait(30) == "in_doubt"
        bank.down = False
        wait_for_status(run, "succeeded")
    assert len(bank.ledger) == 1


def test_a_person_can_end_the_wait(app, client):
    bank = Bank(app, TimeoutError())
    with app.worker():
        run = client.start("main")
        wait_until(lambda: bank.asked)
        run.resolve("pay#1", retry=True)
        assert run.result(30) == "receipt"


def test_a_cancelled_run_waits_for_the_evidence_and_does_not_call_again():
    bank = Bank(app := App(), TimeoutError(), retries=3)
    with Harness(app) as harness:
        (run := harness.start("main")).cancel()
        harness.skip("4m")
        assert step_named(run, "pay#1").settled_at is None
        harness.skip("2m")
        assert (run.status(), len(bank.calls)) == ("cancelled", 1)


@pytest.mark.parametrize("word", ["retry", "fail"])
def test_nobody_may_say_that_a_running_call_did_not_happen(app, client, gate, word):
    bank = Bank(app, lambda bank: gate.wait(30) and bank.book(), timeout=0.1)
    with app.worker():
        run = client.start("main")
        assert run.wait(30) == "in_doubt"
        with pytest.raises(Conflict, match="still running on worker"):
            run.resolve("pay#1", **{word: True})
        gate.set()
        wait_for_status(run, "succeeded")
    assert (len(bank.calls), bank.asked) == (1, 0)


def test_a_worker_that_was_taken_for_dead_keeps_its_call_from_being_repeated(new_app, gate, silence):
    app = new_app(lease=0.5)
    bank = Bank(app, frozen_until(gate, silence), in_flight="2s")
    with app.worker():
        run = app.client().start("main")
        wait_for_step(run, "pay#1", "waiting")
        silence.clear()
        wait_until(lambda: bank.asked >= 4)  # the third began more than 2 s after the first
        with pytest.raises(Conflict, match="still running"):
            run.resolve("pay#1", retry=True)
        gate.set()
        assert run.result(30) == "receipt"
    assert len(bank.calls) == 1 and "duplicate" not in types_of(run)


def test_a_call_that_outlasts_every_wait_is_recorded_as_a_duplicate(new_app, gate, silence):
    app = new_app(lease=0.5)
    bank = Bank(app, frozen_until(gate, silence), in_flight=0)
    with app.worker():
        run = app.client().start("main")
        assert run.result(30) == "receipt"
        gate.set()
        wait_until(lambda: "duplicate" in types_of(run))
    assert len(bank.ledger) == 2


def test_a_late_report_of_the_call_that_reconcile_found_is_no_duplicate(new_app, gate, silence):
    app = new_app(lease=0.5)
    Bank(app, lambda bank: silence.set() or (bank.book() and gate.wait(30) and "receipt"))
    with app.worker():
        run = app.client().start("main")
        assert run.result(30) == "found"
        gate.set()
        wait_until(lambda: "late_result" in types_of(run))
    assert "duplicate" not in types_of(run)


def test_a_late_payment_stops_the_next_call_for_its_key_that_has_yet_to_start(new_app, gate, silence):
    client = (app := new_app(lease=0.5)).client()
    bank = Bank(app, frozen_until(gate, silence), approval=True)

    def approve():
        client.approve(wait_until(client.approvals)[0].id, by="manager")

    with app.worker():
        first = client.start("main")
        approve()
        wait_until(lambda: bank.asked)
        first.resolve("pay#1", fail=True)
        second = client.start("main")
        assert second.wait(30) == "paused"
        gate.set()
        wait_until(lambda: "late_result" in types_of(first))
        approve()
        assert second.result(30) == "found"
    assert len(bank.ledger) == 1


def test_a_key_does_not_lapse_unless_a_retention_is_set():
    bank = Bank(app := App(retention="30d"))
    with Harness(app) as harness:
        harness.run("main")
        harness.skip("5000d")
        assert harness.run("main") == "receipt"
    assert len(bank.ledger) == 1


def test_a_worker_asks_reconcile_before_it_takes_on_a_backlog(app, client):
    Bank(app, garbage).down = True
    worker = inline_worker(app.registry, client._connection.journal, queue := JobQueue(), lambda: 0.0)
    run = client.start("main")
    while run.status() != "in_doubt":
        worker.sweeper.sweep()
        while queue.jobs:
            if successor := worker.work(queue.jobs.popleft()).successor:
                queue.deliver(successor)
    statement(Transaction.run)(worker.journal, "UPDATE ripstop_steps SET ask_at = 0")
    client.start("main")
    queue.slots = 1
    worker.sweeper.sweep()
    assert [(job.hint.run, job.hint.inquiry) for job in queue.jobs] == [(run.id, True)]
