"""Refuses the I/O of workflow code before it happens, since every replay would do it again.

It is a guard against mistakes, and no sandbox. Python announces most I/O to an audit hook. The few calls that
it does not announce are wrapped.
"""

import functools
import gc
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any
from urllib.parse import parse_qs

from ripstop.kernel import unstarted
from ripstop.kernel.asyncio_internals import running_loop
from ripstop.kernel.loop import WorkflowLoop

# Every event of these modules is refused, unless it is known to be harmless.
_WATCHED = frozenset(
    """open os shutil tempfile fcntl sqlite3 socket http urllib smtplib imaplib poplib ftplib nntplib telnetlib
    subprocess _posixsubprocess pty webbrowser _thread""".split()  # noqa: SIM905
)
# The events of other modules join these as they are seen.
_harmless = set(
    """os.listdir os.scandir os.walk os.fwalk os.getxattr os.listxattr os.listdrives os.listmounts os.listvolumes
    os.chdir os.putenv os.unsetenv os.add_dll_directory socket.gethostname socket.getservbyname socket.getservbyport
    sqlite3.connect/handle sqlite3.enable_load_extension sqlite3.load_extension""".split()  # noqa: SIM905
)
# By module, the methods that reach the outside with no event: most use a connection or a thread that is already there.
_unannounced = {
    "threading": {"Thread.start": "start a thread"},
    "concurrent.futures._base": {"Future.__init__": "hand work to a thread or a process"},
    "multiprocessing.process": {"BaseProcess.start": "start a process"},
    "multiprocessing.pool": {"Pool._check_running": "hand work to a thread or a process"},
    "socket": dict.fromkeys(["socket.send", "socket.sendall", "socket.sendfile"], "send on a socket"),
    "ssl": dict.fromkeys(["SSLSocket.send", "SSLSocket.write"], "send on a socket"),
    "sqlalchemy.pool.base": {"Pool.connect": "use a database"},
    "psycopg.connection": dict.fromkeys(["Connection._get_connection_params", "Connection.wait"], "use a database"),
}
# Whatever these do on behalf of a workflow is allowed: imports, logs and traces.
_EXEMPT = ("importlib._bootstrap", "logging.", "loguru._handler.", "opentelemetry.sdk.")
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_NOT_FILES = (1, 2, os.devnull, "/dev/stdout", "/dev/stderr")
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_ENTRIES = (WorkflowLoop.drain.__code__, WorkflowLoop.close.__code__)
_installing = threading.Lock()


def install() -> None:
    """Call it before each execution, since a client library may have been imported since the last."""
    with _installing:
        _add_hooks()
        for name in list(_unannounced):
            if (module := sys.modules.get(name)) and not getattr(module.__spec__, "_initializing", False):
                for path, deed in _unannounced.pop(name).items():
                    owner, method = path.split(".")
                    with suppress(AttributeError):  # another release of the library
                        _wrap(getattr(module, owner), method, deed)


@functools.cache
def _add_hooks() -> None:
    gc.callbacks.append(_note_collection)
    sys.addaudithook(_audit)
    unstarted.watch()


def _wrap(owner: type, name: str, deed: str) -> None:
    is_of_class = isinstance(vars(owner).get(name), classmethod)
    method: Callable[..., Any] = vars(owner)[name].__func__ if is_of_class else getattr(owner, name)

    @functools.wraps(method)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if type(loop := running_loop()) is WorkflowLoop:
            _refuse(loop, deed)
        return method(*args, **kwargs)

    setattr(owner, name, classmethod(guarded) if is_of_class else guarded)


def _note_collection(phase: str, _: Any) -> None:
    """The garbage collector runs the finalizers of anybody's objects, in whichever thread wakes it."""
    if type(loop := running_loop()) is WorkflowLoop:
        loop.collecting = phase == "start"


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _harmless:  # the whole process pays for this line
        return
    if event.partition(".")[0] not in _WATCHED:
        _harmless.add(event)
    elif type(loop := running_loop()) is WorkflowLoop and (deed := _deed(event, arguments)):
        _refuse(loop, deed)


def _deed(event: str, arguments: tuple[Any, ...]) -> str | None:
    """What an event would do, or None if it only reads. Command lines, URLs and data may hold secrets."""
    match event, arguments:
        case "open", (path, mode, flags):
            writes = flags & _WRITES or not set(mode or "").isdisjoint("wax+")
            return f"open {_name(path)!r:.200} for writing" if writes and _name(path) not in _NOT_FILES else None
        case "sqlite3.connect", (path,):
            return None if _leaves_no_trace(str(_name(path))) else f"open the database {_name(path)!r:.200} for writing"
        case "socket.getaddrinfo" | "socket.gethostbyname" | "socket.gethostbyaddr", (host, *_):
            return f"reach the host {host!r:.200}"
        case "socket.__new__", _:
            return "open a socket"
        case "subprocess.Popen" | "os.system" | "os.fork" | "os.forkpty" | "os.exec" | "os.spawn" | "os.posix_spawn", _:
            return f"start a process with {event}"
    return f"call {event}"


def _name(path: Any) -> Any:
    return os.fsdecode(path) if isinstance(path, bytes | os.PathLike) else path


def _leaves_no_trace(database: str) -> bool:
    path, _, query = database.partition("?")
    if path.startswith("file:") and parse_qs(query).get("mode") in (["ro"], ["memory"]):
        return True
    return path in ("", ":memory:", "file::memory:")


def _refuse(loop: WorkflowLoop, deed: str) -> None:
    if loop.collecting:
        return
    place = call = ""
    for frame in _workflow_frames():
        module, file = f"{frame.f_globals.get('__name__')}.", frame.f_code.co_filename
        if module.startswith(_EXEMPT):
            return
        if place or module.startswith("ripstop."):
            continue
        if is_library(frame):
            call = f", in {module}{frame.f_code.co_qualname}"  # the user's line may not look like I/O at all
        else:
            place = f" ({os.path.basename(file)}, line {frame.f_lineno}{call})"
    loop.refuse(f"{deed}{place}")


def is_library(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith(("<frozen ", *_LIBRARIES)) or f"{os.sep}site-packages{os.sep}" in file


def _workflow_frames() -> Iterator[FrameType]:
    """Innermost first. What called the loop does not count: a module may run a workflow while it is imported."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code not in _ENTRIES:
        yield frame
        frame = frame.f_back
