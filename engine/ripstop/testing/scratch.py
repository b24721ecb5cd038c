"""A throwaway SQLite journal, on a clock that moves only when told to."""

import functools
import sqlite3
import tempfile
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import event

from ripstop.journal.db.database import Database
from ripstop.journal.db.schema import migrate


@dataclass
class Clock:
    now: float

    def __call__(self) -> float:
        return self.now


class Scratch:
    """Starts from `image`, the bytes of another journal, or else from nothing."""

    def __init__(self, clock: Clock, image: bytes = b"") -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="ripstop-")
        self._path = Path(self._folder.name, "journal.db")
        self._path.write_bytes(image)
        self.database = Database(f"sqlite:///{self._path}", clock)
        event.listen(self.database.engine, "connect", _skip_syncing)

    def image(self) -> bytes:
        self.database.engine.dispose()  # the last connection to close empties the write-ahead log
        return self._path.read_bytes()

    def close(self) -> None:
        self.database.engine.dispose()
        self._folder.cleanup()


@functools.cache
def empty_image() -> bytes:
    """The bytes of an empty journal, made once: migrating takes far longer than copying."""
    scratch = Scratch(Clock(0))
    try:
        migrate(scratch.database, upgrade=True)
        return scratch.image()
    finally:
        scratch.close()


def _skip_syncing(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA synchronous = OFF")
