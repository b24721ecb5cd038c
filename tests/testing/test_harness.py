import asyncio
import os
import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from ripstop import App, Approval, Expired, InvalidValue, NotDone, OutcomeUnknown, RunFailed
from ripstop.testing import Unscripted, answer, approve, call, expire, reject, tool_results


@pytest.fixture
def paid():
    return []


@pytest.fixture
def app(paid):
    app = App()

    @app.step(approval=Approval(expires="3d", editable=["amount"]))
    def refund(amount: int) -> int:
        """Pay money back."""
        paid.append(amount)
        return amount

    @app.workflow
    async def ticket(ctx, times: int = 1):
        try:
            return [await ctx.step(refund, 500) for _ in range(times)]
        except Expired:
            return "expired"

    @app.workflow
    async def quiz(ctx):
        return [await ctx.ask("How many?", schema=int), await ctx.ask("Why?")]

    @app.workflow
    async def daily(ctx):
        while True:
            await ctx.sleep("1d")
            await ctx.step(refund.options(approval=None), ctx.now().day)

    app.agent("support", model="anthropic/claude-sonnet-4-5", tools=[refund])
    app.agent("nameless")
    return app


@pytest.mark.parametrize(
    ("decision", "result", "days"),
    [
        (approve(), [500], 0),
        (approve(edit={"amount": 300}, after="2 days"), [300], 2),
        (approve(after="4 days"), "expired", 3),
        (expire(), "expired", 3),
    ],
)
def test_scripted_approvals(ripstop_harness, app, decision, result, days):
    harness = ripstop_harness(app, decisions={"refund": decision})
    start = harness.now
    assert (harness.run("ticket"), harness.now - start) == (result, timedelta(days=days))
    assert list(Path().iterdir()) == []


def test_a_list_is_used_in_order_and_a_function_sees_the_request(ripstop_harness, app, paid):
    with pytest.raises(RunFailed, match="manager rejected refund#2: enough"):
        ripstop_harness(app, decisions={"refund": [approve(), reject("enough", by="manager")]}).run(
            "ticket", {"times": 2}
        )
    ripstop_harness(app, decisions=lambda asked: approve(edit={"amount": asked.arguments["amount"] // 2})).run("ticket")
    assert paid == [500, 250]


def test_questions_are_answered_by_text_or_by_key(ripstop_harness, app):
    assert ripstop_harness(app, decisions={"How many?": answer(3), "ask#2": answer("So")}).run("quiz") == [3, "So"]


def test_an_unscripted_approval_fails_clearly_and_can_be_decided_by_hand(ripstop_harness, app):
    harness = ripstop_harness(app)
    run = harness.start("ticket")
    assert run.wait() == "paused"
    with pytest.raises(Unscripted, match=r"approval of refund#1 with \{'amount': 500\}.*'refund': approve\(\)"):
        run.result()
    harness.skip("2 days")
    harness.client.approve(harness.client.approvals()[0].id, by="manager")
    assert run.result() == [500]


def test_other_dead_ends_fail_clearly(ripstop_harness, app):
    @app.step
    def unsure():
        raise OutcomeUnknown

    @app.workflow
    async def doubtful(ctx):
        await ctx.step(unsure)

    with pytest.raises(Unscripted, match="in doubt at step unsure#1"):
        ripstop_harness(app).run(doubtful)
    with pytest.raises(Unscripted, match=r"nothing will wake it.*ask#1 \(held\)"):
        ripstop_harness(app, decisions={"ask": expire()}).run("quiz")
    with pytest.raises(Unscripted, match="not ended after 50 jobs"):
        ripstop_harness(app, max_jobs=50).run("daily")
    with pytest.raises(Unscripted, match="no workflow absent"):
        ripstop_harness(app).client.start("absent").result()
    with pytest.raises(InvalidValue, match="The edit is refused"):
        ripstop_harness(app, decisions={"refund": approve(edit={"amount": "many"})}).run("ticket")


def test_skipping_does_each_thing_at_its_own_time(ripstop_harness, app, paid):
    harness = ripstop_harness(app)
    run = harness.start("daily")
    harness.skip("3 days 12h")
    assert (paid, run.status(), harness.now.isoformat()) == ([2, 3, 4], "sleeping", "2030-01-04T12:00:00+00:00")


def test_every_agent_gets_the_scripted_model(ripstop_harness, app, paid):
    scripts = {"support": [call("refund", {"amount": 70}), "Paid."], "nameless": ["Hello."]}
    harness = ripstop_harness(app, model=scripts, decisions={"refund": approve()})
    assert [harness.run(agent, {"prompt": "Hi"}) for agent in scripts] == ["Paid.", "Hello."]
    assert (paid, tool_results(harness.model_requests[1]["messages"])) == ([70], ["70"])
    assert app.registry.workflow("support").model.startswith("anthropic/")
    assert "OPENAI_API_BASE" not in os.environ
    with pytest.raises(RunFailed, match="script has 0 replies"):
        ripstop_harness(app).run("support", {"prompt": "Hi"})


def test_it_works_in_the_calling_thread_even_in_an_async_test(ripstop_harness):
    app, threads = App(), []

    @app.step(retries=2, backoff="1h")
    def flaky() -> int:
        threads.append(threading.current_thread())
        if len(threads) < 3:
            raise NotDone
        return asyncio.run(asyncio.sleep(0, 1))

    @app.step
    async def asynchronous() -> int:
        return 2

    @app.workflow
    async def main(ctx):
        return await asyncio.gather(ctx.step(flaky), ctx.step(asynchronous))

    async def test():
        result = ripstop_harness(app).run(main)
        return await asyncio.sleep(0, result)

    assert (asyncio.run(test()), threads) == ([1, 2], [threading.current_thread()] * 3)


def test_a_deploy_can_be_rehearsed(ripstop_harness, app):
    changed = App()

    @changed.workflow
    async def ticket(ctx, times: int = 1):
        await ctx.sleep(1)

    harness = ripstop_harness(app, decisions={"refund": approve(after="1h")})
    run = harness.start("ticket")
    harness.deploy(changed)
    harness.skip("2h")
    assert run.status() == "stuck"
    harness.deploy(app)
    assert run.result() == [500]


def test_the_plugin_imports_nothing_heavy():
    code = "import sys, ripstop.testing.plugin; print({'pydantic', 'sqlalchemy', 'http.server'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
