"""An app for worker processes. Its bank is a file, outside the journal, that deduplicates nothing."""

import os
import signal
import time
from pathlib import Path

from ripstop import App, NotDone, current_step

app = App()


def note(name, line):
    with Path(name).open("a") as file:
        file.write(f"{line}\n")


def lines(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


def die_once(marker):
    if not lines(marker):
        note(marker, time.time())
        os.kill(os.getpid(), signal.SIGKILL)


def transfer(fault):
    if fault == "before":
        die_once("killed")
    note("ledger", current_step().idempotency_key)
    if fault == "after":
        die_once("killed")
    while fault == "hang" and not lines("go"):
        time.sleep(0.01)
    return "receipt"


@app.step
def pay(fault: str) -> str:
    """Pay."""
    return transfer(fault)


@pay.reconcile
def find(fault: str) -> str:
    note("reconciled", current_step().idempotency_key)
    if current_step().idempotency_key not in lines("ledger"):
        raise NotDone
    return "receipt"


@app.step
def pay_blind(fault: str) -> str:
    return transfer(fault)


@app.step(effect="read")
def poison():
    note("poison", 1)
    os.kill(os.getpid(), signal.SIGKILL)


@app.step(effect="read")
def neighbour() -> str:
    note("neighbour", 1)
    time.sleep(0.5)
    return "fine"


@app.workflow
async def call(ctx, step: str, arguments: dict | None = None, approval: bool = False, after: float = 0):
    if after:
        await ctx.sleep(after)
    return await ctx.step(app.registry.steps[step].options(approval=approval), **(arguments or {}))


app.agent("desk", instructions="Pay.", tools=[pay])
