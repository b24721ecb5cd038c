"""Tells whether a workflow is cleaning up, in a `finally` block or an `__aexit__`. No cancellation stops that.

Only the bytecode shows where a `finally` is. Python compiles such a block once for each way into it, and the
copy that an exception leads to is the one kind of handler that never looks at its exception.
"""

import contextlib
import dis
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

_LOOKS_AT_THE_EXCEPTION = ("CHECK_EXC_MATCH", "CHECK_EG_MATCH", "WITH_EXCEPT_START")
# This `__aexit__` only resumes a generator, whose own `finally` marks what must not be stopped.
_GENERATOR_EXIT = contextlib._AsyncGeneratorContextManager.__aexit__.__code__


def called_from_cleanup(outermost: CodeType) -> bool:
    """Whether any caller, up to the frame of `outermost`, is cleaning up."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not outermost:
        if frame.f_code is not _GENERATOR_EXIT and _cleans_up(frame):
            return True
        frame = frame.f_back
    return False


def suspended_in_cleanup(coroutine: Any) -> bool:
    """Whether a waiting coroutine, or one that it awaits, is cleaning up."""
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        if _cleans_up(frame):
            return True
        coroutine = coroutine.cr_await
    return False


def _cleans_up(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_name == "__aexit__":
        return not frame.f_globals.get("__name__", "").startswith("asyncio.")  # a TaskGroup's is its ordinary wait
    return bool(code.co_exceptiontable) and frame.f_lineno in _finally_lines(code)


@lru_cache(maxsize=4096)
def _finally_lines(code: CodeType) -> frozenset[int]:
    """The lines in `finally` blocks that call or await something."""
    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    handler = {offset: entry.target for entry in entries for offset in range(entry.start, entry.end, 2)}
    starts = {each.offset for each in instructions if each.opname == "PUSH_EXC_INFO"}

    def handlers_around(offset: int) -> Iterator[int]:
        while offset in handler:
            if offset not in starts:  # to be guarded by a handler is not to be in its body
                yield handler[offset]
            offset = handler[offset]

    # A handler's body is known by the handler that covers it in turn. A bare `except` begins by dropping its exception.
    bodies = {
        handler.get(first.offset)
        for first, second in pairwise(instructions)
        if first.opname == "PUSH_EXC_INFO" and second.opname != "POP_TOP"
    }
    bodies -= {handler.get(each.offset) for each in instructions if each.opname in _LOOKS_AT_THE_EXCEPTION}
    return frozenset(
        each.positions.lineno
        for each in instructions
        if each.opname.startswith(("CALL", "SEND")) and each.positions and each.positions.lineno
        if not bodies.isdisjoint(handlers_around(each.offset))
    )
