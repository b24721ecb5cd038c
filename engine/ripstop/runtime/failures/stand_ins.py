"""An exception to log, made from a snapshot.

A handler may print anything that it can reach from `exc_info`, and error trackers send frames' locals. So it never gets
the real exception. It gets one of the same class, or else of the same name, whose frames have only names and lines.
"""

import copy
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import FunctionType, TracebackType

from ripstop.redaction import redact
from ripstop.runtime.failures.frames import Frame
from ripstop.runtime.failures.snapshots import Snapshot


def stand_in(snapshot: Snapshot) -> BaseException:
    with suppress(Exception, SystemExit):  # copying runs the code of the exception's class
        if (error := _copy(snapshot)) is not None:
            return _completed(error, snapshot)
    kind = type(snapshot.error)
    return _completed(_namesake(str(kind.__module__), kind.__name__, kind.__qualname__)(snapshot.message), snapshot)


def _copy(snapshot: Snapshot) -> BaseException | None:
    """None if a copy would say more than the snapshot does."""
    if isinstance(snapshot.error, BaseExceptionGroup):
        return BaseExceptionGroup(snapshot.message, [stand_in(each) for each in snapshot.members])
    if (error := copy.copy(snapshot.error)) is snapshot.error or str(error) != snapshot.message:
        return None
    for name in [name for name in vars(error) if name.startswith(("__notes__", "_ripstop_"))]:
        del vars(error)[name]
    error.__cause__ = error.__context__ = None
    said = "".join([repr(error), repr(error.args), repr(vars(error)), *traceback.format_exception_only(error)])
    return error if redact(said) == said and error else None  # logging ignores an exception that is false


@lru_cache(maxsize=256)
def _namesake(module: str, name: str, qualname: str) -> type[Exception]:
    return type(name, (Exception,), {"__module__": module, "__qualname__": qualname})


def _completed(error: BaseException, snapshot: Snapshot) -> BaseException:
    error.__traceback__ = None
    for frame in snapshot.frames:
        error.__traceback__ = _entry(frame, error.__traceback__)
    for note in snapshot.notes:
        error.add_note(note)
    earlier = stand_in(snapshot.earlier) if snapshot.earlier else None
    error.__cause__, error.__context__ = (earlier if snapshot.link == "cause" else None), earlier
    error.__suppress_context__ = snapshot.link == "cause"
    return error


def _blank() -> Iterator[None]:
    yield


def _entry(frame: Frame, inner: TracebackType | None) -> TracebackType:
    """The frame of a generator that never started has no locals, and no caller through which to reach any."""
    path = f"{frame.path} (masked)" if frame.is_masked else frame.path  # a formatter reads the source by this name
    names = {"co_filename": redact(path), "co_name": frame.function, "co_qualname": frame.function}
    code = _blank.__code__.replace(co_firstlineno=max(frame.line, 1), **names)  # type: ignore[arg-type]
    return TracebackType(inner, FunctionType(code, {"__name__": frame.module})().gi_frame, -1, frame.line)
