"""Gives asyncio's combinators one order in every process.

`wait` and `as_completed` put what they are given in sets, and a set's order follows its members' hashes. The loop's
own futures hash by creation order, but a coroutine, a gather and a bare `asyncio.Future()` hash by address. The
loop has no say in how those are made, so two names inside `asyncio.tasks` are replaced. That holds however a workflow
imports the combinators, and changes nothing on any other loop.
"""

import asyncio
import functools
import sys
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any

from ripstop.errors import UsageError
from ripstop.kernel.asyncio_internals import GatheringFuture, running_loop
from ripstop.kernel.loop import Future, Task, WorkflowLoop
from ripstop.kernel.signals import Gather

_NUMBERED = (Future, Task, Gather)


class OrderedSet(set[Any]):
    """A set that iterates and pops in the order in which its members were made, or else first given to asyncio."""

    def __init__(self, members: Iterable[Any], loop: WorkflowLoop) -> None:
        self._loop = loop
        self._awaitables: dict[Any, int] = {}
        self._to_pop: list[Any] = []
        super().__init__()
        if isinstance(members, set | frozenset):
            self.update(members)
        else:
            for each in members:
                self.add(each)

    def add(self, member: Any, /) -> None:
        self._place(member)
        super().add(member)

    def __iter__(self) -> Iterator[Any]:
        members = list(super().__iter__())
        if sum(not isinstance(each, _NUMBERED) and each not in self._places_for(each) for each in members) > 1:
            raise UsageError(
                "A set of coroutines or of bare asyncio.Future objects has another order on every replay. "
                "Give asyncio.wait and asyncio.as_completed a list."
            )
        return iter(sorted(members, key=self._place))

    def pop(self) -> Any:
        while self:
            self._to_pop = self._to_pop or list(self)[::-1]
            if (member := self._to_pop.pop()) in self:
                self.remove(member)
                return member
        return super().pop()

    def copy(self) -> "OrderedSet":
        return OrderedSet(self, self._loop)

    __copy__ = copy

    def _place(self, member: Any) -> int:
        if isinstance(member, _NUMBERED):
            return member._number
        if member not in (places := self._places_for(member)):
            places[member] = next(self._loop.numbers)
        return places[member]

    def _places_for(self, member: Any) -> MutableMapping[Any, int]:
        """A future may come back in another set. Other awaitables are used once, and some allow no weak reference."""
        return self._loop.places if asyncio.isfuture(member) else self._awaitables


@functools.cache
def install() -> None:
    tasks: Any = asyncio.tasks
    tasks.set = _new_set
    GatheringFuture.__new__ = staticmethod(_new_gather)


def _is_ordered(loop: Any) -> bool:
    return isinstance(loop, WorkflowLoop) and loop.ordered


def _new_gather(cls: Any, *args: Any, loop: Any = None, **kwargs: Any) -> Any:
    return asyncio.Future.__new__(Gather if _is_ordered(loop) else cls)


def _new_set(members: Iterable[Any] = (), /) -> set[Any]:
    loop: Any = running_loop()
    if not _is_ordered(loop):
        return set(members)
    ordered = OrderedSet(members, loop)
    if sys._getframe(1).f_code.co_qualname in ("as_completed", "_AsCompletedIterator.__init__"):
        # It moves the futures on to a plain set, so each needs a fixed hash.
        return OrderedSet([_with_fixed_hash(each, loop) for each in ordered], loop)
    return ordered


def _with_fixed_hash(awaitable: Any, loop: WorkflowLoop) -> Any:
    if isinstance(awaitable, _NUMBERED) or not asyncio.isfuture(awaitable):
        return awaitable
    asyncio.futures._chain_future(awaitable, twin := loop.create_future())  # type: ignore[attr-defined]
    return twin
