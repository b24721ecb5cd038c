"""A run does not succeed while an effect that it asked for was neither awaited nor cancelled."""

import asyncio
import gc
from contextlib import suppress
from dataclasses import dataclass

import pytest

from ripstop import App, Context, RunFailed, StepFailed
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import Settlement, Start
from ripstop.runtime import io_guard
from ripstop.testing import approve

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


def pay(order: str) -> str:
    if order == "bad":
        raise ValueError("no such order")
    return order


def declare(app):
    global PAY, HELD, LOOK, CHILD, DESK

    async def child(ctx):
        await ctx.receive("never")

    PAY, HELD = app.step(pay), app.step(name="held", approval=True)(pay)
    LOOK, CHILD = app.step(name="look", effect="read")(pay), app.workflow(child)
    DESK = app.agent("desk", model="openai/gpt-5", tools=[])
    return app


@pytest.fixture
def run(ripstop_harness):
    def call(body):
        app = declare(App())

        @app.workflow
        async def flow(ctx):
            await body(ctx)
            return "Refunded."

        return ripstop_harness(app, model=lambda messages: "Done.", decisions={"held": approve(after="1h")}).run(flow)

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


async def skips_an_await_with_an_exception(ctx):
    "If an exception skipped its await, use `asyncio.gather(..., return_exceptions=True)`"
    with suppress(StepFailed):
        for future in [ctx.step(PAY, "bad"), ctx.step(PAY, "81")]:
            await future


async def refund(ctx):
    await ctx.step(LOOK, "81")
    await ctx.sleep("1h")
    await ctx.step(PAY, "81")


async def remind(ctx):
    while True:
        await asyncio.sleep(60)
        await asyncio.create_task(refund(ctx))


async def forgets_an_agent(ctx):
    "ctx.agent(desk, ...) (it never started). Write `await ctx.agent(desk, ...)`"
    ctx.kept = ctx.agent(DESK, "Refund 81.")
    for _ in range(200):
        ctx.agent(DESK, "Never mind.").close()


async def forgets_a_decision(ctx):
    "ctx.decide(...) (it never started)"

    class Decision:
        async def settle(self, ctx, case): ...

    ctx.kept = ctx.decide(Decision())


async def forgets_a_helper(ctx):
    "refund(...) (it never started). Write `await refund(...)`"
    refund(ctx)
    await ctx.sleep(1)


async def takes_a_helper_for_its_result(ctx):
    "refund(...) (it never started)"
    receipt = asyncio.wait_for(refund(ctx), 60)
    await ctx.sleep(1)
    assert receipt


async def holds_a_helper_and_continues_as_new(ctx):
    "refund(...) (it never started)"
    if receipt := refund(ctx):
        ctx.continue_as_new()
    await receipt


async def leaves_a_task_on_its_read(ctx):
    "refund(...) (it was stopped before its end). Await the task"
    ctx.task = asyncio.create_task(refund(ctx))


async def leaves_a_task_asleep_before_its_effect(ctx):
    "patiently(...) (it was stopped before its end)"

    async def patiently():
        async with asyncio.timeout(86_400):
            await refund(ctx)

    ctx.task = asyncio.create_task(patiently())
    await ctx.sleep(1)


async def leaves_an_agent_in_a_task(ctx):
    "(it was stopped before its end)"
    ctx.task = asyncio.create_task(ctx.agent(DESK, "Refund 81."))


async def leaves_a_gather_before_its_effects(ctx):
    "refund(...) (it was stopped before its end), remind(...)"
    asyncio.gather(refund(ctx), remind(ctx))
    await ctx.sleep(1)


@pytest.mark.parametrize(
    "body",
    [
        *(skips_an_await_with_an_exception, forgets_an_agent, forgets_a_decision, forgets_a_helper),
        *(takes_a_helper_for_its_result, holds_a_helper_and_continues_as_new, leaves_a_task_on_its_read),
        *(leaves_a_task_asleep_before_its_effect, leaves_an_agent_in_a_task, leaves_a_gather_before_its_effects),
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


async def leaves_a_reminder(ctx):
    ctx.early = asyncio.create_task(remind(ctx))
    await ctx.sleep(90)
    ctx.late = asyncio.create_task(remind(ctx))


async def cancels_before_the_effect(ctx):
    task, both = asyncio.create_task(refund(ctx)), asyncio.gather(refund(ctx), refund(ctx))
    await ctx.sleep(1)
    task.cancel(), both.cancel(), refund(ctx).close(), ctx.agent(DESK, "Refund 81.").close()


async def cancels_what_was_yet_to_start(ctx):
    turn = asyncio.Semaphore()

    async def in_turn(*coroutines):
        async with turn:
            for coroutine in coroutines:
                await coroutine

    asyncio.create_task(asyncio.wait_for(refund(ctx), 60)).cancel()
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(in_turn(refund(ctx)), in_turn(refund(ctx), ctx.agent(DESK, "Hi"))), 1)


async def leaves_tasks_that_it_waited_for(ctx):
    await asyncio.wait([asyncio.create_task(refund(ctx))], timeout=1)
    early, late = (asyncio.gather(refund(ctx), ctx.step(PAY, "bad")) for _ in range(2))
    for both in (early, late):
        with suppress(StepFailed):
            await both
        await ctx.sleep(1)


async def starts_an_agent_later(ctx):
    answer = ctx.agent(DESK, "Refund 81.")
    asyncio.sleep(1)
    await ctx.sleep(1)
    assert await answer == "Done."


@pytest.mark.parametrize(
    "body",
    [
        *(leaves_a_reminder, cancels_before_the_effect, cancels_what_was_yet_to_start),
        *(leaves_tasks_that_it_waited_for, starts_an_agent_later),
        *(awaits_later, cancels, gives_up_waiting, leaves_the_losers_of_a_race, handles_the_failure_of_a_gather),
        *(leaves_what_has_no_effect, leaves_a_task_between_its_effects),
    ],
)
def test_the_run_succeeds(run, body):
    assert run(body) == "Refunded."


def test_a_coroutine_of_other_code_is_not_held_against_the_run(run):
    cycles = [[through(None)]]
    cycles[0].append(cycles[0])

    async def collects(ctx):
        cycles.clear()
        gc.collect()

    assert run(collects) == "Refunded."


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


@pytest.mark.parametrize("body", [forgets_an_agent, forgets_a_helper, leaves_a_task_on_its_read])
@pytest.mark.parametrize(("format", "status"), [(1, "succeeded"), (2, "failed")])
def test_so_does_one_that_never_reached_its_effect(body, format, status):
    io_guard.install()
    execution = Execution(declare(App()).workflow(body), Start("r", "seed", "{}", 0.0, 1000, format=format), Context)
    execution.feed(-1, (), ())
    commands = execution.pending().commands
    execution.stored()
    outcomes = {"timer": "succeeded", "step": "cancelled"}
    execution.feed(0, (), [Settlement(1, each.key, each.kind, outcomes[each.kind], 0.0) for each in commands])
    assert execution.pending().ending.status == status


def test_a_failure_that_only_a_cycle_of_tasks_waits_for_is_still_forgotten(run):
    async def body(ctx):
        payment = ctx.step(PAY, "bad")

        async def watch():
            await asyncio.wait([payment, task, ctx.sleep(3600)])

        task = asyncio.create_task(watch())
        await ctx.sleep(60)
        late = asyncio.create_task(through(payment))
        await ctx.sleep(60)
        return late

    with pytest.raises(RunFailed, match="without awaiting pay#1"):
        run(body)


@pytest.mark.parametrize("wrap", [asyncio.create_task, asyncio.gather, lambda leg: asyncio.wait_for(leg, 60)])
def test_tracking_who_reads_a_task_leaves_a_frozen_exception_as_it_is(run, wrap):
    @dataclass(frozen=True)
    class Declined(Exception):
        code: int

    async def leg(ctx):
        await ctx.step(LOOK, "81")
        raise Declined(51)

    async def body(ctx):
        try:
            await wrap(leg(ctx))
        except Declined as declined:
            assert declined.code == 51

    assert run(body) == "Refunded."
