"""Follows a step into the threads that work for it, which Python starts with no context variables."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from ripstop.kernel.current import WORKING_FOR, enclosing_step

_in_submit = ContextVar("ripstop_in_submit", default=False)


@functools.cache
def follow_steps() -> None:
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_for_step(thread: Any) -> None:
        if (step := enclosing_step()) and not _in_submit.get():
            thread.run = functools.partial(_run_thread, step, thread, thread.run)
        start(thread)

    @functools.wraps(submit)
    def submit_for_step(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # A pool may be shared, so each call is for whoever submits it and not for whoever started the thread.
        step, token = enclosing_step(), _in_submit.set(True)
        try:
            return submit(pool, functools.partial(_work_for, step, function) if step else function, *args, **kwargs)
        finally:
            _in_submit.reset(token)

    threading.Thread.start = start_for_step  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_for_step  # type: ignore[method-assign, assignment]


def _run_thread(step: str, thread: threading.Thread, run: Callable[[], None]) -> None:
    vars(thread).pop("run", None)  # it refers to the thread, which would then wait for the garbage collector
    _work_for(step, run)


def _work_for(step: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = WORKING_FOR.set(step)
    try:
        return function(*args, **kwargs)
    finally:
        WORKING_FOR.reset(token)
