"""A place in a run's events."""

import base64
import json
import zlib
from dataclasses import dataclass, field
from typing import Self

from ripstop.errors import InvalidValue

_LONGEST = 4 * 1024 * 1024  # unpacked; above that of a run with every step open


@dataclass
class Cursor:
    """Which events the reader has had. Steps are known by position, and are forgotten once they have settled."""

    run: str
    status: str | None = None
    position: int = 0
    seq: int = 0
    entry: int = 0
    signal: int = 0
    started: dict[int, int] = field(default_factory=dict)  # each step's last attempt
    unasked: set[int] = field(default_factory=set)  # the steps that may yet ask for approval

    def dump(self) -> str:
        """Text that is safe in a URL, a header and a command."""
        counts = [self.position, self.seq, self.entry, self.signal]
        plain = [_mark(self.run), self.status, counts, list(self.started.items()), sorted(self.unasked)]
        packed = zlib.compress(json.dumps(plain, separators=(",", ":")).encode())
        return base64.urlsafe_b64encode(packed).decode().rstrip("=")

    @classmethod
    def load(cls, run: str, text: str | None) -> Self:
        if text is None:
            return cls(run)
        try:
            packed = base64.urlsafe_b64decode(str(text).strip() + "==")
            mark, status, counts, started, unasked = json.loads(zlib.decompressobj().decompress(packed, _LONGEST))
            position, seq, entry, signal = map(_count, counts)
            attempts = {_count(step): _count(attempt) for step, attempt in started}
            cursor = cls(run, str(status), position, seq, entry, signal, attempts, set(map(_count, unasked)))
        except (ValueError, TypeError, RecursionError, zlib.error):
            raise InvalidValue(f"{text!r:.80} is not a cursor. Give the `cursor` of an event, whole.") from None
        if mark != _mark(run):
            raise InvalidValue(f"That cursor is from another run's events, not those of {run}.")
        return cursor


def _mark(run: str) -> int:
    return zlib.crc32(run.encode())


def _count(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 2**63:
        raise ValueError(value)
    return value
