"""Stops another thread's code, only at a point where that is safe.

An exception that lands just anywhere may come between a library's `acquire` and its `try`, and leave the lock held
for good. So the thread raises it itself, where a loop turns or a function recurs in code that its caller has chosen.
`finally` blocks and `with` exits still run, and a handler that catches it meets another at the next turn.
"""

import ctypes
import dis
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CodeType, FrameType
from typing import Any

# Gives those of a stack's frames, from the one given outwards, that may be interrupted.
SafeFrames = Callable[[FrameType | None], list[FrameType]]
_wanted: dict[int, tuple[SafeFrames, type[BaseException]]] = {}  # by thread


class Interrupter:
    """Made and ended by the thread that it interrupts. No `request` may come during or after `end`."""

    def __init__(self) -> None:
        self._thread, self._trace, self._state = threading.get_ident(), sys.gettrace(), _thread_state()

    def request(self, innermost: FrameType, safe: SafeFrames, error: type[BaseException]) -> None:
        """Repeat it until the thread has stopped, since it may be in other functions by then."""
        _wanted[self._thread] = safe, error
        _arm(self._state, safe(innermost))

    def force(self, error: type[BaseException]) -> None:
        """Raise it wherever the thread is, which is not safe."""
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), ctypes.py_object(error))

    def end(self) -> None:
        if _wanted.pop(self._thread, None):
            sys.settrace(self._trace)


def _safe_frames(frame: FrameType) -> list[FrameType]:
    wanted = _wanted.get(threading.get_ident())
    return wanted[0](frame) if wanted else []


def _at_turn(frame: FrameType) -> None:
    if frame in _safe_frames(frame):
        raise _wanted[threading.get_ident()][1]


def _at_call(frame: FrameType) -> None:
    if any(outer.f_code is frame.f_code for outer in _safe_frames(frame)[1:]):
        _at_turn(frame)


if sys.version_info >= (3, 12):
    _TOOL, _EVENTS = 4, sys.monitoring.events  # Python reserves 0, 1, 2 and 5

    def _thread_state() -> int:
        return 0

    def _arm(state: int, frames: list[FrameType]) -> None:
        with suppress(ValueError):
            sys.monitoring.use_tool_id(_TOOL, "ripstop")
        if sys.monitoring.get_tool(_TOOL) == "ripstop":
            sys.monitoring.register_callback(_TOOL, _EVENTS.JUMP, _on_jump)
            sys.monitoring.register_callback(_TOOL, _EVENTS.PY_START, _on_start)
            for frame in frames:
                sys.monitoring.set_local_events(_TOOL, frame.f_code, _EVENTS.JUMP | _EVENTS.PY_START)

    def _on_jump(code: CodeType, source: int, target: int) -> None:
        if not _wanted:
            sys.monitoring.set_local_events(_TOOL, code, 0)
        elif code.co_code[source] == dis.opmap["JUMP_BACKWARD"]:
            _at_turn(sys._getframe(1))

    def _on_start(code: CodeType, offset: int) -> None:
        if not _wanted:
            sys.monitoring.set_local_events(_TOOL, code, 0)
        _at_call(sys._getframe(1))

else:  # tracing, which only a C function can turn on for another thread
    _TURNS = {code for name, code in dis.opmap.items() if "BACKWARD" in name and "NO_INTERRUPT" not in name}
    _Tracer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    _thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
    _set_trace = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, _Tracer, ctypes.c_void_p)(
        ("_PyEval_SetTrace", ctypes.pythonapi)
    )

    def _arm(state: int, frames: list[FrameType]) -> None:
        for frame in frames:
            frame.f_trace_opcodes = True  # a loop of one instruction has no other event
        with suppress(RuntimeError):  # another thread is setting its own
            _set_trace(state, _BEGIN_TRACING, None)

    def _begin_tracing(*_: object) -> int:
        _trace(sys._getframe(1))
        return 0

    _BEGIN_TRACING = _Tracer(_begin_tracing)

    def _trace(innermost: FrameType) -> None:
        for frame in (frames := _safe_frames(innermost)):
            if not isinstance(frame.f_trace, _Lasting):
                frame.f_trace, frame.f_trace_opcodes = _Lasting(_on_event), True
        if frames or threading.get_ident() in _wanted:
            sys.settrace(_on_event)

    def _on_event(frame: FrameType, event: str, argument: Any) -> None:
        if event == "call":
            _at_call(frame)
            if frame in _safe_frames(frame):
                _trace(frame)
        elif event == "opcode" and _opcode(frame) in _TURNS:
            _at_turn(frame)

    def _opcode(frame: FrameType) -> int:
        """A long jump has a prefix, and the event comes only for that."""
        return next(each for each in frame.f_code.co_code[frame.f_lasti :: 2] if each != dis.EXTENDED_ARG)

    class _Lasting(partial[None]):
        """When a frame's trace function raises, Python turns tracing off and drops it. That turns it on again."""

        def __del__(self) -> None:
            if _wanted and sys.gettrace() is None:
                _trace(sys._getframe(1))
