"""What every engine is asked to do. Steps return the time, so no figure depends on how often a client polls."""

import asyncio
import time
from dataclasses import dataclass
from typing import Literal

Stamps = tuple[float, float]  # when a run's first and last steps finished
# What each of ripstop's steps is: plain, a payment, under a limit, or a child run. The peers' are always plain.
Variant = Literal["bare", "payment", "rate", "concurrency", "child"]

AGENT_MODEL = "openai/scripted"
AGENT_INSTRUCTIONS = "Read the order's history a page at a time, then sum it up."
AGENT_PROMPT = "What happened to order 1001?"


@dataclass(frozen=True)
class Load:
    """`runs` at once, each of `steps` that take `pause` seconds. A fan adds a join; an agent's steps are turns."""

    runs: int
    steps: int
    shape: Literal["chain", "fan", "agent"] = "chain"
    pause: float = 0.0
    variant: Variant = "bare"


def step(pause: float) -> float:
    if pause:
        time.sleep(pause)
    return time.time()


async def async_step(pause: float) -> float:
    if pause:
        await asyncio.sleep(pause)
    return time.time()


def read_page(page: int) -> str:
    """Read one page of an order's history."""
    return "\n".join(f"Page {page}, line {line}: the parcel was scanned at depot {page * line}." for line in range(20))
