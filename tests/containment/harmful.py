"""An app for worker processes, whose workflows do harm until the file `mended` exists."""

import asyncio
import collections
import ctypes
import itertools
import json
import logging
import os
import re
import resource
import signal
import time
from pathlib import Path

from ripstop import App

app = App()


def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def swell():
    """Slow, like the growth that the kernel ends with SIGKILL."""
    time.sleep(0.6)
    signal.raise_signal(signal.SIGKILL)


def spin():
    while True: pass  # fmt: skip # noqa: E701


def catch(kind):
    while True:
        try:
            spin()
        except kind:
            continue


def catch_twice():
    while True:
        try:
            catch(BaseException)
        except BaseException:
            continue


def doze():
    while True:
        time.sleep(0.05)


def chatter():
    while True:
        logging.getLogger("shop").warning("not yet")


def long_body(a=1):
    """Its jump back is too far for one byte."""
    while True:
        a = max(abs(a), abs(a), abs(a), abs(a), abs(a), abs(a), abs(a), abs(a), abs(a), abs(a), abs(a), abs(a))
        a = max(abs(a), abs(a), abs(a), abs(a), abs(a), abs(a), abs(a), abs(a), abs(a), abs(a), abs(a), abs(a))


def recur(depth):
    return depth and recur(depth - 1) + recur(depth - 1)


HARMS = {
    "log": chatter,
    "long body": long_body,
    "nap": lambda: time.sleep(7) or print("napped"),
    "recur": lambda: recur(100),
    "library": lambda: collections.deque(map(json.dumps, itertools.count()), 0),
    "exit": lambda: os._exit(9),
    "kill": lambda: signal.raise_signal(signal.SIGKILL),
    "segfault": segfault,
    "swell": swell,
    "spin": spin,
    "catch": lambda: catch(Exception),
    "catch all": lambda: catch(BaseException),
    "catch twice": catch_twice,
    "doze": doze,
    "sleep": lambda: time.sleep(3600),
    "regex": lambda: re.match("(a+)+$", "a" * 60 + "b"),
}


async def harm(how):
    if not Path("mended").exists():
        print(f"harm {os.getpid()}")
        while how == "yield":
            await asyncio.sleep(0)
        HARMS[how]()


@app.step(effect="idempotent")
def wait_for(name: str) -> str:
    while not Path(name).exists():
        time.sleep(0.02)
    return name


@app.step(effect="idempotent")
def poison(after: float = 0) -> None:
    time.sleep(after)
    os._exit(9)


@app.workflow
async def at_once(ctx, how: str) -> str:
    await harm(how)
    return "done"


@app.workflow
async def later(ctx, how: str) -> str:
    """Its timer and its signal settle after the harm has begun."""
    others = ctx.sleep("4s"), ctx.receive("go")
    await ctx.step(wait_for, ".")
    await harm(how)
    await asyncio.gather(*others)
    return "done"


@app.workflow
async def parent(ctx, how: str) -> str:
    result = await ctx.child(innocent, {"name": "."})
    await harm(how)
    return result


@app.workflow
async def on_replay(ctx) -> str:
    if Path("deployed").exists():
        await harm("exit")
    return await ctx.ask("Go on?" if not Path("changed").exists() else "Changed?")


@app.workflow
async def innocent(ctx, name: str) -> str:
    return await ctx.step(wait_for, name)


@app.workflow
async def poisoned(ctx, after: float = 0) -> None:
    await ctx.step(poison, after)
