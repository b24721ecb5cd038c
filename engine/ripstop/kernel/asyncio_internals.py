"""The private names of asyncio that several modules need. Its public ones raise when no loop runs, and set none."""

import asyncio
from typing import Any

running_loop = asyncio._get_running_loop
set_running_loop = asyncio._set_running_loop
GatheringFuture: Any = asyncio.tasks._GatheringFuture  # type: ignore[attr-defined]


def drop_children(future: object) -> None:
    """If it is a gather that needs its children no more. They refer back to it, and the cycle holds their results."""
    getattr(future, "_children", []).clear()
