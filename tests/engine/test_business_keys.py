from decimal import Decimal

import pytest

from ripstop import Approval, Client, KeyConflict, NotDone, RipstopError, current_step
from tests.support.runs import open_approvals, wait_for_step


def desk(app, outcomes=(), **options):
    """Declares `main`, which refunds an order. Calls raise `outcomes` in turn, then succeed. Gives the calls."""
    calls, outcomes = [], list(outcomes)

    @app.step(key="refund:{order}", **options)
    def refund(order: str, amount: Decimal) -> str:
        calls.append((amount, current_step().idempotency_key))
        if outcomes:
            raise outcomes.pop(0)
        return f"receipt {len(calls)}"

    @app.workflow
    async def main(ctx, amount: Decimal = Decimal(500), order: str = "81"):
        try:
            return await ctx.step(refund, order, amount)
        except RipstopError as error:
            return type(error).__name__

    return calls


def test_concurrent_runs_pay_once_and_share_the_receipt(app, client):
    calls = desk(app)
    with app.worker(), app.worker():
        runs = [client.start("main", {"amount": amount}) for amount in ["500", "500.00", 500, 500.0] * 4]
        assert {run.result(30) for run in runs} == {"receipt 1"}
        assert client.start("main", {"amount": 575}).result(30) == KeyConflict.__name__
        assert client.start("main", {"order": "8\x00\ud800"}).result(30) == "receipt 2"
    assert len(calls) == 2


def test_a_repeat_needs_no_second_approval_and_may_name_the_approved_amount(app, client):
    calls = desk(app, approval=Approval(editable=["amount"]))
    with app.worker():
        first = client.start("main")
        (approval,) = open_approvals(client, 1)
        second = client.start("main")
        wait_for_step(second, "refund#1", "waiting")
        client.approve(approval.id, by="manager", edit={"amount": 450})
        third = client.start("main", {"amount": 450})
        assert [run.result(30) for run in (first, second, third)] == ["receipt 1"] * 3
    assert [amount for amount, _ in calls] == [450]


def test_a_rejection_or_a_failure_frees_the_key(app, client):
    calls = desk(app, [NotDone("declined")], approval=True)
    with app.worker():
        results = []
        for amount, decide in [(500, client.reject), (400, client.approve), (300, client.approve)]:
            run = client.start("main", {"amount": amount})
            decide(open_approvals(client, 1)[0].id, by="manager")
            results.append(run.result(30))
    assert results == ["Rejected", "StepFailed", "receipt 2"]
    assert calls[0][1] != calls[1][1]


def test_a_repeat_waits_while_the_first_call_is_in_doubt(app, client):
    calls = desk(app, [TimeoutError()])
    with app.worker():
        first = client.start("main")
        assert first.wait(30) == "in_doubt"
        second = client.start("main")
        wait_for_step(second, "refund#1", "waiting")
        first.resolve("refund", happened="found at the bank")
        assert second.result(30) == "found at the bank"
    assert len(calls) == 1


def test_an_idempotent_call_that_may_have_happened_passes_its_idempotency_key_on(app):
    calls = desk(app, [TimeoutError()], effect="idempotent")
    assert [app.run("main", {"amount": n}) for n in (500, 575, 500)] == ["StepFailed", "KeyConflict", "receipt 2"]
    assert calls[0] == calls[1]


@pytest.mark.parametrize(("retention", "payments"), [("1ms", 2), ("1h", 1)])
def test_a_key_holds_for_its_retention(new_app, retention, payments):
    calls = desk(app := new_app(key_retention=retention))
    app.run("main")
    app.run("main")
    assert len(calls) == payments


def test_keys_are_per_tenant(app, database_url):
    calls = desk(app)
    with app.worker():
        for tenant in "aba":
            Client(database_url, tenant=tenant).start("main").result(30)
    assert len(calls) == 2


def test_a_call_that_may_still_be_in_flight_passes_its_idempotency_key_on(app):
    calls = desk(app, [TimeoutError()])

    @app.registry.steps["refund"].reconcile(in_flight=0)
    def find(order, amount):
        raise NotDone

    assert [app.run("main"), app.run("main")] == ["StepFailed", "receipt 2"]
    assert calls[0] == calls[1]


def test_a_late_success_takes_back_a_freed_key_however_its_amount_is_spelt(new_app, gate, silence):
    client = (app := new_app(lease=0.5)).client()
    calls = []

    @app.step(key="refund:{amount}")
    def refund(amount: Decimal) -> str:
        silence.set()
        calls.append(amount)
        gate.wait()
        return "receipt"

    @app.workflow
    async def main(ctx, amount: Decimal):
        return await ctx.step(refund, amount)

    with app.worker():
        first = client.start(main, {"amount": "500"})
        assert first.wait(30) == "in_doubt"
        first.resolve("refund", fail=True)
        gate.set()
    assert (app.run(main, {"amount": "500.00"}), calls) == ("receipt", [500])
