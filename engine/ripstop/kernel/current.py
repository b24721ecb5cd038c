"""What a running step may know about itself."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from ripstop.errors import UsageError

S = TypeVar("S")


class Recorded(NamedTuple):
    """An earlier step's input and result, as JSON values."""

    input: Any
    result: Any


class Stream(Protocol):
    def is_heard(self) -> bool: ...
    def write(self, text: str) -> None: ...


class Identity(Protocol):
    """A store that tells runs apart, for steps that keep things outside the journal."""

    def of_run(self) -> str:
        """Hex digits that no other run has, even one that takes this run's id once it has been pruned.

        They change when the run continues as new.
        """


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
    _open_store: Callable[[Callable[..., Any]], Any] = field(repr=False)
    _stream: Stream = field(repr=False)

    def store(self, protocol: Callable[..., S]) -> S:
        """The implementation of `protocol`, for data that outlasts the run. `ripstop.features` lists the stores."""
        return self._open_store(protocol)  # type: ignore[no-any-return]

    @property
    def streaming(self) -> bool:
        """Whether anybody follows this run's events. Each use asks the broker."""
        return self._stream.is_heard()

    def stream(self, text: str) -> None:
        """Send `text` to those who follow this run, as a `token` event. It is not journaled, and may be lost."""
        self._stream.write(text)


CURRENT_STEP: ContextVar[CurrentStep | None] = ContextVar("ripstop_step", default=None)
# Each names the thread or process that is running, if a step may have handed it work. The kernel knows neither.
SUSPICIONS: list[Callable[[], str | None]] = []


def place_of_serving() -> str | None:
    """Where this code runs, unless it is known to serve no step."""
    if step := CURRENT_STEP.get():
        return f"inside the step {step.name}"
    return next(filter(None, (suspicion() for suspicion in SUSPICIONS)), None)


def current_step() -> CurrentStep:
    """The step, or reconcile function, that is running now."""
    if (step := CURRENT_STEP.get()) is None:
        raise UsageError("current_step() works only while a worker runs a step. Start it with ctx.step.")
    return step
