"""The frames of an exception that are worth keeping: names, lines and source, and never locals."""

import linecache
import os
import traceback
from collections.abc import Iterator
from itertools import groupby
from types import FrameType
from typing import Literal, NamedTuple

from ripstop.errors import RipstopError
from ripstop.kernel.script_lines import script_lines
from ripstop.redaction import redact
from ripstop.runtime.io_guard import is_library

Owner = Literal["user", "library", "engine"]

_ENGINE = ("ripstop.", "ripstop_workers.", "asyncio.", "concurrent.futures.", "contextlib.")
# Of a longer stack, this many of the innermost and of the outermost frames are kept.
_KEPT: dict[Owner, tuple[int, int]] = {"user": (15, 5), "library": (6, 2), "engine": (3, 0)}
_LONGEST_SOURCE = _LONGEST_NAME = 200


class Frame(NamedTuple):
    owner: Owner
    module: str
    path: str
    line: int
    function: str
    source: str = ""
    is_masked: bool = False  # its source holds a secret
    repeats: int = 0  # further calls from the same line, as in a recursion
    left_out: int = 0  # frames of this owner that are dropped just outside this one

    @property
    def place(self) -> str:
        place = f"{_short(self.path, self.module)[-_LONGEST_NAME:]}:{self.line} in {self.function[:_LONGEST_NAME]}"
        return redact(place)


def frames_of(error: BaseException, home: str) -> list[Frame]:
    """Innermost first. The package `home` is the user's own, even if it is installed among the libraries."""
    calls = [_frame(frame, line or 0, home) for frame, line in traceback.walk_tb(error.__traceback__)][::-1]
    scripted = [
        _with_source(Frame("user", "", file, line, workflow), "".join(source.split("\n")[line - 1 : line]))
        for file, line, workflow, source in script_lines(error)
    ]
    frames = [frame for frame in calls if frame.owner != "engine"] + scripted
    if not frames and not isinstance(error, RipstopError):  # nothing else says where it came from
        frames = calls
    return [
        _with_source(frame, linecache.getline(frame.path, frame.line)) if frame.module else frame
        for frame in _thinned([frame._replace(repeats=len(list(same)) - 1) for frame, same in groupby(frames)])
    ]


def _frame(frame: FrameType, line: int, home: str) -> Frame:
    module, code = str(frame.f_globals.get("__name__") or "?"), frame.f_code
    owner: Owner = "library" if is_library(frame) and module.partition(".")[0] != home else "user"
    if f"{module}.".startswith(_ENGINE):
        owner = "engine"
    return Frame(owner, module, code.co_filename, line, code.co_name)


def _with_source(frame: Frame, source: str) -> Frame:
    masked = redact(source := source.strip())
    return frame._replace(source=masked[:_LONGEST_SOURCE], is_masked=masked != source)


def _thinned(frames: list[Frame]) -> Iterator[Frame]:
    totals = {owner: sum(frame.owner == owner for frame in frames) for owner in _KEPT}
    seen = dict.fromkeys(_KEPT, 0)
    for frame in frames:
        (inner, outer), total = _KEPT[frame.owner], totals[frame.owner]
        seen[frame.owner] = number = seen[frame.owner] + 1
        if number == inner:
            yield frame._replace(left_out=max(total - inner - outer, 0))
        elif number < inner or number > total - outer:
            yield frame


def _short(path: str, module: str) -> str:
    """From the top of its package, so that it is the same on every machine. A script's is short already."""
    if not module:
        return path
    *folders, file = path.split(os.sep)
    packages = module.split(".")[: None if file == "__init__.py" else -1]
    return "/".join([*packages, file]) if packages and folders[-len(packages) :] == packages else file
