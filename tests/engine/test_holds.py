"""After a rejection or an unsure failure, a later call is held whatever `when` says."""

from contextlib import suppress

import pytest

from ripstop import App, Approval, Rejected, RunFailed, StepFailed
from ripstop.testing import Harness, call
from tests.support.runs import open_approvals

OVER_200 = Approval(when=lambda amount: amount > 200, role="manager")


def desk(app, **options):
    paid = []

    @app.step(approval=OVER_200, **options)
    def refund(order: str, amount: int) -> str:
        """Refund an order."""
        if amount == 13:
            raise ValueError("unreadable reply")
        paid.append((order, amount))
        return "receipt"

    @app.workflow
    async def main(ctx, calls: list[tuple[str, int]]):
        for order, amount in calls:
            with suppress(Rejected, StepFailed):
                await ctx.step(refund, order, amount)

    return paid, refund


@pytest.mark.parametrize("key", ["refund:{order}", None])
def test_a_smaller_call_after_a_rejection_is_held_and_its_approver_sees_the_first(app, client, key):
    paid, _ = desk(app, key=key)
    with app.worker():
        run = client.start("main", {"calls": [("81", 349), ("81", 200)]})
        client.reject(open_approvals(client, 1)[0].id, by="manager", comment="Fraud.")
        (second,) = open_approvals(client, 1)
        assert (second.arguments["amount"], second.role, paid) == (200, "manager", [])
        assert "refund(order=81, amount=349)" in second.reason and "rejected by manager: Fraud." in second.reason
        client.approve(second.id, by="manager")
        run.result(30)
    assert paid == [("81", 200)]


def test_a_key_remembers_a_rejection_across_runs_pruning_and_other_endings(app, client):
    paid, _ = desk(app, key="refund:{order}")
    with app.worker():
        first = client.start("main", {"calls": [("81", 349), ("82", 10)]})
        client.reject(open_approvals(client, 1)[0].id, by="manager")
        first.result(30)
        assert client.prune("0s").runs == 1
        for _ in range(2):
            later = client.start("main", {"calls": [("81", 10)]})
            assert later.wait(30) == "paused"
            later.terminate()
    assert paid == [("82", 10)]


def test_without_a_key_a_rejection_binds_only_its_run(app, client):
    paid, _ = desk(app)
    with app.worker():
        first = client.start("main", {"calls": [("81", 349)]})
        client.reject(open_approvals(client, 1)[0].id, by="manager")
        first.result(30)
        client.start("main", {"calls": [("81", 10)]}).result(30)
    assert paid == [("81", 10)]


@pytest.mark.parametrize("options", [{}, {"key": "refund:{order}", "effect": "idempotent", "retries": 0}], ids=str)
def test_a_call_after_an_unsure_failure_is_held(app, client, options):
    desk(app, **options)
    with app.worker():
        assert client.start("main", {"calls": [("81", 13), ("81", 13)]}).wait(30) == "paused"
    assert "may have taken effect: ValueError: unreadable reply" in client.approvals()[0].reason


@pytest.mark.parametrize("key", ["refund:{order}", None])
def test_a_model_cannot_pay_less_after_a_no(key):
    paid, refund = desk(app := App(), key=key)
    agent = app.agent("clerk", model="openai/gpt-5", tools=[refund])
    script = [call("refund", {"order": "81", "amount": 349}), call("refund", {"order": "81", "amount": 200}), "Done."]
    with Harness(app, model=script) as harness:
        run = harness.start(agent, {"prompt": "Order 81 came broken."})
        harness.client.reject(harness.client.approvals()[0].id, by="manager")
        harness.work()
        assert (run.status(), paid) == ("paused", [])


def test_a_fork_holds_a_call_with_no_key_after_a_rejection_in_its_source(app, client):
    (paid, refund), amounts = desk(app), [349]

    @app.step(effect="read")
    def assess() -> int:
        return amounts[-1]

    @app.workflow
    async def claim(ctx):
        await ctx.step(refund, "81", await ctx.step(assess))

    with app.worker():
        run = client.start(claim)
        client.reject(open_approvals(client, 1)[0].id, by="manager")
        with suppress(RunFailed):
            run.result(30)
        amounts.append(200)
        assert run.fork("assess").wait(30) == "paused"
    assert "amount=349" in client.approvals()[0].reason and paid == []
