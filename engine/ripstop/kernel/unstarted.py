"""Finds the coroutines that a workflow made and never started. Nobody can say what they would have done."""

import asyncio
import functools
import gc
import inspect
import os
import warnings
from collections.abc import Iterator
from types import CoroutineType
from typing import Any, TypeVar

from ripstop.kernel.asyncio_internals import running_loop

C = TypeVar("C")

_ASYNCIO = os.path.dirname(asyncio.__file__) + os.sep


class Unstarted:
    def __init__(self) -> None:
        self._tracked: dict[Any, str] = {}
        self._sweep_at = 64
        self._dropped: list[str] = []
        self._cancelled: set[Any] = set()  # kept, so that they are not dropped

    def track(self, coroutine: C, name: str) -> C:
        """Track a coroutine of `ctx`. Unlike others, it is reported even if the workflow still refers to it."""
        if len(self._tracked) >= self._sweep_at:
            self._tracked = {each: name for each, name in self._tracked.items() if _is_unstarted(each)}
            self._sweep_at = 64 + 2 * len(self._tracked)
        self._tracked[coroutine] = name
        return coroutine

    def drop(self, coroutine: Any) -> None:
        if not coroutine.cr_code.co_filename.startswith(
            _ASYNCIO
        ):  # what asyncio's coroutines wait for is checked separately
            self._dropped.append(f"{coroutine.__qualname__.rpartition('<locals>.')[2]}(...)")

    def cancel_within(self, coroutine: Any) -> None:
        """A cancelled task excuses the coroutines that it had not started yet, such as those behind a semaphore."""
        waiting, seen = [coroutine], set()
        while waiting:
            for each in _coroutines_in(waiting.pop()):
                if each not in seen:
                    seen.add(each)
                    waiting.append(each)
        self._cancelled.update(filter(_is_unstarted, seen))

    def names(self) -> list[str]:
        held = self._tracked.items()
        return [name for each, name in held if _is_unstarted(each) and each not in self._cancelled] + self._dropped


def _is_unstarted(coroutine: Any) -> bool:
    return inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED


def _coroutines_in(coroutine: Any) -> Iterator[Any]:
    """The coroutines in a coroutine's variables, and the one that it awaits."""
    for value in gc.get_referents(coroutine):
        if type(value) is CoroutineType:
            yield value
        elif type(value) in (list, tuple) and value and type(value[0]) is CoroutineType:
            yield from (each for each in value if type(each) is CoroutineType)


@functools.cache
def watch() -> None:
    """Wrap the function of `warnings` that Python calls for each coroutine dropped unstarted, whatever the filters."""
    warn = warnings._warn_unawaited_coroutine  # type: ignore[attr-defined]

    def note(coroutine: Any) -> None:
        loop: Any = running_loop()
        # The garbage collector runs at no fixed point, and may collect another workflow's objects.
        if isinstance(unstarted := getattr(loop, "unstarted", None), Unstarted) and not loop.collecting:
            unstarted.drop(coroutine)
        warn(coroutine)

    warnings._warn_unawaited_coroutine = note  # type: ignore[attr-defined]
