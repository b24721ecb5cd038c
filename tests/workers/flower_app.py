"""An app for worker processes, with a workflow for each way in which a run can wait or end."""

import os
import time
from pathlib import Path

from ripstop import App
from ripstop.kernel.endings import Halt
from ripstop_workers import node

node._SILENCE_ALLOWED = float(os.environ.get("_SILENCE_ALLOWED", node._SILENCE_ALLOWED))

app = App()
IS_DEPLOYED_AGAIN = Path("began").exists()


@app.step(effect="read")
def look(card: str) -> str:
    return card


@app.step(effect="once")
def pay() -> None:
    Path("began").touch()
    while not Path("go").exists():
        time.sleep(0.01)


@app.step(effect="read")
def check(card: str) -> None:
    if not Path("fixed").exists():
        raise KeyError(card)


@app.workflow
async def paying(ctx) -> None:
    await ctx.step(pay)


@app.workflow
async def asking(ctx, card: str = "") -> str:
    return await ctx.ask(f"Is {card} yours?")


@app.workflow
async def sleeping(ctx) -> None:
    await ctx.sleep("1h")


@app.workflow
async def failing(ctx, card: str = "") -> None:
    await ctx.step(look, card)
    await ctx.step(check, card)


@app.workflow
async def halting(ctx, card: str = "") -> None:
    raise Halt(card)


@app.workflow
async def continuing(ctx, again: bool = True) -> None:
    await ctx.step(look, "")
    if again:
        ctx.continue_as_new({"again": False})


@app.workflow
async def changing(ctx) -> None:
    """A worker that starts after the file is made has other code."""
    await (ctx.sleep(0) if IS_DEPLOYED_AGAIN else ctx.step(look, ""))
    await ctx.receive("word")
