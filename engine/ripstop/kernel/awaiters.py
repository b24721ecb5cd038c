"""Futures and tasks that record who waits for them, so that a forgotten effect can be found."""

import asyncio
from collections.abc import Generator
from contextvars import Context
from types import CellType
from typing import Any

from ripstop.kernel.asyncio_internals import drop_children


class Tracked(asyncio.Future[Any]):
    """A future that lists its `readers`, who awaited it or read it. It is `dismissed` if the workflow cancelled it."""

    readers: tuple["Tracked | Relay", ...] = ()
    dismissed = False
    _loop: Any

    @property
    def outer(self) -> asyncio.Future[Any]:
        return self

    def __await__(self) -> Generator[Any, None, Any]:
        self._add_reader()
        return super().__await__()

    def result(self) -> Any:
        self._add_reader()
        try:
            return super().result()
        except BaseException as error:
            # This frame would keep its callers' frames, and the payloads in them, as long as the error lives.
            # The error's own class may refuse an assignment, as a frozen dataclass does.
            BaseException.with_traceback(error, error.__traceback__ and error.__traceback__.tb_next)
            raise

    def exception(self) -> BaseException | None:
        self._add_reader()
        return super().exception()

    def add_done_callback(self, callback: Any, /, *, context: Context | None = None) -> None:
        """`wait`, `gather` and the like await through asyncio's own callbacks. Other callbacks do not count."""
        function = getattr(callback, "func", callback)
        if (getattr(function, "__module__", None) or "").startswith("asyncio.") and _waits(callback):
            names = function.__code__.co_freevars if hasattr(function, "__code__") else ()
            if "outer" in names:
                self.readers += (self._loop.relays.of(function.__closure__[names.index("outer")]),)
            else:
                self._add_reader()
        super().add_done_callback(callback, context=context)

    def dismiss(self) -> None:
        """Record that the workflow cancelled this. Cancellations after the workflow has ended do not count."""
        self.dismissed = self.dismissed or not self._loop.over

    def break_up_gathers(self) -> None:
        """Free the results in the gathers that wait for this. Call it only if this future will never be done."""
        for reader in self.readers:
            if isinstance(reader, Relay):
                drop_children(reader.outer)

    def _add_reader(self) -> None:
        if (task := self._loop.task) is not None and task not in self.readers[-1:]:
            self.readers += (task,)


class Relay:
    """Stands for the future of a `gather` or a `shield`, which asyncio makes only after it has added its callbacks."""

    dismissed = False

    def __init__(self, outer: CellType) -> None:
        self._outer = outer
        self.readers: tuple[Tracked, ...] = ()

    @property
    def outer(self) -> asyncio.Future[Any] | None:
        return self._outer.cell_contents  # type: ignore[no-any-return]


class Relays:
    """The relays that nobody has awaited yet. asyncio's own futures do not report an await, so they are polled."""

    def __init__(self) -> None:
        self.unread: dict[int, Relay] = {}

    def of(self, outer: CellType) -> Relay:
        return self.unread.setdefault(id(outer), Relay(outer))

    def look(self, task: Tracked) -> None:
        """After `task` has run, record it as the reader of each relay that has gained a waiter."""
        for key, relay in list(self.unread.items()):
            if (outer := relay.outer) is None or outer.done():
                del self.unread[key]
            elif (
                outer.readers if isinstance(outer, Tracked) else any(_waits(each) for each, _ in outer._callbacks or ())
            ):
                relay.readers = (task,)
                del self.unread[key]


def _waits(callback: Any) -> bool:
    """Whether a callback means an await. Those for a shield's own future and Python 3.14's call graph do not."""
    name = getattr(getattr(callback, "func", callback), "__name__", "")
    return name != "_outer_done_callback" and "awaited_by" not in name
