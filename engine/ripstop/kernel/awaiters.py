"""Lets a workflow's futures and tasks note who waits for them."""

import asyncio
from collections.abc import Generator
from contextvars import Context
from types import CellType
from typing import Any


class Heeded(asyncio.Future[Any]):
    """`readers` have awaited it or read its outcome. It is `dismissed` if the workflow cancelled it."""

    readers: tuple["Heeded | Relay", ...] = ()
    dismissed = False
    _loop: Any

    @property
    def outer(self) -> asyncio.Future[Any]:
        return self

    def __await__(self) -> Generator[Any, None, Any]:
        self._heed()
        return super().__await__()

    def result(self) -> Any:
        self._heed()
        return super().result()

    def exception(self) -> BaseException | None:
        self._heed()
        return super().exception()

    def add_done_callback(self, callback: Any, /, *, context: Context | None = None) -> None:
        """asyncio's own callbacks are how `wait`, `gather` and their kin await. Anybody else's is no await."""
        function = getattr(callback, "func", callback)
        if (getattr(function, "__module__", None) or "").startswith("asyncio.") and _waits(callback):
            names = function.__code__.co_freevars if hasattr(function, "__code__") else ()
            if "outer" in names:
                self.readers += (self._loop.relays.of(function.__closure__[names.index("outer")]),)
            else:
                self._heed()
        super().add_done_callback(callback, context=context)

    def dismiss(self) -> None:
        """What is cancelled once the workflow is over was not cancelled by the workflow."""
        self.dismissed = self.dismissed or not self._loop.over

    def _heed(self) -> None:
        if (task := self._loop.task) is not None and task not in self.readers[-1:]:
            self.readers += (task,)


class Relay:
    """Stands for the future of a `gather` or a `shield`, which asyncio makes only after it has added its callbacks."""

    dismissed = False

    def __init__(self, outer: CellType) -> None:
        self._outer = outer
        self.readers: tuple[Heeded, ...] = ()

    @property
    def outer(self) -> asyncio.Future[Any] | None:
        return self._outer.cell_contents  # type: ignore[no-any-return]


class Relays:
    """Those that nobody has awaited yet. asyncio's own futures cannot say when somebody does, so they are watched."""

    def __init__(self) -> None:
        self.unread: dict[int, Relay] = {}

    def of(self, outer: CellType) -> Relay:
        return self.unread.setdefault(id(outer), Relay(outer))

    def look(self, task: Heeded) -> None:
        """Call it when `task` has run."""
        for key, relay in list(self.unread.items()):
            if (outer := relay.outer) is None or outer.done():
                del self.unread[key]
            elif (
                outer.readers if isinstance(outer, Heeded) else any(_waits(each) for each, _ in outer._callbacks or ())
            ):
                relay.readers = (task,)
                del self.unread[key]


def _waits(callback: Any) -> bool:
    """Not so the callbacks with which a shield follows its own future, and Python 3.14 keeps its call graph."""
    name = getattr(getattr(callback, "func", callback), "__name__", "")
    return name != "_outer_done_callback" and "awaited_by" not in name
