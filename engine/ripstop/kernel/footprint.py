"""Estimates the memory that an execution holds, at almost no cost to a step.

Each payload that goes in is counted as if the workflow kept it. When that count has doubled, the execution's objects
are measured, and what the workflow has dropped is taken off. So measuring costs no more than a share of parsing.
"""

import gc
from collections.abc import Callable
from logging import Logger
from types import (
    AsyncGeneratorType,
    BuiltinFunctionType,
    CodeType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodDescriptorType,
    ModuleType,
)

from ripstop.kernel.shapes import Shape
from ripstop.kernel.signatures import Signature
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import Registry, Workflow

# In bytes, as tracemalloc gives them on CPython 3.11.
_EXECUTION = 10_000
_OPEN_STEP = 2_700  # its future, and a task that waits for it
_SETTLED_STEP = 100  # the counter of its name
_HEADER = 16  # of an object that the garbage collector tracks
_PER_OBJECT, _PER_LIST, _PER_ITEM = 400, 90, 90  # what parsing adds to JSON text; an object may become a model

_WORTH_MEASURING = 32 * 1024
_SHARED = (type, ModuleType, CodeType, BuiltinFunctionType, Logger, Registry, Workflow, Step, Signature, Shape)
_FRAMES = (CoroutineType, AsyncGeneratorType, GeneratorType, FrameType)


class Footprint:
    """It counts only what came from the journal, not what a workflow makes from nothing."""

    def __init__(self) -> None:
        self.steps = 0  # open or settled, which a replay would ask for again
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
    """The bytes of the objects that `root` reaches, but for code, definitions and globals. It stops at `limit`."""
    size, waiting = 0, [root]
    seen: set[int] = set()
    modules: set[int] = set()
    sizers: dict[int, Callable[[object], int]] = {}  # by class
    while waiting:
        if (key := id(each := waiting.pop())) in seen or issubclass(kind := type(each), _SHARED):
            continue
        seen.add(key)
        try:
            sizer = sizers.get(key := id(kind)) or sizers.setdefault(key, _built_in_sizer(kind))
            size += sizer(each) + _HEADER * gc.is_tracked(each)
        except Exception:  # from an extension's type
            return limit
        if size >= limit:  # before a large container is listed
            return limit
        if type(each) is FunctionType:
            if id(each.__globals__) not in modules:  # a local variable may refer to one of them
                modules.add(id(each.__globals__))
                seen.update(map(id, list(each.__globals__.values())))
            waiting += (each.__closure__, each.__defaults__)
        elif issubclass(kind, _FRAMES):  # its function goes on top, so that the globals are known before the locals
            waiting += sorted(gc.get_referents(each), key=lambda referent: type(referent) is FunctionType)
        elif gc.is_tracked(each) or kind is dict or kind is tuple:
            waiting += gc.get_referents(each)
            if type(each) is dict:  # the collector skips keys that are text
                waiting += each
    return size


def _built_in_sizer(kind: type) -> Callable[[object], int]:
    """The nearest `__sizeof__` that is written in C. One in Python is the user's code, which must not run here."""
    methods = (vars(base).get("__sizeof__") for base in kind.__mro__)
    return next(method for method in methods if type(method) is MethodDescriptorType)
