"""A call that waits is written once, as a plan: a generator of waits. A thread or an event loop then does them."""

import math
import time
from collections.abc import Collection, Generator
from typing import NamedTuple, TypeVar

from ripstop.base.durations import Duration, seconds

T = TypeVar("T")


class Wait(NamedTuple):
    """Until the run has one of the `statuses`, or until `deadline`, by time.monotonic()."""

    statuses: Collection[str]
    deadline: float


# It is sent the status that ended each wait, or None if the deadline did.
Plan = Generator[Wait, str | None, T]


def resume(plan: Plan[T], status: str | None) -> Wait | list[T]:
    """The plan's next wait, or its result in a list: StopIteration cannot pass through a future."""
    try:
        return plan.send(status)
    except StopIteration as end:
        return [end.value]


def deadline_after(timeout: Duration | None) -> float:
    return math.inf if timeout is None else time.monotonic() + seconds(timeout, "timeout")
