"""The workloads as a ripstop app, on its defaults."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from decimal import Decimal

from benchmarks.speed import work
from ripstop import App, Approval, Context, NotDone

app = App()
step = app.step(work.step)
approved_step = step.options(approval=True)
reader = app.agent(
    "reader", model=work.AGENT_MODEL, instructions=work.AGENT_INSTRUCTIONS, tools=[app.step(work.read_page)]
)
# Neither limit is ever reached, so these show what it costs to keep count.
_KEYLESS = {
    "bare": step,
    "rate": app.step(name="rate", rate="1000/s")(work.step),
    "concurrency": app.step(name="concurrency", concurrency=100)(work.step),
}


@app.step(key="refund:{order_id}", approval=Approval(when=lambda amount: amount > 200, role="manager"))
def refund(order_id: str, amount: Decimal, pause: float) -> float:
    return work.step(pause)


@refund.reconcile
def find_refund(order_id: str, amount: Decimal, pause: float) -> float:
    raise NotDone


def _caller(ctx: Context, variant: work.Variant) -> Callable[[float], Awaitable[float]]:
    if variant == "payment":
        batch, numbers = ctx.uuid().hex, itertools.count()  # a key that came twice would skip its call
        return lambda pause: ctx.step(refund, f"{batch}-{next(numbers)}", Decimal("19.99"), pause)
    if variant == "child":
        return lambda pause: ctx.child(single, {"pause": pause})
    return lambda pause: ctx.step(_KEYLESS[variant], pause)


@app.workflow
async def single(ctx: Context, pause: float) -> float:
    return await ctx.step(step, pause)


@app.workflow
async def chain(ctx: Context, steps: int, pause: float, variant: work.Variant) -> work.Stamps:
    call = _caller(ctx, variant)
    stamps = [await call(pause) for _ in range(steps)]
    return stamps[0], stamps[-1]


@app.workflow
async def fan(ctx: Context, steps: int, pause: float, variant: work.Variant) -> work.Stamps:
    call = _caller(ctx, variant)
    stamps = await asyncio.gather(*(call(pause) for _ in range(steps)))
    return min(stamps), await call(0.0)


@app.workflow
async def agent(ctx: Context, steps: int, pause: float, variant: work.Variant) -> work.Stamps:
    began = await ctx.step(step, 0.0)
    await ctx.agent(reader, work.AGENT_PROMPT)
    return began, await ctx.step(step, 0.0)


@app.workflow
async def paused(ctx: Context) -> float:
    return await ctx.step(approved_step, 0.0)


@app.workflow
async def napper(ctx: Context, seconds: float) -> float:
    await ctx.receive("sleep")
    await ctx.sleep(seconds)
    return await ctx.step(step, 0.0)
