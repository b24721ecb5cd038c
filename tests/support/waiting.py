"""Waiting on a condition instead of sleeping."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T], timeout: float = 30) -> T:
    """The first true value that `condition` gives. Raises TimeoutError if there is none in time."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"After {timeout} s, {getattr(condition, '__qualname__', condition)} gives {value!r}.")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
