"""The first process in a sandbox: it brings the files in, runs the code within its limits, and packs the files.

It runs on the chosen interpreter, so it imports nothing of ripstop's. The host does not trust what it writes.
"""

import ctypes
import glob
import json
import os
import resource
import signal
import subprocess
import sys
import tarfile
import time
from contextlib import suppress
from typing import Any

_LOOK_EVERY = 0.05
_PR_SET_DUMPABLE = 4
_HEADERS = 8192  # the most that a file adds to an archive


def main(limits: Any) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0)  # so that the code cannot trace this process
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a first process gets only the signals that it handles
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_NPROC, limits["processes"] + 1)
    _limit(resource.RLIMIT_FSIZE, limits["disk"] + (limits["files"] + 3) * _HEADERS)
    with tarfile.open("/sandbox/before.tar") as before:
        before.extraction_filter = lambda member, path: member  # the host made it
        before.extractall()
    exit_code = _run(limits)
    _pack(limits["files"])
    return exit_code


def _limit(which: int, most: int) -> None:
    hard = resource.getrlimit(which)[1]
    most = most if hard == resource.RLIM_INFINITY else min(most, hard)
    resource.setrlimit(which, (most, most))


def _run(limits: Any) -> int:
    def prepare() -> None:
        _limit(resource.RLIMIT_AS, limits["memory"])

    code = subprocess.Popen([sys.executable, "/sandbox/main.py"], preexec_fn=prepare, start_new_session=True)
    deadline, excess = time.monotonic() + limits["seconds"], None
    while excess is None and code.returncode is None:
        try:
            code.wait(_LOOK_EVERY)
        except subprocess.TimeoutExpired:
            if time.monotonic() > deadline:
                excess = f"it ran for more than {limits['seconds']:g} seconds"
            elif _memory_in_use() > limits["memory"]:
                excess = f"its processes used more than {limits['memory']:,} bytes of memory"
    with suppress(ProcessLookupError):
        os.killpg(code.pid, signal.SIGKILL)  # any others end with this process
    status = code.wait()
    if excess:
        print(f"\nStopped: {excess}.", file=sys.stderr)
    return status if status >= 0 else 128 - status


def _memory_in_use() -> int:
    pages = 0
    for path in glob.glob("/proc/[0-9]*/statm"):
        with suppress(OSError, IndexError), open(path) as figures:
            pages += int(figures.read().split()[1])
    return pages * resource.getpagesize()


def _pack(most: int) -> None:
    """The folder itself comes last, as the sign that nothing is missing."""
    with tarfile.open("/sandbox/after.tar", "w") as after:
        for count, path in enumerate(_files()):
            if count > most:
                return
            try:
                after.inodes.clear()  # type: ignore[attr-defined]  # so that a hard link is packed as a file
                after.add(path, recursive=False)
            except OSError as error:
                print(f"\n{path} could not be saved: {error.strerror}.", file=sys.stderr)
                os._exit(1)  # closing the archive would fail too
        after.add(".", recursive=False)


def _files() -> Any:
    for folder, folders, files in os.walk("."):
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        yield from (os.path.join(folder, name) for name in sorted(files + links))


if __name__ == "__main__":
    sys.exit(main(json.loads(sys.argv[1])))
