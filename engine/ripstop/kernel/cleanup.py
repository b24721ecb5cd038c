"""Tells whether a workflow is inside a `finally` block, whose steps a cancellation must not stop.

Once an exception has led there, that would be easy to see. But a cancellation may also come while a `finally`
is being run in the ordinary way, and only the bytecode shows that: Python compiles such a block twice, once
under an exception handler of its own.
"""

import dis
import sys
from collections import defaultdict
from functools import lru_cache
from types import CodeType, FrameType


def in_finally(outermost: CodeType) -> bool:
    """Whether any caller, up to the frame of `outermost`, is inside a `finally` block."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not outermost:
        if frame.f_code.co_exceptiontable and frame.f_lineno in _finally_lines(frame.f_code):
            return True
        frame = frame.f_back
    return False


@lru_cache(maxsize=4096)
def _finally_lines(code: CodeType) -> frozenset[int]:
    """The lines on which a name is compiled more than once, under different handlers."""
    bytecode = dis.Bytecode(code)
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    handlers: dict[dis.Positions, set[int | None]] = defaultdict(set)
    for instruction in bytecode:
        # Names only: the exit of a `with` is compiled twice too, but names nothing.
        if (place := instruction.positions) and instruction.opname.startswith(
            ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD")
        ):
            handlers[place].add(next((e.target for e in entries if e.start <= instruction.offset < e.end), None))
    return frozenset(place.lineno for place, found in handlers.items() if len(found) > 1 and place.lineno)
