"""Top-ups, windows and warnings, and what deploys, forks and continue_as_new do to a budget."""

import asyncio
from datetime import UTC, datetime

import pytest

from ripstop import AlreadyDecided, Budget, InvalidValue, RunFailed
from ripstop.testing import Harness
from tests.budgets.metered import Metered


def five_calls(budget):
    agent = Metered()

    @agent.app.workflow(budget=budget)
    async def main(ctx):
        async with asyncio.TaskGroup() as group:
            for _ in range(5):
                group.create_task(ctx.agent(agent, None))

    return agent


@pytest.mark.parametrize(
    ("decide", "calls"),
    [
        (lambda client, id: client.approve(id, by="ann"), 4),
        (lambda client, id: client.approve(id, by="ann", edit={"usd": "0.1"}), 3),
        (lambda client, id: client.answer(id, "$0.10", by="ann"), 3),
        (lambda client, id: client.answer(id, {"usd": 0.1}, by="ann"), 3),
    ],
)
def test_one_top_up_serves_every_waiting_call(decide, calls):
    agent = five_calls(Budget(usd="0.20", on_limit="pause", role="finance"))
    with Harness(agent.app) as harness:
        run = harness.start("main")
        (asked,) = harness.client.approvals()
        assert (run.status(), asked.name, asked.role, asked.editable) == ("paused", "top_up", "finance", ["usd"])
        assert "has spent $0.20 of its $0.20" in asked.arguments["reason"]
        for bad in (-1, "lots", {"tokens": 5}, None, "1e99", "NaN", [1], True):
            with pytest.raises(InvalidValue):
                harness.client.answer(asked.id, bad, by="ann")
        harness.deploy(agent.app)
        for _ in range(2):
            decide(harness.client, asked.id)
        with pytest.raises(AlreadyDecided):
            harness.client.approve(asked.id, by="bob")
        harness.work()
        assert (run.status(), agent.billed.calls) == ("paused", calls)
        harness.client.reject(harness.client.approvals()[0].id, by="bob", comment="enough")
        with pytest.raises(RunFailed, match=r"BudgetExceeded: .* bob \(enough\) rejected a top-up"):
            run.result()


def test_a_paused_run_can_be_cancelled_and_its_cleanup_asks_again(app, agent):
    @app.workflow(budget=Budget(calls=1, on_limit="pause"))
    async def main(ctx):
        try:
            await ctx.agent(agent, {"turns": 2})
        finally:
            await ctx.agent(agent, None)

    with Harness(app) as harness:
        run = harness.start(main)
        run.cancel()
        harness.work()
        (asked,) = harness.client.approvals()
        harness.client.approve(asked.id, by="ann")
        assert (run.wait(), agent.billed.calls) == ("cancelled", 2)


@pytest.mark.parametrize(("on_limit", "status"), [(None, "sleeping"), ("pause", "paused")])
def test_a_window_is_slept_for(on_limit, status):
    agent = five_calls(Budget(calls=2, per="hour", on_limit=on_limit))
    with Harness(agent.app, now=datetime(2030, 1, 1, 9, 45, tzinfo=UTC)) as harness:
        run = harness.start("main")
        harness.skip("14m")
        assert (run.status(), agent.billed.calls) == (status, 2)
        harness.deploy(agent.app)
        harness.skip("2m")
        assert (run.status(), agent.billed.calls) == (status, 4)
        harness.skip("1h")
        assert (run.status(), harness.client.approvals()) == ("succeeded", [])


@pytest.mark.parametrize("budget", [Budget(tokens=60, per="day"), Budget(calls=2, per="day", on_limit="stop")])
def test_a_window_that_cannot_help_or_is_told_to_stop_is_not_slept_for(budget):
    with Harness(five_calls(budget).app) as harness:
        assert "per day" in harness.start("main").info().error


def test_a_warning_is_logged_once_and_is_an_event(caplog):
    agent = five_calls(Budget(calls=4, warn_at=0.5, on_limit="pause"))
    with Harness(agent.app) as harness:
        run = harness.start("main")
        harness.deploy(agent.app)
        harness.client.answer(harness.client.approvals()[0].id, 100, by="ann")
        run.result()
        told = [each.data["input"]["message"] for each in run.events() if each.data.get("name") == "budget_warning"]
    assert told == ["The budget of main has spent 2 calls of its 4 calls."]
    assert caplog.messages.count(told[0]) == 1


@pytest.mark.parametrize("later", [Budget(calls=1), Budget(calls=99), None])
def test_an_open_run_keeps_the_figures_that_it_began_with(later):
    with Harness(five_calls(Budget(calls=2, on_limit="pause")).app) as harness:
        run = harness.start("main")
        harness.deploy((agent := five_calls(later)).app)
        harness.client.approve(harness.client.approvals()[0].id, by="ann")
        assert (run.wait(), agent.billed.calls) == ("paused", 2)


def test_a_budget_that_a_deploy_adds_applies_from_where_it_is_next_entered():
    def deployed(budget):
        agent = Metered()

        @agent.app.workflow
        async def main(ctx):
            for _ in range(2):
                with ctx.budget(budget, "agent"):
                    await ctx.agent(agent, {"turns": 3})
                await ctx.receive("go")

        return agent

    with Harness(deployed(None).app) as harness:
        run = harness.start("main")
        harness.deploy((agent := deployed(Budget(calls=1, on_limit="pause"))).app)
        run.signal("go", None)
        assert run.wait() == "paused"
        harness.deploy(agent.app)
        harness.client.approve(harness.client.approvals()[0].id, by="ann")
        assert (run.wait(), agent.billed.calls) == ("paused", 2)


def test_continuing_as_new_and_forking_keep_what_was_spent(app, agent):
    @app.workflow(budget=Budget(calls=5))
    async def main(ctx):
        await ctx.agent(agent, {"turns": 3})
        ctx.continue_as_new()

    with Harness(app) as harness:
        run = harness.start(main)
        assert (run.status(), agent.billed.calls) == ("failed", 5)
        fork = run.fork(run.steps()[-1].key)
        assert (fork.wait(), agent.billed.calls) == ("failed", 6)
        assert "5 calls of its 5 calls" in fork.info().error
