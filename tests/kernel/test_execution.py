"""Executions fed by hand, with no journal."""

import asyncio
import gc
import random

from ripstop import App, Context
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import Issued, Settlement, Start

app = App()


@app.step(effect="read")
def echo(n: int) -> int:
    return n


def begin(function):
    execution = Execution(App().workflow(function), Start("r", "seed", "{}", 0.0, 1000), Context)
    execution.feed(-1, (), ())
    return execution


async def racing(ctx):
    async def branch(n):
        return await ctx.step(echo, await ctx.step(echo, n) + 10)

    waiting, order = {asyncio.create_task(branch(n)) for n in range(8)}, []
    while waiting:
        done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            order.append(await ctx.step(echo, task.result()))
    return order


def test_cold_replay_equals_warm_whatever_order_steps_settle_in():
    for seed in range(30):
        chance, warm = random.Random(seed), begin(racing)
        unsettled, issued, settlements = [], [], []
        while (advance := warm.pending()).ending is None:
            warm.stored()
            unsettled += advance.commands
            issued += [Issued(each.key, each.kind, each.digest) for each in advance.commands]
            command = unsettled.pop(chance.randrange(len(unsettled)))
            result = command.input.removeprefix('{"n":').removesuffix("}")
            settlements.append(Settlement(len(settlements) + 1, command.key, "step", "succeeded", 0.0, result))
            warm.feed(advance.applied, (), settlements[-1:])

        cold = begin(racing)
        cold.feed(len(settlements), issued, settlements)
        assert cold.pending().ending == advance.ending


def test_an_evicted_workflows_finally_reaches_no_run():
    unwound = []

    async def careful(ctx):
        try:
            await ctx.step(echo, 1)
        finally:
            unwound.append(1)
            await ctx.step(echo, 2)

    async def bystander(ctx):
        gc.collect()
        await ctx.step(echo, 3)

    evicted = begin(careful)
    evicted.close()
    assert unwound == [1]
    assert [command.key for command in evicted.pending().commands] == ["echo#1"]
    del evicted
    assert [command.input for command in begin(bystander).pending().commands] == ['{"n":3}']


def test_scopes_number_their_own_steps():
    async def scoped(ctx):
        futures = [ctx.step(echo, 0)]
        for _ in range(2):
            with ctx.scope("round"):
                futures += [ctx.step(echo, 0), ctx.sleep(1)]
        await asyncio.gather(*futures, ctx.step(echo, 0))

    keys = [command.key for command in begin(scoped).pending().commands]
    assert keys == ["echo#1", "round#1/echo#1", "round#1/sleep#1", "round#2/echo#1", "round#2/sleep#1", "echo#2"]
