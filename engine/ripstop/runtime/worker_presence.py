"""Tells whether the code that is running may be working for a step.

A step can hand work to any thread or child process, through any pool or queue, and nothing says that it did. So
while a process has a worker, only the threads that are known to be the program's own are beyond doubt.
"""

import hashlib
import multiprocessing
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_INHERITED = "_RIPSTOP_WORKER_PID"


class _Presence:
    """The workers of this process."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # the garbage collector may end a worker at any point
        self.starters: dict[object, threading.Thread] = {}  # by worker
        self.left_behind: weakref.WeakSet[threading.Thread] = weakref.WeakSet()  # a step may have started them
        self.is_child = _INHERITED in os.environ
        self._flag: Path | None = None

    def add(self, handle: object) -> None:
        with self.lock:
            self.starters[handle] = threading.current_thread()
            os.environ.setdefault(_INHERITED, str(os.getpid()))
            # Children that already exist will not inherit the variable, so they get a flag file.
            if multiprocessing.active_children() or "multiprocessing.forkserver" in sys.modules:
                with suppress(OSError):
                    self._flag = _flag_of(os.getpid())
                    self._flag.touch()

    def remove(self, handle: object, older: weakref.WeakSet[threading.Thread]) -> None:
        if self is not _presence:  # a forked child has a copy of its parent's workers
            return
        with self.lock:
            self.left_behind.update(each for each in threading.enumerate() if each not in older)
            del self.starters[handle]
            if self.starters:
                return
            if not self.is_child:
                os.environ.pop(_INHERITED, None)
            if self._flag:
                with suppress(OSError):
                    self._flag.unlink()


def begin(worker: object) -> Callable[[], object]:
    """Record that this process runs steps, until the returned function is called or `worker` is dropped."""
    _presence.add(handle := object())
    return weakref.finalize(worker, _presence.remove, handle, weakref.WeakSet(threading.enumerate()))


def suspicion() -> str | None:
    """Where this code runs, if a step may have handed it work."""
    if _presence.is_child or _parent_has_worker():
        return "a child of a process that runs steps, perhaps for a step"
    thread = threading.current_thread()
    with _presence.lock:
        starters, left_behind = list(_presence.starters.values()), thread in _presence.left_behind
    if (starters or left_behind) and thread is not threading.main_thread() and thread not in starters:
        return f"the thread {thread.name} of a process that runs steps, perhaps for a step"
    return None


def _parent_has_worker() -> bool:
    if (parent := multiprocessing.parent_process()) is None:
        return False
    try:
        return _flag_of(parent.pid).exists()
    except OSError:  # the parent could not have written its flag either
        return True


def _flag_of(pid: int | None) -> Path:
    """The flag file. Only a process and its children share an authkey, so one left by a crash misleads nobody."""
    family = hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:16]
    return Path(tempfile.gettempdir(), f"ripstop-worker-{family}-{pid}")


def _start_afresh() -> None:
    global _presence
    _presence = _Presence()


_presence = _Presence()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
