"""Where the exception that fails a run began, so that a retry can go on from there.

The facts are kept on the exception itself, so they last no longer than it does.
"""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

from ripstop.kernel import codec

_STEPS, _SEQ = "_ripstop_steps", "_ripstop_seq"


def blame(error: BaseException, steps: Iterable[str]) -> None:
    """The exception stands for the outcomes of the steps with these keys."""
    vars(error)[_STEPS] = [*steps_of(error), *steps]


def blame_timeout(error: BaseException) -> None:
    """The exception stands for the timeout that last ran out for the running task, as that of `asyncio.wait`."""
    blame(error, filter(None, [getattr(asyncio.current_task(), "timeout", None)]))


def blame_too(error: BaseException, others: Iterable[BaseException]) -> None:
    """The exception is raised for itself and for others that failed beside it."""
    blame(error, [key for other in others for each in _sources(other) for key in steps_of(each)])


def steps_of(error: BaseException) -> list[str]:
    return list(vars(error).get(_STEPS, ()))


def note(error: BaseException, seq: int, timeout: str | None) -> None:
    """The exception has been raised by this seq, in a task whose last `timeout` was the timer with that key."""
    vars(error).setdefault(_SEQ, seq)
    for each in _sources(error) if timeout else ():
        if isinstance(each, TimeoutError) and isinstance(each.__cause__, asyncio.CancelledError) and not steps_of(each):
            blame(each, [timeout or ""])


def with_origin(stored: str, error: BaseException, seq: int) -> str:
    """The stored form of `error`, with the steps that it was raised from and the seq `at` which it first was."""
    sources = list(_sources(error))
    origin: dict[str, Any] = {"at": min(vars(each).get(_SEQ, seq) for each in sources)}
    origin["steps"] = list(dict.fromkeys(key for each in sources for key in steps_of(each)))
    return codec.dumps(codec.loads(stored) | {"origin": origin})


def _sources(error: BaseException) -> Iterator[BaseException]:
    """A step's failure that was being handled is no source, unless `from` says so: the handler may be a fallback."""
    waiting, seen = [error], set()
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen.add(id(each))
        yield each
        if isinstance(each, BaseExceptionGroup):
            waiting += each.exceptions
        if each.__cause__ is not None:
            waiting.append(each.__cause__)
        elif isinstance(each.__context__, Exception) and not steps_of(each.__context__):
            waiting.append(each.__context__)
