"""Fits glibc's allocator to a process with many threads.

By default each thread has a cache of freed blocks, which slowly fills to about 200 KB, and free space is split among
eight arenas for each core. Under the GIL, neither saves any waiting. And once a large block has been freed, glibc
raises the size from which it maps blocks on their own, and so stops giving such blocks back to the system.
"""

import os
import platform
import sys
from pathlib import Path

_TUNABLES = "GLIBC_TUNABLES"
_GIVEN = "_RIPSTOP_GIVEN_TUNABLES"  # marks the second start


def restart_with_tuned_allocator() -> None:
    """Replace this process by the same command, with the same id: glibc reads its settings only as a program starts."""
    if (given := os.environ.pop(_GIVEN, None)) is not None:
        os.environ.pop(_TUNABLES, None)  # the programs that steps start get only the user's
        os.environ.update({_TUNABLES: given} if given else {})
    elif _is_the_command() and platform.libc_ver()[0] == "glibc":
        given = os.environ.get(_TUNABLES, "")
        ours = (
            "glibc.malloc.tcache_count=0",
            f"glibc.malloc.arena_max={os.environ.get('MALLOC_ARENA_MAX', 2)}",
            f"glibc.malloc.mmap_threshold={os.environ.get('MALLOC_MMAP_THRESHOLD_', 128 * 1024)}",
        )
        tunables = ":".join((*ours, given)).rstrip(":")  # the last wins
        environment = os.environ | {_TUNABLES: tunables, _GIVEN: given}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def _is_the_command() -> bool:
    """Whether Python was started for `ripstop` itself. A program that calls it must not run twice."""
    launch = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    options = launch[1:-1]
    return bool(launch) and Path(launch[-1]).name == "ripstop" and all(option.startswith("-") for option in options)
