import asyncio
import random
from contextlib import suppress
from decimal import Decimal

import pytest

from ripstop import Budget, BudgetExceeded, ChildFailed, InvalidValue, RunFailed, UsageError
from ripstop.kernel import extension
from ripstop.kernel.budgets.accounts import Call
from ripstop.kernel.budgets.budget import Spend
from ripstop.testing import Harness, crash_everywhere
from tests.budgets.metered import Metered, most_at_once


def test_figures_are_read_as_people_write_them():
    assert Budget(usd=0.5) == Budget(usd=" $0.50 ") == Budget(usd=Decimal("0.5"), on_limit=" Stop")
    budget = Budget(tokens=1e4, calls="3", usd="1E-7", per="Day", on_limit="pause", warn_at=0.8, role="finance")
    assert (budget.tokens, budget.to_plain()["usd"]) == (10_000, "0.0000001")
    assert Budget.from_plain(budget.to_plain()) == budget


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "needs tokens="),
        *[({"usd": bad}, "Write dollars") for bad in ("0,50", "nan", float("inf"), -1, "1e999999", True)],
        ({"tokens": 1.5}, "whole number"),
        ({"calls": 1, "per": "week"}, "minute, hour, day"),
        ({"calls": 1, "on_limit": "sleep"}, "Add per="),
        ({"calls": 1, "warn_at": 80}, "0.8 is 80%"),
        ({"calls": 1, "role": "finance"}, 'Add on_limit="pause"'),
        ({"token": 1}, "Did you mean 'tokens'"),
    ],
)
def test_a_bad_budget_is_refused_with_the_fix(options, words):
    with pytest.raises(InvalidValue, match=words):
        Budget.from_plain(options)


def test_a_number_is_not_a_budget(app):
    async def main(ctx): ...

    with pytest.raises(UsageError, match="Write a Budget"):
        app.workflow(budget=0.5)(main)


@pytest.mark.parametrize(
    ("budget", "requests", "words"),
    [
        (Budget(calls=2), [100, 100], "2 calls of its 2 calls"),
        (Budget(tokens=280), [100, 100, 80], "280 tokens of its 280 tokens"),
        (Budget(usd="0.25"), [100, 100], r"\$0.20 of its \$0.25, and a call to priced needs room for \$0.066"),
    ],
)
def test_the_last_call_is_clamped_and_the_next_is_refused(app, agent, budget, requests, words):
    @app.workflow(budget=budget)
    async def main(ctx):
        await ctx.agent(agent, {"turns": 9})

    with Harness(app) as harness, pytest.raises(RunFailed, match=f"BudgetExceeded: .*{words}.*Raise the limit"):
        harness.run(main)
    assert agent.requests == requests


def test_budgets_nest_and_a_name_is_one_account(app, agent):
    @app.workflow(budget=Budget(calls=4))
    async def main(ctx):
        with pytest.raises(BudgetExceeded, match="this call to metered"):
            await ctx.agent(agent, {"turns": 2}, budget=Budget(calls=1))
        for _ in range(2):
            with ctx.budget(Budget(tokens=900), "research") as account, ctx.budget(Budget(calls=9), "research"):
                await asyncio.create_task(ctx.agent(agent, None))
        assert (account.spent, account.exhausted) == (Spend(200, 2, Decimal("0.2")), False)
        assert account.remaining == (700, None, None)
        with pytest.raises(BudgetExceeded, match="budget of main"):
            await ctx.agent(agent, {"turns": 2}, budget=Budget(calls=5))
        return ctx.usage.tokens

    with Harness(app) as harness:
        assert harness.run(main) == 400


def test_what_is_not_known_costs_the_whole_reservation(app):
    @app.workflow
    async def main(ctx):
        spent = []
        for close in (
            lambda reservation: reservation.charge(None),
            lambda reservation: reservation.charge({"tokens": 0, "usd": "0", "known": False}),
            lambda reservation: reservation.charge({"tokens": 7, "usd": None}),
            lambda reservation: reservation.release(),
        ):
            with ctx.budget(Budget(usd=5)) as account:
                close(await extension.reserve(ctx, Call("m", 10, 90, "0.01", "0.01")))
            spent.append(tuple(account.spent.to_plain().values()))
        return spent

    with Harness(app) as harness:
        assert harness.run(main) == [(100, 1, "1"), (100, 1, "1"), (7, 1, "1"), (0, 1, "0")]


@pytest.mark.parametrize(("max_tokens", "at_once"), [(950, 5), (None, 4)])
def test_calls_wait_for_other_holds_and_are_not_serialised(app, agent, max_tokens, at_once):
    @app.workflow(budget=Budget(tokens=5000))
    async def main(ctx):
        await asyncio.gather(*(ctx.agent(agent, {"max_tokens": max_tokens}) for _ in range(20)))

    with Harness(app) as harness:
        run = harness.start(main)
        assert (run.status(), agent.billed.calls) == ("succeeded", 20)
        assert at_once - 1 <= most_at_once(run) <= at_once


def test_a_call_that_is_given_up_frees_its_place(app, agent):
    @app.workflow(budget=Budget(calls=1, on_limit="pause"))
    async def main(ctx):
        with suppress(TimeoutError):
            await asyncio.wait_for(ctx.agent(agent, {"turns": 2}), 60)
        await ctx.receive("go")

    with Harness(app) as harness:
        run = harness.start(main)
        assert run.status() == "paused"
        harness.skip(61)
        assert (run.status(), harness.client.approvals()) == ("sleeping", [])


def test_a_run_with_no_budget_records_nothing_more(app, agent):
    @app.workflow
    async def main(ctx):
        assert not extension.is_budgeted(ctx)
        await ctx.child(agent.helper)

    with Harness(app) as harness:
        (step,) = harness.start(main).steps()
        assert [each.kind for each in harness.client.get(step.child).steps()] == ["model"]


def test_no_crash_takes_parallel_agents_and_children_past_the_cap(app, agent):
    @app.workflow(budget=Budget(usd="0.30"))
    async def main(ctx):
        calls = [ctx.child(agent.helper, {"turns": 2}), *(ctx.agent(agent, None) for _ in range(50))]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        assert {type(each) for each in outcomes} <= {int, BudgetExceeded, ChildFailed}

    def check(run):
        assert run.status() == "succeeded"
        assert 0 < agent.billed.usd <= Decimal("0.30")

    assert len(crash_everywhere(app, main, reset=agent.requests.clear, check=check)) > 10


@pytest.mark.parametrize("seed", range(12))
def test_any_tree_of_budgets_holds_and_replays(seed):
    dice, agent = random.Random(seed), Metered()
    top = Budget(**dice.choice([{"tokens": dice.randrange(3000)}, {"usd": dice.randrange(200) / 100}, {"calls": 9}]))

    def tree(depth):
        if depth == 0:
            return {
                "turns": dice.randint(1, 3),
                "max_tokens": dice.choice([None, 20, 400]),
                "reply": dice.randrange(500),
            }
        branches = [tree(dice.randrange(depth)) for _ in range(dice.randint(2, 4))]
        return {"branches": branches, "child": dice.random() < 0.5, "tokens": dice.randrange(2500)}

    @agent.app.workflow
    async def branch(ctx, plan: dict):
        if "turns" in plan:
            return await ctx.agent(agent, plan)
        with ctx.budget(Budget(tokens=plan["tokens"], warn_at=0.5)) as account:
            parts = [ctx.child(branch, {"plan": p}) if plan["child"] else branch(ctx, p) for p in plan["branches"]]
            for outcome in await asyncio.gather(*parts, return_exceptions=True):
                assert not isinstance(outcome, BaseException) or "BudgetExceeded" in f"{outcome!r}"
        assert account.spent.tokens <= plan["tokens"] and account.reserved == Spend()

    @agent.app.workflow
    async def main(ctx, plan: dict):
        with ctx.budget(top) as account:
            await branch(ctx, plan)
        await ctx.receive("go")
        return account.spent.to_plain()

    with Harness(agent.app) as harness:
        run = harness.start(main, {"plan": tree(3)})
        harness.deploy(agent.app)
        run.signal("go", None)
        assert run.result() == agent.billed.to_plain()
    assert all(getattr(agent.billed, unit) <= limit for unit, limit in top.limits.items())
