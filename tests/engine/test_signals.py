import asyncio
from datetime import timedelta

import pytest

from ripstop import Conflict, NotFound
from tests.support.runs import wait_for_status


def test_signals_are_kept_ordered_and_delivered_once(app, client):
    @app.workflow
    async def main(ctx):
        return [await ctx.receive("paid") for _ in range(3)]

    run = client.start(main)
    assert [run.signal("paid", 1, id="event"), run.signal("paid", 9, id="event")] == [True, False]
    run.signal("other", 0)
    run.signal("paid", 2)
    with app.worker():
        wait_for_status(run, "sleeping")
        run.signal("paid", {"n": 3})
        assert run.result(30) == [1, 2, {"n": 3}]
    assert run.signal("paid", 9, id="event") is False
    with pytest.raises(Conflict, match="has ended"):
        run.signal("paid", 4)
    with pytest.raises(NotFound):
        client.get("nobody").signal("paid")


def test_a_receive_that_timed_out_takes_no_later_signal(app, client):
    @app.workflow
    async def main(ctx):
        timeouts = 0
        for waiting in (lambda: ctx.receive("go", timeout=0.05), lambda: asyncio.wait_for(ctx.receive("go"), 0.05)):
            try:
                await waiting()
            except TimeoutError:
                timeouts += 1
        await ctx.ask("Sent?")
        return timeouts, await ctx.receive("go", schema=int)

    with app.worker():
        run = client.start(main)
        run.wait(30)
        run.signal("go", "7")
        client.answer(client.approvals()[0].id, "yes", by="operator")
        assert run.result(30) == (2, 7)


def test_continue_as_new_keeps_the_id_and_the_signals(app, client):
    @app.step
    def add(total: int, n: int) -> int:
        return total + n

    @app.workflow
    async def main(ctx, total: int = 0):
        upcoming = [ctx.receive("n"), ctx.sleep("1h")]
        if (n := await upcoming[0]) is None:
            return total
        ctx.continue_as_new({"total": await ctx.step(add, total, n)})

    run = client.start(main, id="sum")
    for n in (1, 2):
        run.signal("n", n)
    with app.worker(), app.worker():
        for n in (3, 4, None):
            run.signal("n", n)
        assert run.result(30) == 10
    assert [step.key for step in run.steps() if step.name == "add"][:2] == ["add#1", "generation#2/add#1"]
    assert client.start(main, id="sum").id == "sum"


def test_a_delayed_start_waits(app, client):
    @app.workflow
    async def main(ctx):
        return await ctx.receive("early")

    with app.worker():
        run = client.start(main, delay="300ms")
        run.signal("early", 1)
        assert run.result(30) == 1
    assert run.steps()[0].created_at - run.info().created_at >= timedelta(seconds=0.299)
