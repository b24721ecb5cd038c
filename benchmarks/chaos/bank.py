"""The world outside the journal: a ledger of payments, and a diary of the calls that made them."""

import json
import os
import secrets
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

Event = Literal["began", "ended", "absorbed", "found", "not_found"]


@dataclass(frozen=True)
class Ledger:
    """A folder for each payment, with a file for each time that it was paid. Making the file is the effect."""

    folder: Path

    def pay(self, payment: str, amount: int, idempotency_key: str | None = None) -> bool:
        """Without a key, every call pays. Gives False for a repeat that its key absorbed."""
        (folder := self.folder / payment).mkdir(parents=True, exist_ok=True)
        try:
            (folder / f"{amount}-{idempotency_key or secrets.token_hex(16)}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def amounts(self, payment: str) -> list[int]:
        return [int(entry.name.partition("-")[0]) for entry in (self.folder / payment).glob("*")]

    def everything(self) -> dict[str, list[int]]:
        return {folder.name: self.amounts(folder.name) for folder in self.folder.glob("*")}


class Attempt(NamedTuple):
    run: str
    step: str
    number: int
    pid: int


class Note(NamedTuple):
    at: float
    event: Event
    attempt: Attempt


class Diary:
    """Workers append to it, each note in one write. The harness follows it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._notes: list[Note] = []
        self._unfinished: set[Attempt] = set()
        self._read_to = 0
        self._lock = threading.Lock()

    def note(self, event: Event, run: str, step: str, number: int) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps([time.time(), event, run, step, number, os.getpid()]) + "\n")

    def notes(self) -> list[Note]:
        self._catch_up()
        return list(self._notes)

    def unfinished(self) -> set[Attempt]:
        """The calls that began and have not ended."""
        self._catch_up()
        return set(self._unfinished)

    def _catch_up(self) -> None:
        with self._lock, self.path.open("a+b") as file:
            file.seek(self._read_to)
            while (line := file.readline()).endswith(b"\n"):
                self._read_to += len(line)
                at, event, *attempt = json.loads(line)
                self._notes.append(note := Note(at, event, Attempt(*attempt)))
                if event == "began":
                    self._unfinished.add(note.attempt)
                elif event == "ended":
                    self._unfinished.discard(note.attempt)


def open_bank(folder: Path) -> tuple[Ledger, Diary]:
    return Ledger(folder / "ledger"), Diary(folder / "diary")
