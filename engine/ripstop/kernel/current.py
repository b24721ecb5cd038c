"""What a running step may know about itself."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ripstop.errors import UsageError


class Recorded(NamedTuple):
    """An earlier step's input and result, as JSON values."""

    input: Any
    result: Any


@dataclass(frozen=True, slots=True)
class CurrentStep:
    """`idempotency_key` is the same for every attempt at this step, and differs from every other step's."""

    run: str
    key: str
    name: str
    attempt: int
    idempotency_key: str
    timeout: float | None
    # The run's settled steps whose keys begin with a prefix, by key. Lets a step refer to data instead of copying it.
    recorded: Callable[[str], dict[str, Recorded]] = field(repr=False)


CURRENT_STEP: ContextVar[CurrentStep | None] = ContextVar("ripstop_step", default=None)


def current_step() -> CurrentStep:
    """The step, or reconcile function, that is running now."""
    if (step := CURRENT_STEP.get()) is None:
        raise UsageError("current_step() works only while a worker runs a step. Start it with ctx.step.")
    return step
