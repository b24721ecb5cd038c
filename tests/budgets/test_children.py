import asyncio
from contextlib import suppress
from decimal import Decimal

import pytest

from ripstop import Budget, ChildFailed, Conflict
from ripstop.kernel import extension
from ripstop.kernel.budgets.accounts import Call
from ripstop.testing import Harness
from tests.budgets.metered import Metered


async def outcomes(children):
    ends = await asyncio.gather(*children, return_exceptions=True)
    return [each.error if isinstance(each, ChildFailed) else "done" for each in ends]


@pytest.mark.parametrize(("turns", "own"), [(1, None), (3, Budget(usd="0.30"))])
def test_ten_children_with_money_for_three(database_url, turns, own):
    """On a real worker."""
    agent, cap = Metered(database_url=database_url), Decimal("0.30") * turns

    @agent.app.workflow(budget=Budget(usd=cap))
    async def main(ctx):
        models = ["unpriced", *["priced"] * 9]
        return await outcomes([ctx.child(agent.helper, {"turns": turns, "model": m}, budget=own) for m in models])

    unpriced, *others = agent.app.run(main)
    assert "unpriced has no known price" in unpriced
    assert sorted(each[:14] for each in others) == ["BudgetExceeded"] * 6 + ["done"] * 3
    assert agent.billed.usd == cap


def test_children_run_side_by_side_and_a_waiting_one_keeps_no_money(app, agent):
    @app.workflow
    async def patient(ctx):
        await ctx.agent(agent, {"max_tokens": 300})
        await ctx.receive("go")

    @app.workflow(budget=Budget(usd="1.00"))
    async def main(ctx):
        children = [ctx.child(patient) for _ in range(4)]
        await ctx.sleep(1)
        await ctx.agent(agent, {"turns": 6})
        await asyncio.gather(*children)

    with Harness(app) as harness:
        harness.start(main)
        assert agent.billed.calls == 4
        harness.skip(2)
        assert agent.billed.usd == 1


def test_grandchildren_wait_for_one_top_up_at_the_top(app, agent):
    @app.workflow
    async def middle(ctx, again: bool = True):
        if again:
            ctx.continue_as_new({"again": False})
        await asyncio.gather(*(ctx.child(agent.helper) for _ in range(3)))

    @app.workflow(budget=Budget(calls=3, on_limit="pause"))
    async def main(ctx):
        await asyncio.gather(ctx.child(middle), ctx.child(middle))

    with Harness(app) as harness:
        run = harness.start(main)
        (asked,) = harness.client.approvals()
        assert (asked.run, agent.billed.calls) == (run.id, 3)
        harness.deploy(app)
        harness.client.approve(asked.id, by="ann")
        assert (run.wait(), agent.billed.calls) == ("succeeded", 6)


@pytest.mark.parametrize("terminate", [False, True])
def test_a_child_that_is_stopped_in_a_call_is_charged_its_whole_hold(app, agent, terminate):
    @app.workflow
    async def cut_off(ctx):
        await ctx.agent(agent, {"reply": 10})
        hold = await extension.reserve(ctx, Call("priced", 100, 400, "0", "0"))
        try:
            await ctx.receive("reply")
        finally:
            hold.charge(None)

    @app.workflow
    async def main(ctx):
        with ctx.budget(Budget(tokens=1000)) as account, suppress(ChildFailed):
            await ctx.child(cut_off)
        return account.spent.tokens

    with Harness(app) as harness:
        run = harness.start(main)
        child = harness.client.get(next(step.child for step in run.steps() if step.child))
        child.terminate() if terminate else child.cancel()
        assert run.result() == 60 + 500


def test_a_cancelled_parent_still_serves_its_childs_cleanup(app, agent):
    @app.workflow
    async def tidy(ctx):
        try:
            await ctx.receive("never")
        finally:
            await ctx.agent(agent, {"turns": 2})

    @app.workflow(budget=Budget(calls=1, on_limit="pause"))
    async def main(ctx):
        await ctx.child(tidy)

    with Harness(app) as harness:
        run = harness.start(main)
        run.cancel()
        harness.work()
        harness.client.approve(harness.client.approvals()[0].id, by="ann")
        assert (run.wait(), agent.billed.calls) == ("cancelled", 2)


@pytest.mark.parametrize("at_once", [False, True])
def test_a_child_that_is_given_up_takes_its_question_with_it(app, agent, at_once):
    @app.workflow(budget=Budget(calls=0, on_limit="pause"))
    async def main(ctx):
        child = ctx.child(agent.helper)
        if not at_once:
            await ctx.sleep(5)
        child.cancel()
        await ctx.receive("go")

    with Harness(app) as harness:
        run = harness.start(main)
        harness.skip(10)
        assert [step.key for step in run.steps() if step.status in ("waiting", "held")] == ["go#1"]


def test_a_fork_counts_the_children_that_it_keeps_and_a_child_cannot_be_forked_out_of_its_budget(app, agent):
    @app.workflow(budget=Budget(calls=3))
    async def main(ctx):
        await ctx.child(agent.helper, {"turns": 2})
        await ctx.child(agent.helper, {"turns": 2})

    with Harness(app) as harness:
        run = harness.start(main)
        assert (run.status(), agent.billed.calls) == ("failed", 3)
        assert (run.fork(repeat_effects=True).wait(), agent.billed.calls) == ("failed", 4)
        child = harness.client.get(next(step.child for step in run.steps() if step.child))
        with pytest.raises(Conflict, match="Fork that run instead"):
            child.fork("metered#1/model#1")


@pytest.mark.parametrize(("calls", "ending"), [(4, "succeeded"), (3, "failed")])
def test_what_a_child_spent_still_counts_when_its_parent_is_retried(app, agent, calls, ending):
    is_broken = [True]

    @app.workflow
    async def part(ctx):
        await ctx.agent(agent, {"turns": 2})
        assert not is_broken[0]
        await ctx.agent(agent, {"turns": 2})

    @app.workflow(budget=Budget(calls=calls))
    async def main(ctx):
        await ctx.child(part)

    with Harness(app) as harness:
        run = harness.start(main)
        assert run.wait() == "failed"
        is_broken[0] = False
        with pytest.raises(Conflict, match="Retry that run instead"):
            harness.client.get(harness.client.runs(parent=run.id)[0].id).retry()
        run.retry()
        assert (run.wait(), agent.billed.calls) == (ending, calls)
