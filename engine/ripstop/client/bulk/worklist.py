"""The runs that matched and the targets that were counted. They are in a temporary file, so any number fits."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator

from ripstop.client.bulk.orders import Target
from ripstop.journal.reads.heads import Head

_PAGE = 500
_SCHEMA = f"""
    PRAGMA journal_mode = OFF;
    CREATE TABLE matches ({", ".join(Head._fields)}, PRIMARY KEY (id)) WITHOUT ROWID;
    CREATE INDEX oldest ON matches (created_at, id);
    CREATE TABLE targets (run, step, revision)"""


class Worklist:
    def __init__(self) -> None:
        self._file = sqlite3.connect("", check_same_thread=False)  # SQLite makes the file, and removes it
        self._file.executescript(_SCHEMA)
        weakref.finalize(self, self._file.close)

    def add_matches(self, found: Iterable[Head]) -> int:
        """Gives the number of those that are new."""
        sql = f"INSERT OR IGNORE INTO matches VALUES ({', '.join('?' for _ in Head._fields)})"
        return self._file.executemany(sql, found).rowcount

    def match(self, id: str) -> Head | None:
        row = self._file.execute("SELECT * FROM matches WHERE id = ?", [id]).fetchone()
        return Head(*row) if row else None

    def matches(self, after: Head | None) -> Iterator[Head]:
        """Oldest first, so a parent comes before its children."""
        place = (after.created_at, after.id) if after else (float("-inf"), "")
        sql = f"SELECT * FROM matches WHERE (created_at, id) > (?, ?) ORDER BY created_at, id LIMIT {_PAGE}"
        while page := [Head(*row) for row in self._file.execute(sql, place)]:
            yield from page
            place = page[-1].created_at, page[-1].id

    def add_target(self, target: Target) -> None:
        self._file.execute("INSERT INTO targets VALUES (?, ?, ?)", target)

    def targets(self, skip: int = 0) -> Iterator[Target]:
        sql = f"SELECT * FROM targets WHERE rowid > ? ORDER BY rowid LIMIT {_PAGE}"
        while page := self._file.execute(sql, [skip]).fetchall():
            yield from map(Target._make, page)
            skip += len(page)
