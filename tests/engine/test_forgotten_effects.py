"""A run does not succeed while an effect that it asked for was neither awaited nor cancelled."""

import asyncio
from contextlib import suppress

import pytest

from ripstop import App, Context, RunFailed, StepFailed
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import Settlement, Start
from ripstop.testing import approve


def pay(order: str) -> str:
    if order == "bad":
        raise ValueError("no such order")
    return order


def declare(app):
    global PAY, HELD, LOOK, CHILD

    async def child(ctx):
        await ctx.receive("never")

    PAY, HELD = app.step(pay), app.step(name="held", approval=True)(pay)
    LOOK, CHILD = app.step(name="look", effect="read")(pay), app.workflow(child)
    return app


@pytest.fixture
def run(ripstop_harness):
    def call(body):
        app = declare(App())

        @app.workflow
        async def flow(ctx):
            await body(ctx)
            return "Refunded."

        return ripstop_harness(app, decisions={"held": approve(after="1h")}).run(flow)

    return call


async def through(future):
    return await future


async def forgets_the_await(ctx):
    "pay#1 (it did not run). Write `await ctx.step(pay, ...)`, or cancel it"
    ctx.step(PAY, "81")


async def forgets_it_and_is_lucky(ctx):
    "pay#1 (it succeeded)"
    ctx.step(PAY, "81")
    await ctx.sleep(1)


async def misses_a_failure(ctx):
    "no such order"
    ctx.step(PAY, "bad")
    await ctx.sleep(1)


async def forgets_many(ctx):
    "pay#10 (it did not run) and 2 more."
    for order in range(12):
        ctx.step(PAY, str(order))


async def only_adds_a_callback(ctx):
    "pay#1"
    ctx.step(PAY, "81").add_done_callback(print)


async def forgets_a_gather(ctx):
    "held#1 (it did not run), held#2 (it did not run). Await the task or the gather"
    asyncio.gather(ctx.step(HELD, "81"), ctx.step(HELD, "82"))
    await ctx.sleep(1)


async def misses_a_failure_in_a_gather(ctx):
    "pay#2 (Step pay#2 failed"
    asyncio.gather(ctx.step(PAY, "81"), ctx.step(PAY, "bad"))
    await ctx.sleep(1)


async def forgets_a_shield(ctx):
    "pay#1"
    asyncio.shield(ctx.step(PAY, "81"))


async def leaves_a_task(ctx):
    "pay#1 (it did not run). Await the task"
    ctx.task = asyncio.create_task(through(ctx.step(PAY, "81")))


async def leaves_a_task_with_tasks(ctx):
    "held#1"

    async def group():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(asyncio.wait_for(through(asyncio.gather(ctx.step(HELD, "81"))), 60))

    ctx.task = asyncio.create_task(group())
    await ctx.sleep(1)


async def misses_a_failure_in_a_task(ctx):
    "no such order"
    ctx.task = asyncio.create_task(through(ctx.step(PAY, "bad")))
    await ctx.sleep(1)


async def forgets_a_child(ctx):
    "Write `await ctx.child(child, ...)`"
    ctx.child(CHILD)
    await ctx.sleep(1)


async def forgets_and_continues_as_new(ctx):
    "pay#1"
    ctx.step(PAY, "81")
    ctx.continue_as_new()


@pytest.mark.parametrize(
    "body",
    [
        *(forgets_the_await, forgets_it_and_is_lucky, misses_a_failure, forgets_many, only_adds_a_callback),
        *(forgets_a_gather, misses_a_failure_in_a_gather, forgets_a_shield, forgets_a_child),
        *(leaves_a_task, leaves_a_task_with_tasks, misses_a_failure_in_a_task, forgets_and_continues_as_new),
    ],
)
def test_the_run_fails_and_names_the_step(run, body):
    with pytest.raises(RunFailed, match="The workflow ended without awaiting") as failure:
        run(body)
    assert failure.value.status == "failed"
    assert body.__doc__ in failure.value.error


async def awaits_later(ctx):
    paid, both = ctx.step(PAY, "81"), asyncio.gather(ctx.step(PAY, "82"), ctx.step(PAY, "bad"))
    read = ctx.step(PAY, "83")
    await ctx.sleep(1)
    assert (await paid, read.result()) == ("81", "83")
    with suppress(StepFailed):
        await both


async def cancels(ctx):
    ctx.step(PAY, "81").cancel()
    ctx.child(CHILD).cancel()
    asyncio.gather(ctx.step(HELD, "81")).cancel()
    too_late, task = ctx.step(PAY, "82"), asyncio.create_task(through(ctx.step(HELD, "82")))
    await ctx.sleep(1)
    too_late.cancel()
    task.cancel()


async def gives_up_waiting(ctx):
    for waited in (ctx.step(HELD, "81"), asyncio.shield(ctx.step(HELD, "82"))):
        with suppress(TimeoutError):
            await asyncio.wait_for(waited, 1)


async def leaves_the_losers_of_a_race(ctx):
    task, both = asyncio.create_task(through(ctx.step(HELD, "82"))), asyncio.gather(ctx.step(HELD, "83"))
    racers = [ctx.step(HELD, "81"), task, both, ctx.child(CHILD), ctx.sleep(1)]
    await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
    await next(iter(asyncio.as_completed([ctx.step(HELD, "84"), ctx.step(PAY, "85")])))


async def handles_the_failure_of_a_gather(ctx):
    with suppress(StepFailed):
        await asyncio.gather(ctx.step(HELD, "81"), through(ctx.step(HELD, "82")), ctx.step(PAY, "bad"))
    await asyncio.gather(ctx.step(PAY, "bad"), return_exceptions=True)


async def leaves_what_has_no_effect(ctx):
    ctx.step(LOOK, "81"), ctx.sleep(1), ctx.receive("never"), ctx.ask("Still there?")


async def leaves_a_task_between_its_effects(ctx):
    async def remind():
        try:
            for order in ("81", "bad", "82"):
                with suppress(StepFailed):
                    await ctx.step(PAY, order)
                await ctx.sleep("1d")
        finally:
            await ctx.step(PAY, "cleanup")

    ctx.task = asyncio.create_task(remind())
    await ctx.sleep("36h")


@pytest.mark.parametrize(
    "body",
    [
        *(awaits_later, cancels, gives_up_waiting, leaves_the_losers_of_a_race, handles_the_failure_of_a_gather),
        *(leaves_what_has_no_effect, leaves_a_task_between_its_effects),
    ],
)
def test_the_run_succeeds(run, body):
    assert run(body) == "Refunded."


def test_a_workflow_that_raises_keeps_its_own_error(run):
    async def raises(ctx):
        ctx.step(PAY, "81")
        raise LookupError("no customer")

    with pytest.raises(RunFailed, match="failed: LookupError: no customer"):
        run(raises)


@pytest.mark.parametrize(("caught", "status"), [((), "cancelled"), (asyncio.CancelledError, "succeeded")])
def test_what_the_cancelling_of_a_run_withdraws_is_not_forgotten(ripstop_harness, caught, status):
    app = declare(App())

    @app.workflow
    async def flow(ctx):
        paid = ctx.step(HELD, "81")
        with suppress(caught):
            await ctx.receive("go")
            await paid

    run = ripstop_harness(app).start(flow)
    run.cancel()
    assert run.wait() == status


@pytest.mark.parametrize(("format", "status"), [(1, "succeeded"), (2, "failed")])
def test_a_run_ends_by_the_rules_that_it_began_under(format, status):
    start = Start("r", "seed", "{}", 0.0, 1000, format=format)
    execution = Execution(declare(App()).workflow(forgets_the_await), start, Context)
    execution.feed(-1, (), ())
    execution.stored()
    execution.feed(0, (), [Settlement(1, "pay#1", "step", "cancelled", 0.0)])
    assert execution.pending().ending.status == status
