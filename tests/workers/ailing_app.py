"""An app for worker processes, whose steps harm their worker. The health's limits are short."""

import asyncio
import os
import sys
import time
from pathlib import Path

from ripstop import App
from ripstop.journal.lifecycle import leases
from ripstop.runtime.sweeper import Sweeper
from ripstop_workers import health

health._LOOK_EVERY = health._LOG_IN_EVERY = 0.1
for name in ("_NO_ANSWER_AFTER", "_STALLED_AFTER", "_LONG_CALL"):
    setattr(health, name, float(os.environ.get(name, getattr(health, name))))

app = App()


def sweep(self, sweep=Sweeper.keep_time):
    while Path("stall").exists():
        time.sleep(0.01)
    if Path("exit").exists():
        sys.exit(3)
    return sweep(self)


def renew(journal, claims, renew=leases.renew):
    if claims and Path("no-renewal").exists():
        raise RuntimeError("refused")
    return renew(journal, claims)


if "_STALLED_AFTER" in os.environ:
    Sweeper.keep_time, leases.renew = sweep, renew


def wait_for_go():
    Path("began").touch()
    while not Path("go").exists():
        time.sleep(0.01)
    return "finished"


async def raising(error):
    raise error


async def in_a_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(raising(SystemExit(3)))


HARMS = {
    "awaited task": lambda loop: loop.create_task(raising(SystemExit(3))),
    "gather": lambda loop: asyncio.gather(raising(SystemExit(3)), asyncio.sleep(1)),
    "group": lambda loop: in_a_group(),
    "forgotten task": lambda loop: loop.create_task(raising(SystemExit(3))) and loop.create_future(),
    "interrupt": lambda loop: loop.create_task(raising(KeyboardInterrupt())),
    "callback": lambda loop: loop.call_soon(sys.exit, 3) and loop.create_future(),
    "timer": lambda loop: loop.call_later(0.01, sys.exit, 3) and loop.create_future(),
    "stop": lambda loop: loop.stop() or loop.create_future(),
    "stop later": lambda loop: loop.call_soon(loop.stop) and loop.create_future(),
}


@app.step(effect="read", retries=0)
async def harm(how: str) -> None:
    await HARMS[how](asyncio.get_running_loop())


@app.step
async def pay_and_exit() -> None:
    await HARMS["callback"](asyncio.get_running_loop())


@app.step
async def exit_afterwards() -> str:
    asyncio.get_running_loop().call_soon(sys.exit, 3)
    return "paid"


@app.step
async def neighbour() -> str:
    Path("began").touch()
    while not Path("go").exists():
        await asyncio.sleep(0.01)
    return "finished"


@app.step
async def block() -> str:
    return wait_for_go()


@app.step(timeout="0.2s")
def overrun() -> str:
    return wait_for_go()


@app.step
def long() -> str:
    return wait_for_go()


@app.workflow
async def call(ctx, step: str, arguments: dict | None = None):
    return await ctx.step(app.registry.steps[step], **(arguments or {}))


@app.workflow
async def nothing(ctx) -> str:
    return "done"
