"""A signal that the workflow has not looked at goes back, and one that does not fit never reaches it."""

import asyncio
import copy
from contextlib import closing, suppress
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from ripstop import InvalidValue, NotDone, RunFailed, StepFailed
from ripstop.journal.db.transactions import transaction
from ripstop.journal.reads import replay
from ripstop.runtime import replayer
from tests.support.runs import wait_for_status
from tests.support.waiting import wait_until


async def take(ctx):
    return await ctx.receive("n")


async def tick(ctx):
    """Its signal is there already, so it settles before any receive that is made after it."""
    await ctx.receive("tick")


async def loses_a_wait(ctx):
    _, pending = await asyncio.wait([ctx.receive("tick"), ctx.receive("n")], return_when=asyncio.FIRST_COMPLETED)
    assert pending.pop().cancel()


async def is_cancelled_at_once(ctx):
    ctx.receive("n").cancel()


async def is_cancelled_when_done(ctx):
    both = [ctx.receive("n"), ctx.receive("n")]
    await tick(ctx)
    assert all(each.cancel() and each.cancelled() for each in both)
    outcomes = await asyncio.gather(*both, return_exceptions=True)
    assert all(isinstance(each, asyncio.CancelledError) for each in outcomes)
    with pytest.raises(asyncio.CancelledError):
        await both[0]


async def has_its_task_cancelled(ctx):
    task = asyncio.create_task(take(ctx))
    await tick(ctx)
    task.cancel()


async def is_in_a_task_group_that_fails(ctx):
    with suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(take(ctx))
            await tick(ctx)
            raise LookupError


async def is_in_a_timeout(ctx):
    with suppress(TimeoutError):
        async with asyncio.timeout(None) as limit:
            ctx.receive("tick").add_done_callback(lambda _: limit.reschedule(0))
            await ctx.receive("n")


async def is_in_gathers_that_time_out(ctx):
    with suppress(TimeoutError):
        inner = asyncio.gather(ctx.receive("n"), ctx.receive("n"))
        await asyncio.wait_for(asyncio.gather(inner, ctx.receive("n"), ctx.receive("never")), 0.01)


async def is_in_a_finished_gather_that_is_cancelled(ctx):
    both = asyncio.gather(ctx.receive("n"), ctx.receive("n"))
    await tick(ctx)
    assert both.cancel() and both.cancelled()


async def is_in_a_gather_that_fails(ctx):
    with suppress(TimeoutError):
        await asyncio.gather(ctx.receive("n"), ctx.receive("never", timeout=0.01))


WAYS = [
    loses_a_wait,
    is_cancelled_at_once,
    is_cancelled_when_done,
    has_its_task_cancelled,
    is_in_a_task_group_that_fails,
    is_in_a_timeout,
    is_in_gathers_that_time_out,
    is_in_a_finished_gather_that_is_cancelled,
    is_in_a_gather_that_fails,
]


def start(client, workflow, inputs=None, values=(1, 2, 3)):
    run = client.start(workflow, inputs)
    run.signal("tick")
    for value in values:
        run.signal("n", value)
    return run


def told(run, type):
    return [event for event in run.events(follow=False) if event.type == type]


def replayed(app, run):
    """What a cold execution makes of an ended run's journal."""
    head = replay.read_head(run._journal, run.id)
    warm = replayer.begin(run._journal, app.registry, head)
    with closing(warm.execution):
        replayer.catch_up(run._journal, warm, head)
        return warm.execution.pending()


def test_however_a_receive_is_given_up_its_signal_goes_back_in_order(app, client):
    @app.workflow
    async def main(ctx, way: int):
        await WAYS[way](ctx)
        return [await ctx.receive("n", timeout=2) for _ in range(3)]

    runs = [start(client, main, {"way": n}) for n in range(len(WAYS))]
    with app.worker():
        for way, run in zip(WAYS, runs, strict=True):
            assert run.result(30) == [1, 2, 3], way.__name__
            assert bool(told(run, "signal_returned")) == (way is not is_cancelled_at_once), way.__name__
            cold = replayed(app, run)
            assert (cold.ending.result, cold.declined) == ("[1,2,3]", [])


def test_a_signal_that_was_looked_at_never_comes_again(app, client):
    async def in_a_gather_that_goes_on(first, ctx):
        both = asyncio.gather(first, ctx.sleep(0.01))
        await tick(ctx)
        assert not first.cancel() and await both == [1, None]

    async def after_its_gather_failed(first, ctx):
        with suppress(TimeoutError):
            await asyncio.gather(first, ctx.receive("never", timeout=0.01))
        assert await first == 1

    async def polled(first, ctx):
        await tick(ctx)
        assert first.done()

    async def called_back(first, ctx):
        first.add_done_callback(lambda _: None)
        await tick(ctx)

    looks = [
        called_back,
        lambda first, ctx: first,
        lambda first, ctx: asyncio.wait([first]),
        lambda first, ctx: asyncio.wait_for(first, 60),
        lambda first, ctx: asyncio.shield(first),
        lambda first, ctx: asyncio.gather(asyncio.gather(first)),
        lambda first, ctx: asyncio.wait([asyncio.gather(first)]),
        lambda first, ctx: next(iter(asyncio.as_completed([first]))),
        in_a_gather_that_goes_on,
        after_its_gather_failed,
        polled,
    ]

    @app.workflow
    async def main(ctx, look: int | None):
        if look is None:
            return await ctx.receive("n")
        await looks[look](first := ctx.receive("n"), ctx)
        assert not first.cancel()
        ctx.continue_as_new({"look": None})

    runs = [start(client, main, {"look": n}) for n in range(len(looks))]
    with app.worker():
        assert [run.result(30) for run in runs] == [2] * len(looks)


def test_what_is_left_unread_goes_to_the_next_generation(app, client):
    @app.workflow
    async def main(ctx, first: bool = True):
        if first:
            ctx.receive("n"), asyncio.gather(ctx.receive("n"))
            await tick(ctx)
            ctx.receive("n")
            ctx.continue_as_new({"first": False})
        return [await ctx.receive("n", timeout=2) for _ in range(3)]

    run = start(client, main)
    with app.worker():
        assert run.result(30) == [1, 2, 3]


def test_only_a_cleanup_takes_a_signal_once_the_workflow_continues_as_new(app, client):
    heard = []

    @app.step
    def note(value: int) -> None:
        heard.append(value)

    async def listen(ctx, late):
        try:
            await ctx.step(note, await late)
        finally:
            await ctx.step(note, await ctx.receive("n"))

    @app.workflow
    async def main(ctx, first: bool = True):
        if not first:
            return [await ctx.receive("n", timeout=2) for _ in range(2)]
        ticks, late = ctx.receive("tick"), ctx.receive("n")
        listener = asyncio.create_task(listen(ctx, late))
        await ticks
        assert not listener.done()
        ctx.continue_as_new({"first": False})

    run = start(client, main)
    with app.worker():
        assert (run.result(30), heard) == ([2, 3], [1])


def test_a_signal_that_goes_back_wakes_a_receive_that_waits(app, client):
    @app.workflow
    async def main(ctx):
        first, second = ctx.receive("n"), ctx.receive("n")
        await tick(ctx)
        first.cancel()
        return await second

    run = start(client, main, values=[1])
    with app.worker():
        assert run.result(30) == 1


def test_a_fork_puts_back_what_its_kept_steps_took_and_nothing_twice(app, client):
    broken = [True]

    @app.step
    def fragile() -> None:
        if broken[0]:
            raise NotDone("broken")

    @app.workflow
    async def main(ctx):
        await loses_a_wait(ctx)
        heard, held = [await ctx.receive("n")], ctx.receive("n")
        await ctx.step(fragile)
        held.cancel()
        return [*heard, await ctx.receive("n"), await ctx.receive("n")]

    run = start(client, main, values=[1, 2])
    with app.worker():
        with pytest.raises(RunFailed):
            run.result(30)
        broken[0] = False
        fork = run.fork()
        fork.signal("n", 3)
        assert fork.result(30) == [1, 2, 3]


@pytest.mark.parametrize("other_waits", [False, True])
def test_a_fork_has_a_signal_that_went_back_in_its_source_once(app, client, other_waits):
    failures = [NotDone("broken")] * 2

    @app.step
    def fragile() -> None:
        if failures:
            raise failures.pop()

    @app.workflow
    async def main(ctx):
        held, other = ctx.receive("n"), ctx.receive("n") if other_waits else None
        await tick(ctx)
        try:
            await ctx.step(fragile)
        except StepFailed:
            held.cancel()
            await (other or tick(ctx))
            raise
        if other:
            return [await held, await other]
        held.cancel()
        return [await take(ctx), await take(ctx)]

    run = start(client, main, values=[1])
    run.signal("tick")
    with app.worker():
        for _ in range(2):
            assert run.wait(30) == "failed"
            run = run.fork("fragile#1")
            run.signal("tick") if failures else run.signal("n", 2)
        assert run.result(30) == [1, 2]


class Payment(BaseModel):
    amount: Decimal


def test_a_misfit_is_refused_to_its_sender_and_its_id_stays_free(app, client):
    @app.workflow
    async def main(ctx):
        return [str((await ctx.receive("n", schema=Payment)).amount), await ctx.receive("n", schema=int)]

    with app.worker():
        wait_for_status(run := client.start(main), "sleeping")
        with pytest.raises(InvalidValue, match="signal n is refused: amount"):
            run.signal("n", {"amount": "much"}, id="event")
        assert run.signal("n", Payment(amount="12.50"), id="event")
        wait_until(lambda: len(run.steps()) == 2)
        assert not run.signal("n", Payment(amount="12.50"), id="event")
        run.signal("n", 7)
        assert run.result(30) == ["12.50", 7]
    assert len(told(run, "signal")) == 2


def test_a_misfit_that_only_the_code_can_tell_is_set_aside_and_stays_so(app, client):
    limits = {1: False, 3: True}
    checked = Annotated[int, AfterValidator(lambda n: n if limits[n] else int("too small"))]

    @app.workflow
    async def main(ctx):
        return await ctx.receive("n", schema=checked)

    run = start(client, main, values=["one", 1, 2])
    with app.worker():
        wait_until(lambda: len(told(run, "signal_set_aside")) == 3)
        with pytest.raises(InvalidValue):
            run.signal("n", "three")
        run.signal("n", 3)
        assert run.result(30) == 3
    problems = [event.data["problem"] for event in told(run, "signal_set_aside")]
    assert "integer" in problems[0] and "too small" in problems[1] and problems[2] == "KeyError: 2"
    limits[1] = True
    assert replayed(app, run).ending.result == "3"


def test_a_misfit_does_not_put_off_the_timeout(app, client):
    @app.workflow
    async def main(ctx):
        await ctx.receive("n", schema=Annotated[int, AfterValidator(lambda n: 1 // n)], timeout="1h")

    with app.worker():
        wait_for_status(run := client.start(main), "sleeping")
        until = run.steps()[0].waits_until
        run.signal("n", 0)
        wait_until(lambda: len(run.steps()) == 2)
        assert (run.steps()[1].key, run.steps()[1].waits_until) == ("n#1/n#1", until)
        run.cancel()
        assert run.wait(30) == "cancelled"


def test_a_run_of_format_1_and_its_fork_keep_their_rules(app, client):
    @app.workflow
    async def main(ctx):
        _, (late,) = await asyncio.wait([ctx.receive("tick"), ctx.receive("n")], return_when=asyncio.FIRST_COMPLETED)
        late.cancel()
        return await late + await ctx.receive("n", schema=int)

    run = start(client, main, values=[1, "two"])
    transaction(lambda tx: tx.run("UPDATE ripstop_runs SET format = 1"))(run._journal)
    with app.worker():
        with pytest.raises(RunFailed, match="does not fit"):
            run.result(30)
        fork = run.fork("n#2")
        fork.signal("n", 2)
        assert fork.result(30) == 3


def test_a_result_of_wait_can_be_copied(app, client):
    @app.workflow
    async def main(ctx):
        done, _ = await asyncio.wait([ctx.receive("n") for _ in range(3)])
        return [each.result() for each in copy.copy(done)]

    run = start(client, main)
    with app.worker():
        assert run.result(30) == [1, 2, 3]
