"""The future of one step, and what its settlement means to the workflow."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import Any, TypeVar

from ripstop.errors import ChildFailed, Expired, InvalidValue, KeyConflict, Rejected, StepFailed
from ripstop.kernel import codec, origins
from ripstop.kernel.decisions import approved_by
from ripstop.kernel.loop import Future, Task, WorkflowLoop
from ripstop.kernel.records import Command, Kind, Proposal, Review, Settlement
from ripstop.kernel.shapes import ANYTHING, Packed, Shape
from ripstop.kernel.states import StepStatus
from ripstop.redaction import redact

# Restores a result from its step's key, its type, what was stored, and whether that came from outside.
Unpack = Callable[[str, Shape, Packed, bool], Any]

# A child that has started or a key that was freed cannot be taken back. Nor can a signal, in a run of format 1.
_IRREVOCABLE = (Kind.RECEIVE, Kind.CHILD, Kind.RELEASE)
T = TypeVar("T")


class StepResult(asyncio.Future[T]):
    """The type of what `ctx.step` gives."""

    approved_by: list[str]  # once it has settled; empty unless the call was approved


class StepFuture(Future):
    """Cancelling it withdraws the step. If the step has an effect, the future still waits for the true outcome."""

    def __init__(
        self,
        loop: WorkflowLoop,
        command: Command,
        shape: Shape | None,
        withdraw: Callable[["StepFuture"], None],
        unpack: Unpack,
    ) -> None:
        super().__init__(loop)
        self.key = command.key
        self.kind, self.name, self.shielded = command.kind, command.name, command.shielded
        self.has_effect = command.policy.effect != "read" if command.policy else self.kind in _IRREVOCABLE
        self.works = command.handler is not None
        self.withdrawn = self.cancel_asked = False
        self.reviewer = command.reviewer
        self.decision: dict[str, Any] | None = None  # a person's, once settled: by, comment, edit
        self.waiters: list[Task] = []
        # A stop tells the workflow of a cancelled step only after its children end, and they may need what it reserved.
        self.on_kept_back: Callable[[], None] | None = None
        self._shape, self._withdraw, self._unpack = shape, withdraw, unpack

    @property
    def approved_by(self) -> list[str]:
        return approved_by(self.decision)

    def review(self, proposal: Proposal) -> Review:
        """Runs the user's validators and rule, outside the workflow."""
        try:
            if self.reviewer:
                return self.reviewer.review(proposal)
            if self._shape and proposal.result is not None:
                self._shape.unpack(Packed.of(proposal.result), from_outside=True)
        except Exception as error:
            return Review(problem=redact(str(error) if isinstance(error, InvalidValue) else repr(error)))
        return Review()

    def add_done_callback(self, callback: Any, /, *, context: Context | None = None) -> None:
        if isinstance(task := getattr(callback, "__self__", None), Task):
            self.waiters.append(task)
        super().add_done_callback(callback, context=context)

    def withdraw(self) -> None:
        """Have the journal cancel the step, if it still can."""
        if not self.withdrawn:
            self.withdrawn = True
            self._withdraw(self)

    def cancel(self, msg: Any = None) -> bool:
        self.dismiss()
        if self.done():
            return False
        self.cancel_asked = True
        self.withdraw()
        return True if self.has_effect else super().cancel(msg)

    def settle(self, settlement: Settlement) -> None:
        """Raises InvalidValue if the recorded result no longer fits the step's type."""
        if self.done():
            return
        self.decision = codec.loads(settlement.decision)
        if settlement.status == StepStatus.CANCELLED:
            super().cancel()
        elif settlement.status == StepStatus.SUCCEEDED:
            self._succeed(settlement)
        else:
            self._fail(self._refusal(settlement))

    def _fail(self, error: Exception) -> None:
        origins.blame(error, [self.key])
        self.set_exception(error)

    def _value(self, settlement: Settlement, from_outside: bool) -> Any:
        """The result. With no shape it is plain JSON, except that a signal or a child's result keeps its types."""
        if self._shape is None and not (self.kind in (Kind.RECEIVE, Kind.CHILD) and codec.types_of(settlement.result)):
            return codec.loads(settlement.result)
        return self._unpack(self.key, self._shape or ANYTHING, Packed.of(settlement.result), from_outside)

    def _succeed(self, settlement: Settlement) -> None:
        # The code never checked a value from outside, so one that does not fit is no sign of a changed type.
        from_outside = not self.works or (self.decision is not None and "resolved" in self.decision)
        try:
            self.set_result(self._value(settlement, from_outside and self.kind != Kind.CHILD))
        except InvalidValue as error:
            if not from_outside:
                raise
            if codec.loads(settlement.result) is None and self.works:  # format 1 took "it happened" with no result
                self.set_result(None)
            else:
                message = f"the value that was given does not fit its type: {error}"
                self._fail(StepFailed(self.key, "UnusableResult", message, {"happened": self.works}))

    def _refusal(self, settlement: Settlement) -> Exception:
        if settlement.status == StepStatus.EXPIRED and self.kind == Kind.RECEIVE:
            return TimeoutError(f"No signal {self.name} came in time.")
        if settlement.status == StepStatus.EXPIRED:
            return Expired(f"Nobody decided {self.key} in time.")
        if settlement.status == StepStatus.REJECTED and self.decision:
            return Rejected(self.key, self.decision["by"], self.decision.get("comment"))
        error = codec.loads(settlement.error)
        if self.kind == Kind.CHILD:
            return ChildFailed(**error["details"])
        if error["type"] == KeyConflict.__name__:
            return KeyConflict(error["message"])
        return StepFailed(self.key, error["type"], error["message"], error["details"])
