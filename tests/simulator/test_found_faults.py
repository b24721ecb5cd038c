"""Histories that the simulator found, told without it, so that they stay tested as the seeds shift."""

import asyncio
import threading
from contextlib import suppress
from typing import Annotated

import pytest
from pydantic import AfterValidator

from ripstop import App, Approval, Budget, NotFound, OutcomeUnknown, RipstopError, current_step
from ripstop.journal.lifecycle import claims, parking
from ripstop.journal.reads import replay
from ripstop.journal.records import Hint
from ripstop.testing import ScriptedModel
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


def test_a_worker_that_finds_its_run_pruned_is_told_so(database_url):
    with pytest.raises(NotFound):
        replay.read_inputs(App(database_url).client()._connection.journal, "pruned")


def test_a_resume_whose_reply_was_lost_is_not_refused(database_url, monkeypatch):
    client = App(database_url).client()
    journal, run = client._connection.journal, client.start("main")
    parking.mark_stuck(journal, replay.read_head(journal, run.id), "the code has changed")
    monkeypatch.setattr(journal, "persist", lambda attempt, *_: [attempt(), attempt()][1])
    run.resume()
    assert run.status() == "running"


def test_a_replay_of_an_earlier_generation_does_not_park_the_run(database_url):
    """Its worker read the run's head, and then the next generation's inputs."""
    client = App(database_url).client()
    journal, run = client._connection.journal, client.start("main")
    head = replay.read_head(journal, run.id)
    head.seed = "of the generation before"
    assert not parking.mark_stuck(journal, head, "the inputs differ")
    assert run.status() == "queued"


def test_a_cancel_may_be_repeated_though_the_workflow_caught_it(database_url):
    app = App(database_url)

    @app.workflow
    async def main(ctx):
        with suppress(asyncio.CancelledError):
            await ctx.receive("never")

    with app.worker():
        run = app.client().start(main)
        wait_until(run.steps)
        run.cancel()
        assert run.wait(10) == "succeeded"
    run.cancel()


def test_a_cancel_just_after_the_choice_to_continue_as_new_ends_the_run(database_url):
    app = App(database_url)

    @app.workflow
    async def main(ctx):
        await ctx.receive("go")
        ctx.continue_as_new()

    with app.worker():
        run = app.client().start(main)
        wait_until(run.steps)
    run.signal("go")
    run.cancel()
    with app.worker():
        assert run.wait(10) == "cancelled"


def test_a_cancelled_call_leaves_room_for_a_childs_cleanup(database_url):
    app, asked, over = App(database_url), threading.Event(), threading.Event()
    writer = app.agent("writer", model=ScriptedModel.model)

    def slow(messages):
        asked.set()
        over.wait(30)
        return "Done."

    @app.workflow
    async def child(ctx):
        try:
            await ctx.receive("never")
        finally:
            await asyncio.gather(ctx.agent(writer, "Say goodbye."), return_exceptions=True)

    @app.workflow(budget=Budget(calls=1))
    async def parent(ctx):
        await asyncio.gather(ctx.child(child), ctx.agent(writer, "Write."))

    with ScriptedModel(slow), app.worker():
        run = app.client().start(parent)
        assert asked.wait(60)
        run.cancel()
        over.set()
        assert run.wait(60) == "cancelled"


def test_a_cancelled_call_does_not_start_the_cleanup_before_a_payment_has_settled(database_url):
    app, cleaned = App(database_url), []
    asked, paying, over = threading.Event(), threading.Event(), threading.Event()
    writer = app.agent("writer", model=ScriptedModel.model)

    def slow(messages):
        asked.set()
        over.wait(30)
        return "Done."

    @app.step
    def pay() -> str:
        paying.set()
        over.wait(30)
        return "receipt"

    @app.step
    def clean_up(receipts: list[str]) -> None:
        cleaned.append(receipts)

    @app.workflow(budget=Budget(calls=1))
    async def main(ctx):
        receipts = []

        async def pay_and_keep():
            receipts.append(await ctx.step(pay))

        try:
            await asyncio.gather(pay_and_keep(), ctx.agent(writer, "One."), ctx.agent(writer, "Two."))
        finally:
            await ctx.step(clean_up, receipts)

    with ScriptedModel(slow), app.worker():
        run = (client := app.client()).start(main)
        assert asked.wait(60) and paying.wait(60)
        run.cancel()
        wait_until(lambda: (head := replay.read_head(client._connection.journal, run.id)).applied == head.settled)
        over.set()
        assert (run.wait(60), cleaned) == ("cancelled", [["receipt"]])
