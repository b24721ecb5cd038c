"""A limited workflow or agent that another run calls."""

import asyncio

import pytest

from ripstop import App, RunFailed, UsageError
from ripstop.testing import Harness, call
from tests.engine.test_run_limits import ONE_EACH, end, start, waiting


def tree(**limit):
    """An app whose `main` waits to be told which children to have."""
    app = App()

    @app.workflow
    async def between(ctx, account: str):
        return await ctx.child(main, {"account": account})

    @app.workflow(**limit)
    async def main(ctx, account: str):
        if ctx._start.depth == 0:
            await asyncio.gather(*(ctx.child(name, {"account": key}) for name, key in await ctx.receive("end")))

    return app


@pytest.mark.parametrize("child", ["main", "between"])
def test_a_child_that_only_its_ancestor_could_seat_fails(child):
    with Harness(tree(**ONE_EACH)) as harness:
        run, following = start(harness, "1", "2")
        end(harness, "1", [(child, "a")])
        with pytest.raises(RunFailed, match=r"would wait for ever. main has concurrency=1.*another concurrency_key"):
            run.result()
        assert following.status() == "sleeping"


def test_children_take_turns_at_the_seats_that_their_parent_leaves():
    with Harness(tree(concurrency=2)) as harness:
        (run,) = start(harness, "1")
        end(harness, "1", [("main", "a")] * 5)
        assert run.status() == "succeeded"


@pytest.mark.parametrize("limit", [{"concurrency": 2}, ONE_EACH])
def test_of_two_families_that_wait_for_each_other_one_fails(limit):
    with Harness(tree(**limit)) as harness:
        (one,), (other,) = start(harness, "a"), start(harness, "b", account="b")
        end(harness, "a", [("main", "b")])
        assert len(waiting(harness)) == 1
        end(harness, "b", [("between", "a")])
        assert one.status() == "succeeded" and "would wait for ever" in other.info().error


def test_a_lower_limit_leaves_no_child_waiting_for_its_parent():
    with Harness(tree(concurrency=2)) as harness:
        parent, _ = start(harness, "1", "2")
        end(harness, "1", [("main", "a")])
        harness.deploy(tree(concurrency=1))
        harness.work()
        assert "would wait for ever" in parent.info().error


def calling(**limit):
    app = App()

    @app.workflow(**limit)
    async def inner(ctx):
        await ctx.sleep("1m")

    @app.workflow
    async def main(ctx, account: str):
        try:
            await inner(ctx)
        except UsageError as error:
            await ctx.receive("end")
            return str(error)
        await ctx.receive("end")

    return app


def test_an_inline_call_of_a_limited_workflow_is_refused_and_old_calls_replay():
    with Harness(calling()) as harness:
        (before,) = start(harness, "before")
        harness.deploy(calling(concurrency=1))
        (after,) = start(harness, "after")
        before.signal("end")
        assert before.result() is None
        harness.deploy(calling())
        after.signal("end")
        assert "ctx.child(inner" in after.result()


def consulting(**limit):
    app = App()
    helper = app.agent("helper", tools=[app.step(name="pay", approval=True)(lambda: "paid")], **limit)

    @app.workflow
    async def main(ctx, account: str):
        timers = [ctx.sleep(1), ctx.sleep(1)]
        answer = await ctx.agent(helper, {"for": account}, user=account)
        await asyncio.gather(*timers)
        return answer

    return app


def paying(messages):
    return "Done." if messages[-1]["role"] == "tool" else call("pay")


def approve_all(harness):
    approvals = harness.client.approvals()
    for each in approvals:
        harness.client.approve(each.id, by="ann")
    harness.skip("1m")
    return len(approvals)


def test_a_call_of_a_limited_agent_is_a_run_that_waits_for_its_seat():
    with Harness(consulting(concurrency=1, concurrency_key="{user}"), model=paying) as harness:
        runs = [*start(harness, "1", "2"), *start(harness, "3", account="b")]
        runs.append(harness.start("helper", {"prompt": "Pay", "user": "a"}))
        assert [approve_all(harness) for _ in range(3)] == [2, 1, 1]
        assert [run.result() for run in runs] == ["Done."] * 4
        assert harness.model_requests[0]["messages"][-1]["content"] == '{"for": "a"}'
        runs[0].fork("sleep#2", id="fork", repeat_effects=True)
        harness.work()
        assert [run.workflow for run in harness.client.runs(parent="fork")] == ["helper"]


@pytest.mark.parametrize("limits", [({}, {"concurrency": 1}), ({"concurrency": 1}, {})])
def test_a_call_of_an_agent_goes_on_as_it_began(limits):
    with Harness(consulting(**limits[0]), model=paying) as harness:
        (run,) = start(harness, "1")
        harness.deploy(consulting(**limits[1]))
        assert approve_all(harness) == 1 and run.result() == "Done."


def test_a_limited_agent_is_refused_where_it_cannot_have_its_own_run():
    app = App()
    helper = app.agent("helper", concurrency=1)
    with pytest.raises(UsageError, match="cannot be a tool of boss"):
        app.agent("boss", tools=[helper])
    with pytest.raises(UsageError, match="cannot propose for refund"):
        app.decision("refund", agent=helper, choices=["yes", "no"], ladder=None)

    @app.workflow
    async def main(ctx):
        return await ctx.agent(helper, "Count", output=int)

    with Harness(app, model=["1"]) as harness, pytest.raises(RunFailed, match="cannot take output="):
        harness.run(main)
