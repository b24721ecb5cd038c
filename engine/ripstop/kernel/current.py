"""Tells a running step about itself, and gives it access to the journal."""

from collections.abc import Callable, Collection
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NewType, Protocol, TypeVar

from ripstop.errors import UsageError

S = TypeVar("S")
# Hex digits that no other run has, even one that reuses this run's id. They change when the run continues as new.
RunIdentity = NewType("RunIdentity", str)


class Recorded(NamedTuple):
    """An earlier step's input and result, as JSON values."""

    input: Any
    result: Any


class EarlierSteps(Protocol):
    """The run's settled steps, by key in the order of settling. A step can thus refer to data and not copy it."""

    def by_key(self, keys: Collection[str]) -> dict[str, Recorded]:
        """Those with these keys. It reads no others."""

    def by_name(self, name: str, prefix: str) -> dict[str, Recorded]:
        """Those with this name that have a result. The database looks through all whose keys begin with `prefix`."""

    def count(self, name: str) -> int:
        """How many with this name have a result. The database looks through the whole run."""


class Stream(Protocol):
    def is_heard(self) -> bool: ...
    def write(self, text: str) -> None: ...


@dataclass(frozen=True, slots=True)
class CurrentStep:
    """`idempotency_key` is the same for every attempt at this step, and differs from every other step's."""

    run: str
    key: str
    name: str
    attempt: int
    idempotency_key: str
    timeout: float | None
    recorded: EarlierSteps = field(repr=False)
    _open_store: Callable[[Callable[..., Any]], Any] = field(repr=False)
    _stream: Stream = field(repr=False)
    approved_by: list[str] = field(default_factory=list)  # empty unless the call was held

    def store(self, kind: Callable[..., S]) -> S:
        """Data in the journal, by its type: a Protocol, or a NewType if it is only read. See `ripstop.features`."""
        return self._open_store(kind)  # type: ignore[no-any-return]

    @property
    def streaming(self) -> bool:
        """Whether anybody follows this run's events. Each use asks the broker."""
        return self._stream.is_heard()

    def stream(self, text: str) -> None:
        """Send `text` to those who follow this run, as a `token` event. It is not journaled, and may be lost."""
        self._stream.write(text)


CURRENT_STEP: ContextVar[CurrentStep | None] = ContextVar("ripstop_step", default=None)
# Each describes the current thread or process if a step may have handed it work. The kernel cannot look at either.
STEP_WORK_DETECTORS: list[Callable[[], str | None]] = []


def describe_step_context() -> str | None:
    """Where this code runs, if it runs in a step or may do a step's work. Otherwise None."""
    if step := CURRENT_STEP.get():
        return f"inside the step {step.name}"
    return next(filter(None, (detect() for detect in STEP_WORK_DETECTORS)), None)


def current_step() -> CurrentStep:
    """The step, or reconcile function, that is running now."""
    if (step := CURRENT_STEP.get()) is None:
        raise UsageError("current_step() works only while a worker runs a step. Start it with ctx.step.")
    return step
