"""The workloads as a ripstop app, on its defaults."""

import asyncio

from benchmarks.speed import work
from ripstop import App, Context

app = App()
step = app.step(work.step)
approved_step = step.options(approval=True)
reader = app.agent(
    "reader", model=work.AGENT_MODEL, instructions=work.AGENT_INSTRUCTIONS, tools=[app.step(work.read_page)]
)


@app.workflow
async def chain(ctx: Context, steps: int, pause: float) -> work.Stamps:
    stamps = [await ctx.step(step, pause) for _ in range(steps)]
    return stamps[0], stamps[-1]


@app.workflow
async def fan(ctx: Context, steps: int, pause: float) -> work.Stamps:
    stamps = await asyncio.gather(*(ctx.step(step, pause) for _ in range(steps)))
    return min(stamps), await ctx.step(step, 0.0)


@app.workflow
async def agent(ctx: Context, steps: int, pause: float) -> work.Stamps:
    began = await ctx.step(step, 0.0)
    await ctx.agent(reader, work.AGENT_PROMPT)
    return began, await ctx.step(step, 0.0)


@app.workflow
async def paused(ctx: Context) -> float:
    return await ctx.step(approved_step, 0.0)
