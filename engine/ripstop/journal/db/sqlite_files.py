"""Keeps a SQLite journal's files to their owner. SQLite gives its `-wal` and `-shm` files the journal's own mode."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from ripstop.base import default_journal, private_files

# Closing any descriptor of a file drops this process's locks on it, so no thread may connect while it is being made.
_creating = threading.Lock()


def prepare(path: Path) -> None:
    """Call it before each connection. SQLite would make the file readable by everybody."""
    is_default = default_journal.is_default(f"sqlite:///{path}")
    (default_journal.make_folder if is_default else private_files.make_folder)(path.parent)
    real = Path(os.path.realpath(path))
    with _creating, suppress(FileExistsError):
        os.close(os.open(real, os.O_WRONLY | os.O_CREAT | os.O_EXCL, private_files.FILE_MODE))
    if not real.is_file():  # SQLite says what is wrong with it
        return
    for suffix in ("", "-wal", "-shm"):
        private_files.restrict(Path(f"{real}{suffix}"))
    if is_default and not real.stat().st_mode & 0o077:  # whoever shares the journal needs its folder too
        private_files.restrict(path.parent)


def _reset_lock() -> None:
    global _creating
    _creating = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_lock)
