"""Estimates the memory that an execution holds, at almost no cost to a step.

Each payload that goes in is counted as if the workflow kept it. When that count has doubled, the execution's objects
are measured, and what the workflow has dropped is taken off. So measuring costs no more than a share of parsing.
"""

import gc
import sys
from logging import Logger
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

from ripstop.kernel.shapes import Shape
from ripstop.kernel.signatures import Signature
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry, Workflow

# In bytes, as tracemalloc gives them on CPython 3.11.
_EXECUTION = 10_000
_OPEN_STEP = 2_700  # its future, and a task that waits for it
_SETTLED_STEP = 100  # the counter of its name
_PER_OBJECT, _PER_LIST, _PER_ITEM = 400, 90, 90  # what parsing adds to JSON text; an object may become a model

_WORTH_MEASURING = 32 * 1024
_SHARED = (type, ModuleType, CodeType, BuiltinFunctionType, Logger, Registry, Workflow, Step, Signature, Shape)


class Footprint:
    """It counts only what came from the journal, not what a workflow makes from nothing."""

    def __init__(self) -> None:
        self.taken_in = 0  # characters of all payloads so far, which a replay would read again
        self._kept = self._measured = 0

    def add(self, text: str | None, in_parallel: bool = False) -> None:
        """Count a payload. The future of a step that ran in parallel is usually kept until the others end."""
        self._kept += _OPEN_STEP if in_parallel else _SETTLED_STEP
        if text:
            self.taken_in += len(text)
            parsed = _PER_OBJECT * text.count("{") + _PER_LIST * text.count("[") + _PER_ITEM * text.count(",")
            self._kept += text.__sizeof__() + parsed

    def is_stale(self) -> bool:
        return self._kept > 2 * self._measured + _WORTH_MEASURING

    def measure(self, execution: object) -> None:
        """This only lowers the count, since the execution may reach objects that are not its own."""
        reached = _size_of(execution, limit=_EXECUTION + self._kept)
        self._kept = self._measured = max(reached - _EXECUTION, 0)

    def size(self, open_steps: int) -> int:
        return _EXECUTION + _OPEN_STEP * open_steps + self._kept


def _size_of(root: object, limit: int) -> int:
    """The bytes of the objects that `root` reaches, but for code and definitions. It stops counting at `limit`."""
    size, seen, waiting = 0, set(), [root]
    while waiting and size < limit:
        if id(each := waiting.pop()) in seen or issubclass(kind := type(each), _SHARED):
            continue
        seen.add(id(each))
        try:
            size += sys.getsizeof(each)
        except Exception:  # a class's own __sizeof__ is the user's code
            return limit
        if type(each) is FunctionType:  # not its globals
            waiting += (each.__closure__, each.__defaults__)
        elif gc.is_tracked(each) or kind is dict or kind is tuple:
            waiting += gc.get_referents(each)
            if type(each) is dict:  # the collector skips keys that are text
                waiting += each
    return min(size, limit)
