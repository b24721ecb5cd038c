"""The private names of asyncio that several modules need. Its public ones raise when no loop runs, and set none."""

import asyncio
from typing import Any

running_loop = asyncio._get_running_loop
set_running_loop = asyncio._set_running_loop
GatheringFuture: Any = asyncio.tasks._GatheringFuture  # type: ignore[attr-defined]


def unread_exception(future: asyncio.Future[Any]) -> BaseException | None:
    """Its exception, if it has one yet. `exception()` would count as the workflow having seen it."""
    return future._exception


def drop_children(future: object) -> None:
    """Empty a gather's list of children. Any other future is left as it is.

    A gather and its children refer to each other, so their results would stay until the garbage collector runs.
    """
    getattr(future, "_children", []).clear()
