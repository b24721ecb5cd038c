"""What a client is told of a step whose outcome is unknown, and of a call that follows one."""

from datetime import timedelta

import pytest

from ripstop import App, Conflict
from ripstop.testing import Harness
from tests.support.refunds import Refunds
from tests.support.runs import open_approvals, wait_for_doubt, wait_for_step


def test_a_wait_for_a_request_in_flight_says_until_when_and_can_be_resolved(app, client, caplog, monkeypatch):
    monkeypatch.setattr("ripstop.client.run._FIRST_LOOK", 0.001)
    Refunds(app, reconcile=True)
    with app.worker():
        parent = client.start("parent", {"order": "lost"})
        child = client.get(wait_for_step(parent, "pay#1", "waiting").child)
        step = wait_for_doubt(child, "in_flight")
        assert (child.status(), step.status, step.waits_for, step.unsure) == ("running", "waiting", "reconcile", False)
        assert timedelta(minutes=5) <= step.waits_until - step.started_at < timedelta(minutes=6)
        assert step.as_json()["doubt"] == {"waits_for": "in_flight", "until": step["waits_until"], "worker": None}

        told = parent.needs()
        assert told == child.needs() and f"can still arrive until {step.waits_until:%Y-%m-%d %H:%M:%S} UTC" in told
        assert "RIPSTOP_IN_FLIGHT" in told and f"ripstop resolve {child.id} 'refund#1' --attempt 1" in told
        with pytest.raises(TimeoutError, match="can still arrive"):
            parent.result(1)
        assert caplog.messages.count(told) == 1
        assert "ripstop_steps_reconciling 1.0" in client.metrics() and "ripstop_steps_in_doubt 0.0" in client.metrics()
        assert "ripstop_steps_reconciling 0.0" in app.client(tenant="acme").metrics()

        child.resolve("refund", happened="by hand")
        assert (parent.result(30), child.steps()[0].doubt, child.needs()) == ("by hand", None, None)
    assert "ripstop_steps_reconciling 0.0" in client.metrics()


def test_a_failed_reconcile_says_when_it_is_asked_again():
    bank = Refunds(app := App(), reconcile=True)
    bank.down = True
    with Harness(app) as harness:
        run = harness.start("pay", {"order": "lost"})
        doubt = run.steps()[0].doubt
        assert (run.status(), doubt.waits_for, doubt.until > harness.now) == ("in_doubt", "recovery", True)
        assert f"asks it again at {doubt.until:%Y-%m-%d %H:%M:%S}" in run.needs() and "bank is down" in run.needs()
        bank.down = False
        harness.skip("2s")
        assert (run.status(), run.steps()[0].doubt.waits_for) == ("running", "in_flight")


def test_a_call_that_is_still_running_offers_no_retry(app, client):
    bank = Refunds(app, timeout=0.05)
    with app.worker():
        step = wait_for_doubt(run := client.start("pay", {"order": "slow"}), "call")
        assert f"still running on worker {step.worker}" in run.needs() and "--retry" not in run.needs()
        with pytest.raises(Conflict):
            run.resolve("refund", retry=True)
        bank.gate.set()
        assert run.result(30) == "re_1"


def test_an_unsure_failure_says_so(app, client):
    Refunds(app, effect="idempotent", retries=0)
    with app.worker():
        failed = client.start("pay", {"order": "lost"})
        assert failed.wait(30) == "failed"
    assert failed.steps()[0].unsure and client.key("refund:lost").state == "unsure"
    assert [event.data["unsure"] for event in failed.events() if event.type == "step_settled"] == [True]
    assert {"unsure": True} in [record["details"] for record in client.export()]


def test_a_call_that_is_held_only_once_it_has_its_key_tells_followers_why(app, client):
    bank = Refunds(app)
    with app.worker():
        client.start("pay", {"order": "lost", "amount": 500}, id="first")
        (first,) = open_approvals(client, 1)
        # It is issued while the key is taken, when nobody knows that it will be held.
        wait_for_step(later := client.start("pay", {"order": "lost", "amount": 6}), "refund#1", "waiting")
        cursor = list(later.events(follow=False))[-1].cursor
        client.reject(first.id, by="manager")
        assert later.wait(30) == "paused"

    (held,) = client.approvals()
    assert (first.insists, held.insists, bank.ledger) == (False, True, [])
    assert "of run first, was rejected by manager" in held.reason and held.reason in later.needs()
    asked = [event.data for event in later.events(cursor, follow=False) if event.type == "approval_requested"]
    assert [(each["approval"], each["reason"]) for each in asked] == [(held.id, held.reason)]


def test_a_run_that_waits_for_a_key_says_what_its_holder_needs(app, client):
    Refunds(app)
    with app.worker():
        wait_for_doubt(first := client.start("pay", {"order": "lost"}, id="first"), "person")
        first.terminate()
        wait_for_step(second := client.start("pay", {"order": "lost"}), "refund#1", "waiting")
    assert "the key refund:lost" in second.needs() and "ripstop resolve first 'refund#1'" in second.needs()
