"""A snapshot as the text that is stored: the innermost call first, and the user's frames before the libraries'."""

from collections.abc import Iterable, Iterator

from ripstop.runtime.failures.frames import Frame
from ripstop.runtime.failures.snapshots import Snapshot

_LONGEST = 20_000
_LINKS = {"cause": "Caused by ", "context": "Raised while handling "}
_HEADINGS = {"library": "In libraries:", "engine": "In ripstop:"}


def text_of(snapshot: Snapshot) -> str:
    text = "\n".join(_chain(snapshot, ""))
    return text if len(text) <= _LONGEST else text[:_LONGEST].rpartition("\n")[0] + "\n... the rest is left out"


def _chain(snapshot: Snapshot, lead: str) -> Iterator[str]:
    if snapshot.origin:
        yield from f"{lead}{snapshot.origin['text']}\n".split("\n")
        lead = "Passed on as "
    name = f"{type(snapshot.error).__name__:.200}"
    yield from _said(f"{lead}{name}: " if snapshot.message else lead + name, snapshot.message)
    for note in snapshot.notes:
        yield from _indented(_said("Note: ", note))
    yield from _indented(_frames(snapshot.frames))
    for n, member in enumerate(snapshot.members, 1):
        yield from _indented(["", *_chain(member, f"Error {n} of the group: ")])
    if snapshot.members_left_out:
        yield f"  ... {snapshot.members_left_out:,} more in the group"
    if snapshot.causes_left_out:
        yield from ("", f"... {snapshot.causes_left_out:,} more in the chain of causes")
    if snapshot.earlier:
        yield from ("", *_chain(snapshot.earlier, _LINKS[snapshot.link]))


def _said(lead: str, text: str) -> list[str]:
    """Later lines are behind a bar, so that a message cannot pass for a frame."""
    first, *rest = text.splitlines() or [""]
    return [lead + first, *(f"  | {line}" for line in rest)]


def _frames(frames: list[Frame]) -> Iterator[str]:
    yield from _calls(frame for frame in frames if frame.owner == "user")
    for owner, heading in _HEADINGS.items():
        if theirs := [frame for frame in frames if frame.owner == owner]:
            yield from (heading, *_indented(_calls(theirs)))


def _calls(frames: Iterable[Frame]) -> Iterator[str]:
    for frame in frames:
        yield frame.place + (f" ({frame.repeats + 1:,} times)" if frame.repeats else "")
        if frame.source:
            yield f"  {frame.source}"
        if frame.left_out:
            yield f"... {frame.left_out:,} more"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (line and f"  {line}" for line in lines)
