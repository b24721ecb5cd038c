"""Runs async steps. They share one event loop a process, so that they can share clients and connection pools."""

import asyncio
import os
import threading
from collections.abc import Awaitable
from functools import lru_cache
from typing import Any

_starting = threading.Lock()


def wait_for(awaitable: Awaitable[Any], cancel_after: float | None) -> Any:
    """Block this thread for the result. The awaitable sees this thread's context variables."""

    async def guarded() -> tuple[Any, BaseException | None]:
        try:
            async with asyncio.timeout(cancel_after):
                return await awaitable, None
        except BaseException as error:  # a SystemExit would end the loop for every step
            return None, error

    with _starting:
        loop = _loop(os.getpid())
    result, error = asyncio.run_coroutine_threadsafe(guarded(), loop).result()
    if error is not None:
        raise error
    return result


@lru_cache(maxsize=1)
def _loop(pid: int) -> asyncio.AbstractEventLoop:
    """There is a loop for each process id, since a forked child does not inherit the thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="ripstop-async-steps", daemon=True).start()
    return loop
