"""One run's workflow as a coroutine in memory: settlements go in, commands come out."""

import asyncio
import math
import traceback
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from dataclasses import replace
from typing import Any, NoReturn

from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel import codec, ordering
from ripstop.kernel.asyncio_internals import running_loop
from ripstop.kernel.budgets.bookkeeper import ACCOUNTS, RUN, Bookkeeper
from ripstop.kernel.budgets.budget import Spend
from ripstop.kernel.endings import ContinueAsNew, Stop, ending_of, failed_by
from ripstop.kernel.footprint import Footprint
from ripstop.kernel.forgotten_effects import ForgottenEffects
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.loop import WorkflowLoop
from ripstop.kernel.masks import Masks
from ripstop.kernel.quota import Quota
from ripstop.kernel.records import (
    REFUSED,
    Advance,
    Command,
    Declined,
    Ending,
    Issued,
    Kind,
    Settlement,
    Start,
    error_text,
)
from ripstop.kernel.replay import Carrier, Defaults, DoesIO, Mismatch, Unmatched, not_asked_for
from ripstop.kernel.shapes import Packed, Shape, explain_refusal, refuse_hidden_secret
from ripstop.kernel.signals import Receive, Signals
from ripstop.kernel.states import RunStatus, StepStatus
from ripstop.kernel.workflows import Workflow

SCOPE: ContextVar[str] = ContextVar("ripstop_scope", default="")
# Where a caller has set a list, it gets each step that is asked for in that context.
WATCHED: ContextVar[list[tuple[Command, StepFuture]] | None] = ContextVar("ripstop_watched", default=None)


class Execution:
    """Runs or replays one workflow. Only one thread may use it at a time."""

    def __init__(self, workflow: Workflow[Any], start: Start, make_context: Callable[["Execution"], Any]) -> None:
        self.workflow, self.start = workflow, start
        ordering.install()
        self.loop = WorkflowLoop(self.timer, ordered=start.format > 1)  # type: ignore[abstract]
        self.fed = start.seq - 1  # the seq of the last settlement that the workflow has seen
        self._applied = self.fed  # the journal already has all that was asked for up to this seq
        self._make_context = make_context
        self._root = "" if start.generation == 1 else f"generation#{start.generation}/"
        self._counts: Counter[str] = Counter()
        self._quota = Quota()
        self.open: dict[str, StepFuture] = {}  # by key
        self._effects = ForgottenEffects(self.loop)
        self._working = 0  # open steps that a worker performs
        self._commands: deque[Command] = deque()
        self._withdrawals: list[str] = []
        self._signals = Signals(self._decline)
        self._declined: list[tuple[int, Declined]] = []  # each with the seq that the workflow had reached
        self._unmatched = Unmatched()
        self.defaults, self.masks = Defaults(self._unmatched, self._note_defaults, start.max_payload), Masks()
        self._late_notes: list[Command] = []  # made while replaying, and stored with the next advance
        self._patches: dict[str, bool] = {}
        self._stop = Stop(self.loop, self.open, start.format)
        self.ending: Ending | None = None  # known once the workflow's own coroutine is done
        self._forked = self._closed = False
        self._stuck: Mismatch | None = None
        self.bookkeeper = Bookkeeper(self, self._stop, self._root)
        self.usage = Spend()  # as the providers reported it
        self.footprint = Footprint()

    # What the runtime calls.

    def feed(self, applied: int, issued: Sequence[Issued], settlements: Sequence[Settlement]) -> None:
        """Catch up with the journal: the steps that others stored, then the next settlements, one at a time."""
        try:
            self._feed(applied, issued, settlements)
        except Mismatch:
            if self.loop.refused:  # the refused I/O is why it differs from the journal
                raise DoesIO(self.loop.refused) from None
            raise

    def _feed(self, applied: int, issued: Sequence[Issued], settlements: Sequence[Settlement]) -> None:
        self._applied = applied
        self._unmatched.add(issued)
        self._forked = applied < self.start.seq and bool(issued)
        if self.fed < self.start.seq:
            self._begin()
        for note in [each for each in self._late_notes if each.key in self._unmatched]:  # another worker was first
            self._unmatched.match(note)
            self._late_notes.remove(note)
        self._match_stored()
        for settlement in settlements:
            if self._finished() and settlement.kind != Kind.CANCEL:  # a cancel stops it from continuing as new
                break
            self._deliver(settlement)
            self._match_stored()
        if self._finished():
            self._unmatched.expect_none(self.ending)

    def pending(self) -> Advance:
        """What the journal has yet to store."""
        ending = self._stop.instead_of_continuing(self.ending) if self.ending and self._finished() else None
        if ending and self.start.format > 1:
            ending = self._effects.check_ending(ending, self._main)
        if ending and ending.status == RunStatus.QUEUED:
            ending = replace(ending, budgets=self.bookkeeper.carry())
        status = ending.status if ending else RunStatus.RUNNING if self._working else RunStatus.SLEEPING
        for command in self._commands:  # done this late because a replay needs no schema
            if isinstance(receive := self.open.get(command.key), Receive):
                command.wants = receive.wants
        withdrawals = [key for key in self._withdrawals if key in self.open]
        deadline = self.workflow.deadline if self._applied < self.start.seq and not self._stop.is_asked else None
        declined = [each for cause, each in self._declined if cause > self._applied]
        if status in (RunStatus.SUCCEEDED, RunStatus.QUEUED):
            declined += self._signals.left_over()
        late = [replace(each, cause=self.fed) for each in self._late_notes if self.fed > self._applied]
        return Advance(self.fed, status, [*late, *self._commands], withdrawals, ending, deadline, declined)

    def stored(self) -> None:
        """The journal now has what `pending` gave."""
        if self.fed > self._applied:
            self._late_notes.clear()
        self._applied = self.fed
        self._commands.clear()
        self._withdrawals.clear()
        self._declined.clear()

    def size(self) -> int:
        """An estimate of the bytes that it holds."""
        if self.footprint.is_stale():
            self.footprint.measure(self)
        return self.footprint.size(len(self.open))

    def close(self) -> None:
        """Let go of the payloads too. An execution is a cycle, which the garbage collector may leave for long."""
        self._unwind()
        for each in self.open.values():
            each.break_up_gathers()
        self.open.clear()
        self._effects, self.ending = ForgottenEffects(self.loop), None
        vars(self).pop("_main", None)

    def __del__(self) -> None:
        if self.loop.tasks:  # dropped without `close`, so its `finally` blocks would run outside its loop
            self.close()

    # What the context, the extension API and the bookkeeper call.

    @property
    def replaying(self) -> bool:
        return self._closed or self.fed <= self._applied or (self._forked and bool(self._unmatched))

    def next_key(self, name: str) -> str:
        """`scope/name#n`, counted per scope and name, so that unrelated changes do not renumber a step."""
        return self._unmatched.admit(self._numbered(SCOPE.get() + name), self.start.format)

    def coming_key(self, name: str) -> str:
        """What `next_key` will give."""
        stem = SCOPE.get() + name
        return f"{stem}#{self._counts[stem] + 1}"

    def issue(self, command: Command, shape: Shape | None = None) -> StepFuture:
        if self._closed:
            raise asyncio.CancelledError
        if running_loop() is not self.loop:
            raise UsageError("A workflow's context works only inside that workflow, not in a step or a thread.")
        self.masks.check(command)
        command.shielded = self.loop.cleaning_up()
        self._quota.take(command)
        future = self._open_step(self.next_key(command.name), command, shape)
        self._effects.add(future)
        if (watched := WATCHED.get()) is not None:
            watched.append((command, future))
        return future

    def stop_as_stuck(self, name: str, difference: str) -> NoReturn:
        self._stuck = self._stuck or Mismatch(self.next_key(name), difference)
        raise asyncio.CancelledError

    def issue_under(self, key: str, command: Command, shielded: bool) -> StepFuture:
        """Ask for a step on behalf of the bookkeeper. It belongs to no task, and so to no scope."""
        command.shielded = shielded
        return self._open_step(self._numbered(f"{key}/{command.name}"), command, None)

    def note(self, under: str, name: str, facts: dict[str, Any]) -> None:
        if not self._closed:
            key = self._numbered(f"{under}/{name}")
            self._commands.append(Command(Kind.NOTE, name, codec.dumps(facts), key=key, cause=self.fed))

    def pin(self, key: str, name: str, facts: dict[str, Any] | None) -> Any:
        """The facts that the run had when it first passed this point. Replay reads them from the note's digest."""
        is_new = facts is not None and self.fed > self._applied
        text = self._unmatched.digest(key) or (codec.dumps(facts) if is_new else None)
        if text and not self._closed:
            self._commands.append(Command(Kind.NOTE, name, text, text, key=key, cause=self.fed))
        return codec.loads(text)

    def unpack(self, key: str, carrier: Carrier, packed: Packed, from_outside: bool) -> Any:
        """Restore a stored value for the workflow, by the rules of the run's format."""
        if self.start.format == 1:
            return carrier.unpack(carrier.as_of_format_1(packed))
        return self.defaults.unpack(key, carrier, packed, from_outside=from_outside)

    def _note_defaults(self, note: Command) -> None:
        note.cause = self.fed
        is_late = self.fed <= self._applied and note.key not in self._unmatched
        (self._late_notes if is_late else self._commands).append(note)

    def _numbered(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}#{self._counts[stem]}"

    def _open_step(self, key: str, command: Command, shape: Shape | None) -> StepFuture:
        command.key, command.cause = key, self.fed
        self._commands.append(command)
        if command.kind == Kind.RECEIVE and self.start.format > 1:
            future: StepFuture = Receive(self.loop, command, shape, self._withdraw, self.unpack, self._signals)
            self._signals.asked_for.add(command.name)
        else:
            future = StepFuture(self.loop, command, shape, self._withdraw, self.unpack)
        self.open[key] = future
        self._working += future.works
        self.footprint.steps += 1
        self._stop.withdraw_if_stopping(future)
        return future

    def timer(self, delay: float) -> StepFuture:
        # A timer has no digest, so its stored time stands, and a changed delay applies only to later timers.
        lasts = None if delay == math.inf else delay
        return self.issue(Command(Kind.TIMER, "sleep", codec.dumps({"seconds": lasts}), delay=lasts))

    def patched(self, name: str) -> bool:
        if name not in self._patches:
            key = f"{self._root}patch:{name}"
            self._patches[name] = not self.replaying or key in self._unmatched
            if self._patches[name]:
                self._commands.append(Command(Kind.PATCH, name, key=key, cause=self.fed))
        return self._patches[name]

    # Running the workflow.

    def _begin(self) -> None:
        self.fed, self.loop.seq, self.loop.now = self.start.seq, self.start.seq, self.start.at
        # An empty context: nothing of the thread that happens to replay may leak in.
        self._main = self.loop.create_task(self._run(), context=Context())
        self._drain()

    async def _run(self) -> str:
        SCOPE.set(self._root)
        account = self.bookkeeper.open(self.workflow.run_budget, RUN, f"The budget of {self.workflow.name}")
        if account.budget:
            ACCOUNTS.set((account,))
        signature = self.workflow.signature
        try:
            result = await signature.call(self.workflow.function, self._take_inputs(), self._make_context(self))
        except ContinueAsNew as leaving:
            traceback.clear_frames(leaving.__traceback__)  # as a return does, so that unstarted coroutines are dropped
            raise
        with explain_refusal(f"The result of {self.workflow.name}"):
            packed = signature.result.pack(signature.result.check(result))
            return self.masks.pass_on(refuse_hidden_secret(packed.text(self.start.max_payload)))

    def _take_inputs(self) -> Any:
        """Parse the inputs and drop their text, so that they are freed when the workflow lets go of them."""
        text, self.start = self.start.inputs, replace(self.start, inputs="")
        self.masks.take_in(text, "the input")
        self.footprint.add(text)
        return self.unpack(f"{self._root}input", self.workflow.signature, Packed.of(text), True)

    def _unwind(self) -> None:
        self._closed = True
        self.loop.close()

    def _deliver(self, settlement: Settlement) -> None:
        self.fed = self.loop.seq = settlement.seq
        if settlement.kind == Kind.SUPERSEDED:
            return
        future = self.open.pop(settlement.key, None)
        if future is None and settlement.kind != Kind.CANCEL:
            raise not_asked_for(settlement.key, self.ending)
        self.loop.now = max(self.loop.now, settlement.at)
        if future is None:
            self._stop.request(settlement.error, workflow_is_over=self.ending is not None)
            self._drain()
            return
        self._working -= future.works
        self.footprint.add(settlement.result or settlement.error, in_parallel=bool(self.open))
        self.masks.take_in(settlement.result, f"the result of {settlement.key}")
        if settlement.kind == Kind.MODEL and settlement.result:
            self.usage += Spend.from_plain({**(codec.loads(settlement.result).get("usage") or {}), "calls": 1})
        if self._stop.under_way:  # a cleanup may be waiting for a top-up that has just been withdrawn
            self.bookkeeper.recheck()
        try:
            if isinstance(future, Receive) and self._is_for_next_generation(future):
                self._decline(future.key)
                settlement = replace(settlement, status=StepStatus.CANCELLED)
            elif isinstance(future, Receive) and self._skips_invalid_signal(future, settlement):
                if not future.withdrawn:
                    self._wait_on(future)
                    return
                settlement = replace(settlement, status=StepStatus.CANCELLED)
            if not self._stop.keeps_back(future, settlement):
                future.settle(settlement)
        except InvalidValue as error:
            raise Mismatch(future.key, f"its recorded result does not fit the code's type ({error})") from None
        self._drain()
        self._effects.settled(future, self._main)
        if future.cancel_asked and not future.cancelled():
            for task in future.waiters:  # each was given the true outcome in place of its cancellation
                task.cancel_again()
            self._drain()

    def _is_for_next_generation(self, receive: Receive) -> bool:
        """Once the workflow has chosen to continue as new, only a cleanup still takes signals."""
        continues = self.ending is not None and self.ending.status == RunStatus.QUEUED
        return continues and not receive.shielded and not receive.done()

    def _skips_invalid_signal(self, receive: Receive, settlement: Settlement) -> bool:
        """Whether the receive took a signal that does not fit. A signal skipped once is skipped on every replay."""
        if receive.done() or settlement.status != StepStatus.SUCCEEDED:
            return False
        problem, was_set_aside = receive.load(settlement), receive.next_key in self._unmatched
        if problem is None and not was_set_aside:
            return False
        if not (was_set_aside or receive.withdrawn) and self.fed <= self._applied:
            raise InvalidValue(problem)
        self._decline(receive.key, problem or "it did not fit an earlier version of the code")
        return True

    def _wait_on(self, receive: Receive) -> None:
        command = receive.renew(self.fed)
        self._commands.append(command)
        self.open[command.key] = receive

    def _decline(self, key: str, problem: str | None = None) -> None:
        self._declined.append((self.fed, Declined(key, problem)))

    def _withdraw(self, future: StepFuture) -> None:
        self._withdrawals.append(future.key)

    def _drain(self) -> None:
        """Run the workflow until it waits. Once it is over, stop whatever it left behind."""
        while not self._closed:
            try:
                self.loop.drain()
                while self._signals.reclaim():
                    self.loop.drain()
                if self.loop.refused and not self._stop.failure:
                    self._stop_for_io(self.loop.refused)
                if not self.open and not self._stop.under_way and not self._main.done():
                    raise UsageError("The workflow waits for something that no step, timer or signal can bring.")
            except UsageError as error:
                self.ending = self._stop.failure or self.ending or failed_by(error, self.fed)
                self._unwind()
                self._stop.begin()
                return
            if self._main.done():
                self.ending = self._stop.failure or self.ending or self._stop.explain(ending_of(self._main, self.fed))
                self._effects.note_unfinished(self._main)
                self._stop.clear_up()
            if not self._stop.interrupt_if_quiet():
                return

    def _stop_for_io(self, action: str) -> None:
        """Fail the run. One of format 1, or one that older code took past this point, becomes stuck instead."""
        if self.start.format == 1 or self.pin(f"{self._root}{REFUSED}", REFUSED, {}) is None:
            raise DoesIO(action)
        message = f"The workflow tried to {action}, which every replay would do again. Move this into a step."
        self._stop.fail(error_text(UsageError.__name__, message))

    def _finished(self) -> bool:
        """A run outlasts its workflow until every step that it started has settled."""
        return self.ending is not None and not self.open

    def _match_stored(self) -> None:
        if self._stuck:
            raise self._stuck
        if self._forked:  # a fork or a retry keeps only some of the steps that were asked for
            kept = [command for command in self._commands if command.key in self._unmatched]
            self._commands = deque(command for command in self._commands if command.key not in self._unmatched)
            for command in kept:
                self._unmatched.match(command)
        while self._commands and self._commands[0].cause <= self._applied:
            self._unmatched.match(self._commands.popleft())
        if self.fed >= self._applied >= self.start.seq:
            self._unmatched.expect_none(self.ending)
