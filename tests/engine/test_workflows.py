import asyncio
import logging
from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from ripstop import Conflict, InvalidValue, NotFound, RunFailed, StepFailed, current_step
from tests.support.runs import step_named, wait_for_status, wait_for_step


class Order(BaseModel):
    id: str
    total: Decimal


def test_typed_values_pass_through_sync_and_async_steps(app):
    @app.step
    def look_up(id: str) -> Order:
        return Order(id=id, total=Decimal("19.90"))

    @app.step(effect="read")
    async def double(order: Order) -> Order:
        assert current_step().key == "double#1"
        return Order(id=order.id, total=order.total * 2)

    @app.workflow
    async def main(ctx, id: str) -> Order:
        return await ctx.step(double, await ctx.step(look_up, id))

    assert app.run(main, {"id": "81"}, id="r") == Order(id="81", total=Decimal("39.80"))
    assert app.client().get("r").result() == {"id": "81", "total": "39.80"}


@pytest.mark.parametrize("hand_over", [True, False])
def test_gather_and_task_groups_join_every_branch(new_app, hand_over):
    app = new_app(hand_over=hand_over)

    @app.step
    def square(n: int) -> int:
        return n * n

    @app.workflow
    async def main(ctx):
        async def twice(n):
            return await ctx.step(square, await ctx.step(square, n))

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(twice(n)) for n in range(4)]
        return [task.result() for task in tasks], sum(await asyncio.gather(*(ctx.step(square, n) for n in range(40))))

    assert app.run(main) == ([0, 1, 16, 81], 20540)


def test_branches_that_finish_out_of_order_replay_cold_with_the_same_keys(app, client, gate):
    calls = []

    @app.step
    def first(branch: str) -> str:
        if branch == "slow":
            gate.wait()
        return branch

    @app.step
    def second(branch: str) -> str:
        calls.append(branch)
        gate.set()
        return branch.upper()

    @app.workflow
    async def main(ctx):
        async def branch(name):
            return await ctx.step(second, await ctx.step(first, name))

        both = await asyncio.gather(branch("slow"), branch("fast"))
        return [*both, await ctx.ask("Go on?")]

    with app.worker():
        run = client.start(main)
        assert run.wait(30) == "paused"
    client.answer(client.approvals()[0].id, "yes", by="operator")
    with app.worker():
        assert run.result(30) == ["SLOW", "FAST", "yes"]
    assert calls == ["fast", "slow"]
    assert step_named(run, "second#1").result == "FAST"


def test_sleep_is_durable_and_helpers_replay(app, client, caplog):
    seen = []

    @app.workflow
    async def main(ctx):
        began = ctx.now()
        seen.append((began, ctx.random(), ctx.uuid()))
        ctx.log.warning("before")
        await ctx.ask("Go on?")
        await asyncio.sleep(0.1)
        await ctx.sleep("100ms")
        return ctx.now() - began >= timedelta(seconds=0.2)

    with caplog.at_level(logging.WARNING, "ripstop.workflow"):
        with app.worker():
            run = client.start(main)
            run.wait(30)
        client.answer(client.approvals()[0].id, "", by="operator")
        with app.worker():
            assert run.result(30) is True
    assert len(seen) == 2 and seen[0] == seen[1]
    assert caplog.messages.count("before") == 1


def test_wait_for_gives_up_on_a_read_and_withdraws_an_approval(app, client, gate):
    @app.step(effect="read")
    def slow():
        gate.wait()

    @app.step(approval=True)
    def pay():
        raise AssertionError

    @app.workflow
    async def main(ctx):
        timed_out = []
        for step in (slow, pay):
            try:
                await asyncio.wait_for(ctx.step(step), 0.1)
            except TimeoutError:
                timed_out.append(step.name)
        return timed_out

    with app.worker():
        run = client.start(main)
        assert run.result(30) == ["slow", "pay"]
        gate.set()
    assert [step.status for step in run.steps() if step.kind == "step"] == ["cancelled", "cancelled"]
    assert client.approvals() == []


@pytest.mark.parametrize("then_ship", [False, True])
def test_wait_for_never_hides_an_effect_that_is_under_way(app, client, gate, then_ship):
    shipped = []

    @app.step
    def pay() -> str:
        gate.wait()
        return "receipt"

    @app.step
    def ship():
        shipped.append(1)

    @app.workflow
    async def main(ctx):
        known = []

        async def order():
            known.append(await ctx.step(pay))
            if then_ship:
                await ctx.step(ship)

        try:
            await asyncio.wait_for(order(), 0.3)
        except TimeoutError:
            known.append("timeout")
        return known

    with app.worker():
        run = client.start(main)
        wait_for_step(run, "sleep#1", "succeeded")
        gate.set()
        assert run.result(30) == (["receipt", "timeout"] if then_ship else ["receipt"])
    assert shipped == []


def test_a_failed_run_still_records_the_effect_that_was_under_way(app, client, gate):
    @app.step
    def pay() -> str:
        gate.wait()
        return "receipt"

    @app.step
    def fail():
        wait_for_step(client.get("r"), "pay#1", "running")
        raise ValueError("no stock")

    @app.workflow
    async def main(ctx):
        await asyncio.gather(ctx.step(pay), ctx.step(fail))

    with app.worker():
        run = client.start(main, id="r")
        wait_for_step(run, "fail#1", "failed")
        assert run.status() == "running"
        gate.set()
        with pytest.raises(RunFailed, match="fail#1 failed with ValueError: no stock"):
            run.result(30)
    assert step_named(run, "pay#1").result == "receipt"


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda ctx, step: step(), r"called directly inside a workflow.*await ctx.step\(pay"),
        (lambda ctx, step: ctx.step(print), "decorated with @app.step"),
        (lambda ctx, step: ctx.step(step, 1), "1 too many"),
        (lambda ctx, step: asyncio.to_thread(print), "Move this into a step"),
        (lambda ctx, step: asyncio.Event().wait(), "waits for something that no step"),
    ],
)
def test_misuse_fails_the_run_and_has_no_effect(app, misuse, message):
    paid = []

    @app.step
    def pay():
        paid.append(1)

    @app.workflow
    async def main(ctx):
        await misuse(ctx, pay)

    with pytest.raises(RunFailed, match=message):
        app.run(main)
    assert paid == []


def test_any_text_comes_back_unchanged(app):
    texts = ["a\x00b", "\ud800", "\ud83d\ude00", "\U0001f600", "\\ud800", "%(x)s {now} :key", "\udfff\\"]

    @app.step
    def echo(text: str) -> dict[str, str]:
        return {text: text}

    @app.step
    def throw(text: str):
        raise ValueError(text)

    @app.workflow
    async def main(ctx, texts: list[str]):
        errors = await asyncio.gather(*(ctx.step(throw, text) for text in texts), return_exceptions=True)
        return [await ctx.step(echo, text) for text in texts], [error.message for error in errors]

    assert app.run(main, {"texts": texts}) == ([{text: text} for text in texts], texts)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("x" * 5_000_000, "past the limit of 4,194,304"),
        (object(), "cannot be stored"),
        (float("nan"), "cannot be stored"),
    ],
    ids=["too large", "an object", "nan"],
)
def test_a_result_that_cannot_be_stored_fails_clearly_and_is_not_run_again(app, result, message):
    calls = []

    @app.step(effect="idempotent", retries=3, backoff=0)
    def produce():
        calls.append(1)
        return result

    @app.workflow
    async def main(ctx):
        try:
            await ctx.step(produce)
        except StepFailed as failure:
            return failure.happened, failure.message

    happened, said = app.run(main)
    assert happened and message in said
    assert calls == [1]


def test_starting_is_idempotent_and_bad_starts_are_named(app, client):
    @app.workflow
    async def main(ctx, n: int):
        return n

    run = client.start("main", {"n": 1}, id="r")
    assert client.start("main", {"n": 1}, id="r").id == "r"
    with pytest.raises(Conflict, match="other inputs"):
        client.start("main", {"n": 2}, id="r")
    with pytest.raises(TimeoutError, match="No worker has served it"):
        run.wait(0)
    with pytest.raises(NotFound, match="Did you mean 'main'"):
        app.run("mian")
    with pytest.raises(InvalidValue, match="n: Input should be a valid integer"):
        app.run(main, {"n": "many"})
    with pytest.raises(InvalidValue, match="past the limit"):
        client.start("main", {"n": "x" * 5_000_000})

    invalid = client.start("main", {"m": 1})
    with app.worker():
        assert run.result(30) == 1
        wait_for_status(invalid, "failed")
    assert "m: there is no such parameter" in invalid.info().error
    assert [each.id for each in client.runs("Failed")] == [invalid.id]
    assert [each.id for each in client.runs(after=invalid.id)] == ["r"]
