"""Histories that the simulator found, told without it, so that they stay tested as the seeds shift."""

from typing import Annotated

from pydantic import AfterValidator

from ripstop import App, Approval, OutcomeUnknown, RipstopError, current_step
from ripstop.journal import claims
from ripstop.journal.records import Hint
from tests.simulator.workloads import BAD_AMOUNT, payable
from tests.support.waiting import wait_until


def test_a_freed_business_key_keeps_the_idempotency_key_of_a_call_that_may_yet_arrive(database_url):
    app, keys = App(database_url), []

    @app.step(key="refund:{order}")
    def refund(order: str, amount: int) -> None:
        keys.append(current_step().idempotency_key)
        if len(keys) == 1:
            raise OutcomeUnknown

    @app.workflow
    async def main(ctx, amount: int, ask: bool = False):
        try:
            return await ctx.step(refund.options(approval=ask), "81", amount)
        except RipstopError as error:
            return type(error).__name__

    client = app.client()
    with app.worker():
        lost = client.start(main, {"amount": 500})
        assert lost.wait(10) == "in_doubt"
        lost.resolve("refund", fail=True)
        assert lost.result(10) == "StepFailed"

        rejected = client.start(main, {"amount": 500, "ask": True})
        assert rejected.wait(10) == "paused"
        client.reject(client.approvals()[0].id, by="manager")
        assert rejected.result(10) == "Rejected"

        assert client.start(main, {"amount": 60}).result(10) is None
    assert keys == [keys[0]] * 2


def test_a_resolution_whose_reply_is_lost_does_not_also_resolve_the_next_attempt(database_url, monkeypatch):
    app, attempts = App(database_url), []

    @app.step
    def pay() -> None:
        attempts.append(current_step().attempt)
        raise OutcomeUnknown

    @app.workflow
    async def main(ctx):
        await ctx.step(pay)

    def state():
        return [(step.status, step.attempts) for step in run.steps()]

    def lose_the_reply(news):
        monkeypatch.undo()
        wait_until(lambda: state() == [("in_doubt", 2)])
        raise ConnectionError

    client = app.client()
    with app.worker():
        run = client.start(main)
        assert run.wait(10) == "in_doubt"
        monkeypatch.setattr(client._connection.journal, "tell", lose_the_reply)
        run.resolve("pay", retry=True)
        assert state() == [("in_doubt", 2)]
    assert attempts == [1, 2]


def test_a_bad_edit_whose_worker_crashed_asks_a_person_and_does_not_hang(database_url):
    app = App(database_url, lease=1)

    @app.step(approval=Approval(editable=["amount"]))
    def refund(amount: Annotated[int, AfterValidator(payable)]) -> int:
        return amount

    refund.reconcile(lambda amount: amount)

    @app.workflow
    async def main(ctx):
        return await ctx.step(refund, 500)

    client = app.client()
    with app.worker():
        run = client.start(main)
        assert run.wait(10) == "paused"
    (approval,) = client.approvals()
    client.approve(approval.id, by="manager", edit={"amount": BAD_AMOUNT})
    hint = Hint(run.id, approval.step, "step", "refund", "default")
    assert claims.claim(client._connection.journal, hint, "crashed/1")

    with app.worker():
        assert run.wait(10) == "in_doubt"
        run.resolve("refund", retry=True)
        assert run.wait(10) == "paused"
        client.approve(approval.id, by="manager", edit={"amount": 400})
        assert run.result(10) == 400
