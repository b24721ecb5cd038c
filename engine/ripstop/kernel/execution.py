"""One run's workflow as a coroutine in memory: settlements go in, commands come out."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any

from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel import codec
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.loop import WorkflowLoop
from ripstop.kernel.records import Advance, Command, Ending, Issued, Kind, RunStatus, Settlement, exception_text
from ripstop.kernel.replay import Mismatch, Unmatched
from ripstop.kernel.shapes import Shape
from ripstop.kernel.workflows import Workflow

SCOPE: ContextVar[str] = ContextVar("ripstop_scope", default="")
NOT_STARTED = -1


@dataclass(frozen=True, slots=True)
class Start:
    """What a run begins with. `seed` is random, and makes its idempotency keys and random numbers its own."""

    run: str
    seed: str
    inputs: str
    at: float
    max_payload: int


class Execution:
    """Only one thread may use it at a time."""

    def __init__(self, workflow: Workflow[Any], start: Start, make_context: Callable[["Execution"], Any]) -> None:
        self.workflow, self.start = workflow, start
        self.loop = WorkflowLoop(self.timer)  # type: ignore[abstract]
        self.fed = NOT_STARTED  # the seq of the last settlement that the workflow has seen
        self._applied = NOT_STARTED  # the journal already has all that was asked for up to this seq
        self._make_context = make_context
        self._counts: Counter[str] = Counter()
        self._open: dict[str, StepFuture] = {}
        self._working = 0  # open steps that a worker performs
        self._commands: deque[Command] = deque()
        self._withdrawals: list[str] = []
        self._unmatched = Unmatched()
        self._patches: dict[str, bool] = {}
        self._ending: Ending | None = None
        self._closed = False

    # What the runtime calls.

    def feed(self, applied: int, issued: Iterable[Issued], settlements: Sequence[Settlement]) -> None:
        """Catch up with the journal: the steps that others stored, then the next settlements, one at a time."""
        self._applied = applied
        self._unmatched.add(issued)
        if self.fed == NOT_STARTED:
            self._begin()
        self._match_stored()
        for settlement in settlements:
            if self._finished():
                break
            self._deliver(settlement)
            self._match_stored()
        if self._finished():
            self._unmatched.expect_none(self._instead())

    def pending(self) -> Advance:
        """What the journal has yet to store."""
        ending = self._ending if self._finished() else None
        status = ending.status if ending else RunStatus.RUNNING if self._working else RunStatus.SLEEPING
        withdrawals = [key for key in self._withdrawals if key in self._open]
        return Advance(self.fed, status, list(self._commands), withdrawals, ending)

    def stored(self) -> None:
        """The journal now has what `pending` gave."""
        self._applied = self.fed
        self._commands.clear()
        self._withdrawals.clear()

    def close(self) -> None:
        self._closed = True
        self.loop.close()

    # What the context calls.

    @property
    def replaying(self) -> bool:
        return self._closed or self.fed <= self._applied

    def next_key(self, name: str) -> str:
        """`scope/name#n`, counted per scope and name, so that unrelated changes do not renumber a step."""
        stem = SCOPE.get() + name
        self._counts[stem] += 1
        return f"{stem}#{self._counts[stem]}"

    def issue(self, command: Command, shape: Shape | None = None) -> StepFuture:
        if self._closed:
            raise asyncio.CancelledError
        if asyncio._get_running_loop() is not self.loop:
            raise UsageError("A workflow's context works only inside that workflow, not in a step or a thread.")
        command.key, command.cause = self.next_key(command.name), self.fed
        self._commands.append(command)
        self._open[command.key] = future = StepFuture(self.loop, command, shape, self._withdraw)
        self._working += future.works
        return future

    def timer(self, delay: float) -> StepFuture:
        # No digest: the stored time binds, and a changed delay applies to later timers.
        lasts = None if delay == math.inf else delay
        return self.issue(Command(Kind.TIMER, "sleep", codec.dumps({"seconds": lasts}), delay=lasts))

    def patched(self, name: str) -> bool:
        if name not in self._patches:
            key = f"patch:{name}"
            self._patches[name] = not self.replaying or key in self._unmatched
            if self._patches[name]:
                self._commands.append(Command(Kind.PATCH, name, key=key, cause=self.fed))
        return self._patches[name]

    # Running the workflow.

    def _begin(self) -> None:
        self.fed, self.loop.now = 0, self.start.at
        # An empty context: nothing of the thread that happens to replay may leak in.
        self._main = self.loop.create_task(self._run(), context=Context())
        self._drain()

    async def _run(self) -> str:
        signature = self.workflow.signature
        inputs = signature.load(codec.loads(self.start.inputs))
        result = await signature.call(self.workflow.function, inputs, self._make_context(self))
        try:
            return codec.dumps_within(signature.result.dump(signature.result.check(result)), self.start.max_payload)
        except InvalidValue as error:
            raise InvalidValue(f"The result of {self.workflow.name} is refused: {error}.") from None

    def _deliver(self, settlement: Settlement) -> None:
        if (future := self._open.pop(settlement.key, None)) is None:
            raise Mismatch(settlement.key, f"the journal has {settlement.key}, the code now {self._instead()}")
        self.fed, self.loop.now = settlement.seq, max(self.loop.now, settlement.at)
        self._working -= future.works
        try:
            future.settle(settlement)
        except InvalidValue as error:
            raise Mismatch(future.key, f"its recorded result does not fit the code's type ({error})") from None
        self._drain()
        if future.withdrawn and not future.cancelled():
            self._cancel_again(future.waiters)

    def _cancel_again(self, tasks: list[asyncio.Task[Any]]) -> None:
        """These tasks were given an effect's true outcome in place of their cancellation, which is still owed."""
        for task in tasks:
            if not task.done() and task.cancelling():
                task.cancel()
                task.uncancel()  # it is the same request, not a second one
        self._drain()

    def _withdraw(self, future: StepFuture) -> None:
        self._withdrawals.append(future.key)

    def _drain(self) -> None:
        if self._ending:
            return
        try:
            self.loop.drain()
            if not self._main.done() and not self._open:
                raise UsageError("The workflow waits for something that no step, timer or signal can bring.")
        except UsageError as error:
            self._end(Ending(RunStatus.FAILED, error=exception_text(error)))
        else:
            if self._main.done():
                self._end(_ending_of(self._main))

    def _end(self, ending: Ending) -> None:
        self._ending = ending
        for future in self._open.values():
            future.cancel()

    def _finished(self) -> bool:
        """A run outlasts its workflow until every effect that it started has a known outcome."""
        return self._ending is not None and not any(future.has_effect for future in self._open.values())

    def _match_stored(self) -> None:
        while self._commands and self._commands[0].cause <= self._applied:
            self._unmatched.match(self._commands.popleft())
        if self.fed >= self._applied:
            self._unmatched.expect_none(self._instead())

    def _instead(self) -> str:
        if self._ending is None:
            return "does not ask for it"
        if error := codec.loads(self._ending.error):
            return f"raises {error['type']} before it ({error['message']:.300})"
        return "returns before it"


def _ending_of(main: asyncio.Task[Any]) -> Ending:
    if main.cancelled():
        return Ending(RunStatus.CANCELLED)
    error = main.exception()
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:  # a TaskGroup's wrapper says nothing
        error = error.exceptions[0]
    if error is not None:
        return Ending(RunStatus.FAILED, error=exception_text(error))
    return Ending(RunStatus.SUCCEEDED, result=main.result())
