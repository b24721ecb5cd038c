"""An app for worker processes, whose one step measures its own concurrency with no help from the journal."""

import asyncio
import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from ripstop import App

LIMIT = 3
app = App()


@app.step(effect="idempotent", concurrency=LIMIT)
def work(number: int) -> int:
    """Holds the lowest free one of some locks, which the system frees when a process dies, and notes which."""
    for place in range(100):
        with Path(f"place-{place}").open("w") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with Path("calls").open("a") as calls:
                calls.write(f"{place} {os.getpid()} {number}\n")
            time.sleep(0.05)
            while Path("hold-all").exists() or Path(f"hold-{number}").exists():
                time.sleep(0.01)
            return number
    raise RuntimeError("No place is free.")


@app.workflow
async def batch(ctx, first: int) -> list[int]:
    return await asyncio.gather(*(ctx.step(work, number) for number in range(first, first + 10)))
