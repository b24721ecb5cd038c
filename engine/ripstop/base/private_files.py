"""Files that hold users' data. Only their owner can read them, from the moment that they are made."""

import os
import stat
from contextlib import suppress
from pathlib import Path

FILE_MODE, FOLDER_MODE = 0o600, 0o700


def make_folder(path: Path) -> None:
    """Makes the folder and its missing parents. A folder that exists is left as it is."""
    for folder in reversed([path, *path.parents]):
        if not folder.is_dir():
            folder.mkdir(FOLDER_MODE, exist_ok=True)


def opener(path: str, flags: int) -> int:
    """For `open(..., opener=)`. A file that is written over becomes private too, unless it is a pipe or a device."""
    descriptor = os.open(path, flags, FILE_MODE)
    if stat.S_ISREG(os.fstat(descriptor).st_mode) and hasattr(os, "fchmod"):
        with suppress(OSError):  # it is another user's, or its file system has no modes
            os.fchmod(descriptor, FILE_MODE)
    return descriptor


def write(path: Path, content: bytes) -> None:
    make_folder(path.parent)
    with open(path, "wb", opener=opener) as file:
        file.write(content)


def restrict(path: Path) -> None:
    """Remove from this user's file or folder the access that a usual umask gives to everybody.

    Access that looks deliberate stays. A group keeps its access if it may write, or if others cannot read. If others
    may write, nothing changes.
    """
    with suppress(OSError):  # it is gone, or on a file system that is read-only or has no modes
        found = path.stat()
        mode, is_own = stat.S_IMODE(found.st_mode), hasattr(os, "geteuid") and found.st_uid == os.geteuid()
        if is_own and mode & stat.S_IROTH and not mode & stat.S_IWOTH:
            path.chmod(mode & ~(0o007 if mode & stat.S_IWGRP else 0o077))
