"""An app for worker processes, whose steps note the order in which they ran."""

import asyncio
import time
from pathlib import Path

from ripstop import App
from tests.support.waiting import wait_until

app = App()


@app.step(effect="idempotent")
def note(label: str, seconds: float = 0) -> None:
    time.sleep(seconds)
    with Path("order").open("a") as order:
        print(label, file=order)


@app.step(effect="idempotent")
def hold(sign: str = "holding", until: str = "go") -> None:
    Path(sign).touch()
    wait_until(Path(until).exists, 120)


@app.workflow
async def blocker(ctx) -> None:
    await ctx.step(hold)


@app.workflow
async def job(ctx, label: str, waits_for: str = "", steps: int = 1) -> None:
    if waits_for == "timer":
        await ctx.sleep("1d")
    elif waits_for == "signal":
        await ctx.receive("go")
    elif waits_for == "gate":
        await ctx.step(hold, "at-gate", "gate")
    step = note.options(approval=True) if waits_for == "approval" else note
    await asyncio.gather(*(ctx.step(step, label) for _ in range(steps)))


@app.workflow
async def slow(ctx, label: str) -> None:
    await ctx.step(note, label, 0.15)


@app.workflow
async def blocking_fan(ctx, label: str, steps: int) -> None:
    await asyncio.gather(ctx.step(hold), *(ctx.step(note, label) for _ in range(steps)))


@app.workflow
async def parent(ctx, label: str, children: int) -> None:
    await asyncio.gather(*(ctx.child(job, {"label": label}) for _ in range(children)))
