"""A signal is used up only once the workflow has looked at it. Until then it can go back to the head of its queue.

Looking means to await a `receive`, to read its result, or to learn that it is done, from `asyncio.wait` or a callback.
What a `gather` has collected is looked at when the gather is.
"""

import asyncio
import inspect
import sys
from collections.abc import Callable, Generator, Iterator
from contextvars import Context
from dataclasses import replace
from types import FrameType
from typing import Any

from ripstop.errors import InvalidValue
from ripstop.kernel import codec
from ripstop.kernel.asyncio_internals import GatheringFuture, drop_children
from ripstop.kernel.futures import StepFuture, Unpack
from ripstop.kernel.loop import WorkflowLoop
from ripstop.kernel.records import Command, Declined, Settlement
from ripstop.kernel.shapes import Shape
from ripstop.redaction import redact

_LONGEST_PROBLEM = 1000


class _Carrier(asyncio.Future[Any]):
    """A future whose result may hold signals that the workflow has not looked at."""

    carried: tuple["Receive", ...] = ()
    gathers: tuple["Gather", ...] = ()  # those that it was given to
    _watched = False  # the workflow added its own callback, which learns that it is done

    def __await__(self) -> Generator[Any, None, Any]:
        value = yield from super().__await__()
        self._read()
        return value

    def add_done_callback(self, callback: Any, /, *, context: Context | None = None) -> None:
        self._watched = self._watched or not _is_asyncios(callback)
        if self._watched and self.carried and not self.cancelled():
            self._read()
        super().add_done_callback(callback, context=context)

    def set_result(self, result: Any, /) -> None:
        if self._watched:
            self._read()
        super().set_result(result)

    def result(self) -> Any:
        if self.carried and not _only_passes_on(sys._getframe(1)):
            self._read()
        return super().result()

    def exception(self) -> BaseException | None:
        if self.carried and _tells_the_workflow(sys._getframe(1)):
            self._read()
        return super().exception()

    def done(self) -> bool:
        if self.carried and not self.cancelled() and _tells_the_workflow(sys._getframe(1)):
            self._read()
        return super().done()

    def cancelled(self) -> bool:
        return super().cancelled() or any(each.went_back for each in self.carried)

    def is_collected(self) -> bool:
        """Whether a gather may yet hand its result to the workflow."""
        return any(not each.given_up and (not each.gathers or each.is_collected()) for each in self.gathers)

    def _read(self) -> None:
        if self.cancelled():
            raise asyncio.CancelledError
        for each in self.carried:
            each.use_up()
        self.carried = ()


class Receive(_Carrier, StepFuture):
    """The future of `ctx.receive`. After a signal that does not fit, it waits on in a new step."""

    def __init__(
        self,
        loop: WorkflowLoop,
        command: Command,
        shape: Shape | None,
        withdraw: Callable[[StepFuture], None],
        unpack: Unpack,
        signals: "Signals",
    ) -> None:
        super().__init__(loop, command, shape, withdraw, unpack)
        self._first, self._signals = command, signals
        self._renewals = 0
        self.has_effect = self.went_back = False
        self._signal: Any = None

    @property
    def wants(self) -> str | None:
        """The schema that a sender's value must fit. None if any value will do, or if only the code can tell."""
        try:
            schema = self._shape.schema(for_person=True) if self._shape else None
            return codec.dumps({"schema": schema}) if schema else None
        except Exception:  # a type's own schema is the user's code
            return None

    @property
    def next_key(self) -> str:
        return f"{self._first.key}/{self.name}#{self._renewals + 1}"

    def renew(self, cause: int) -> Command:
        self.key = self.next_key
        self._renewals += 1
        return replace(self._first, key=self.key, cause=cause, renews=self._first.key)

    def add_done_callback(self, callback: Any, /, *, context: Context | None = None) -> None:
        self._signals.stranded.pop(self, None)
        super().add_done_callback(callback, context=context)

    def cancel(self, msg: Any = None) -> bool:
        """Cancelling has the same effect whether the signal has not come, is on its way, or is here unread."""
        if self.done() and (self not in self._signals.unread or self.is_collected()):
            return False
        self.give_back()
        super().cancel(msg)
        return True

    def load(self, settlement: Settlement) -> str | None:
        """Read the signal that it took. Returns what is wrong with it, if it does not fit."""
        try:
            self._signal = self._value(settlement, from_outside=True)
        except Exception as error:  # validators are the user's code
            problem = str(error) if isinstance(error, InvalidValue) else f"{type(error).__name__}: {error}"
            return redact(problem)[:_LONGEST_PROBLEM]
        return None

    def _succeed(self, settlement: Settlement) -> None:
        self.carried = (self,)
        self._signals.unread[self] = None
        self.set_result(self._signal)

    def use_up(self) -> None:
        self.carried = ()
        self._signals.forget(self)

    def give_back(self) -> None:
        self.went_back = True
        self._signals.forget(self)
        self._signals.decline(self.key)


class Gather(_Carrier, GatheringFuture):  # type: ignore[misc]
    """The future of `asyncio.gather`. It is hashed by creation order, like the loop's own futures."""

    def __init__(self, children: list[asyncio.Future[Any]], *, loop: WorkflowLoop) -> None:
        self._number = next(loop.numbers)
        GatheringFuture.__init__(self, children, loop=loop)
        self.given_up = False  # it was cancelled or has failed, so nobody gets its children's results from it
        self._carriers = [each for each in children if isinstance(each, _Carrier)]
        for each in self._carriers:
            each.gathers += (self,)

    def __hash__(self) -> int:
        return self._number

    def set_result(self, result: Any, /) -> None:
        self.carried = tuple(each for child in self._carriers if not child.cancelled() for each in child.carried)
        drop_children(self)
        super().set_result(result)

    def set_exception(self, exception: Any, /) -> None:
        self.given_up = True
        drop_children(self)
        for each in self._receives():
            each._signals.strand(each)
        super().set_exception(exception)

    def cancel(self, msg: Any = None) -> bool:
        if not self.done():
            self.given_up = True
            self.given_up = bool(super().cancel(msg))
            return self.given_up
        if self.cancelled() or self.is_collected() or not any(each.carried for each in self.carried):
            return False
        self.given_up = True
        return any([each.cancel(msg) for each in self._carriers])  # noqa: C419 (all of them)

    def _receives(self) -> Iterator[Receive]:
        for each in self._carriers:
            if isinstance(each, Gather):
                yield from each._receives()
            elif isinstance(each, Receive):
                yield each


class Signals:
    """The signals that one execution has received and not yet used."""

    def __init__(self, decline: Callable[[str], None]) -> None:
        self.decline = decline
        self.unread: dict[Receive, None] = {}
        self.stranded: dict[Receive, None] = {}  # in a gather that failed, which cancels nothing
        self.asked_for: set[str] = set()  # the names of the receives that are new since `reclaim`

    def strand(self, receive: Receive) -> None:
        if (not receive.done() or receive in self.unread) and not (receive.waiters or receive.is_collected()):
            self.stranded[receive] = None

    def forget(self, receive: Receive) -> None:
        self.unread.pop(receive, None)
        self.stranded.pop(receive, None)

    def reclaim(self) -> bool:
        """Cancel the stranded receives that newer ones have replaced, as in a retry. Returns whether there were any."""
        replaced = [each for each in self.stranded if each.name in self.asked_for] if self.asked_for else []
        self.asked_for.clear()
        for each in replaced:
            del self.stranded[each]
            each.cancel()
        return bool(replaced)

    def left_over(self) -> list[Declined]:
        return [Declined(each.key) for each in self.unread]


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_asyncios(callback: Any) -> bool:
    module = getattr(getattr(callback, "func", callback), "__module__", None) or ""
    return module.startswith("asyncio.") or isinstance(getattr(callback, "__self__", None), asyncio.Task)


def _only_passes_on(reader: FrameType) -> bool:
    """Whether the reader only forwards the result: a gather, or the loop waking a task that may yet be cancelled."""
    return _module(reader).startswith("asyncio.") and reader.f_code.co_name in ("_done_callback", "_run")


def _tells_the_workflow(asker: FrameType) -> bool:
    """Whether the workflow learns the answer. Within asyncio, only coroutines such as `wait` pass it on."""
    if _module(asker).startswith("asyncio."):
        return bool(asker.f_code.co_flags & inspect.CO_COROUTINE)
    return not _module(asker).startswith("ripstop.kernel.")
