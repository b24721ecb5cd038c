"""An exception with its causes, as masked text of bounded size. The exception is the user's, and may be anything."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from ripstop.kernel.records import Traceback
from ripstop.redaction import redact, secret_may_start
from ripstop.runtime.failures.frames import Frame, frames_of

# Gives the stored traceback of the step or child whose failure an exception passes on.
Origins = Callable[[BaseException], Traceback | None]
Link = Literal["cause", "context"]

_MOST_EXCEPTIONS = 16
_FIRST_CAUSES, _LAST_CAUSES = 4, 2  # of a longer chain
_MOST_MEMBERS = _MOST_NOTES = 5
_LONGEST_MESSAGE, _LONGEST_NOTE, _LONGEST_READ = 1000, 500, 100_000


@dataclass(slots=True)
class Snapshot:
    error: BaseException
    message: str
    notes: list[str]
    frames: list[Frame]
    origin: Traceback | None
    members: list["Snapshot"] = field(default_factory=list)  # of a group
    members_left_out: int = 0
    earlier: "Snapshot | None" = None
    link: Link = "cause"  # what `earlier` is to it
    causes_left_out: int = 0  # between it and `earlier`

    @property
    def place(self) -> str | None:
        """The user's line that failed. A step's or a member's says more than the line that waited for it."""
        own = sorted((frame for frame in self.frames if frame.owner == "user"), key=lambda frame: not frame.source)
        places = [
            self.origin and self.origin["place"],
            *(member.place for member in self.members),
            own[0].place if own else self.earlier and self.earlier.place,
        ]
        return next((place for place in places if isinstance(place, str)), None)

    @property
    def is_reported(self) -> bool:
        """Whether it only passes on failures that were logged as errors."""
        if self.members:
            return all(member.is_reported for member in self.members)
        return self.origin is not None and self.origin["reported"]


def snapshot_of(error: BaseException, home: str, origins: Origins = lambda error: None) -> Snapshot:
    return _Walk(home, origins).chain(error)


class _Walk:
    def __init__(self, home: str, origins: Origins) -> None:
        self._home, self._origins = home, origins
        self._seen: set[int] = set()
        self._room = _MOST_EXCEPTIONS

    def chain(self, error: BaseException) -> Snapshot:
        self._seen.add(id(error))
        first = last = self._one(error)
        causes, gap = self._causes(error), 0
        for n, (link, cause) in enumerate(causes):
            if self._room <= 0 or _FIRST_CAUSES <= n < len(causes) - _LAST_CAUSES:
                last.causes_left_out = gap = gap + 1
            else:
                last.link, last.earlier, gap = link, (snapshot := self._one(cause)), 0
                last = snapshot
        return first

    def _causes(self, error: BaseException) -> list[tuple[Link, BaseException]]:
        """Those that Python would print, so `from None` hides here too."""
        causes: list[tuple[Link, BaseException]] = []
        with suppress(Exception):
            while True:
                link: Link = "context" if error.__cause__ is None and not error.__suppress_context__ else "cause"
                earlier = error.__context__ if link == "context" else error.__cause__
                if not isinstance(earlier, BaseException) or id(earlier) in self._seen:
                    break
                self._seen.add(id(error := earlier))
                causes.append((link, error))
        return causes

    def _one(self, error: BaseException) -> Snapshot:
        self._room -= 1
        said = error.message if isinstance(error, BaseExceptionGroup) else error
        snapshot = Snapshot(error, _text(said, _LONGEST_MESSAGE), [], [], self._origins(error))
        with suppress(Exception):
            snapshot.frames = frames_of(error, self._home)
        with suppress(Exception):
            snapshot.notes = [_text(note, _LONGEST_NOTE) for note in vars(error).get("__notes__", ())[:_MOST_NOTES]]
        if isinstance(error, BaseExceptionGroup):
            snapshot.members = [self.chain(each) for each in error.exceptions[:_MOST_MEMBERS] if self._room > 0]
            snapshot.members_left_out = len(error.exceptions) - len(snapshot.members)
        return snapshot


def _text(value: object, longest: int) -> str:
    """It is masked before it is cut, or half of a secret would stay."""
    try:
        whole = str(value)
        text = whole[:_LONGEST_READ]
        text = redact(text if len(text) == len(whole) else text[: secret_may_start(text)])
    except (Exception, SystemExit):
        return "(its text cannot be read)"
    text = text.encode(errors="backslashreplace").decode()  # a log's stream would refuse a lone surrogate
    return text if len(text) <= longest else f"{text[:longest]}... ({len(whole):,} characters in all)"
