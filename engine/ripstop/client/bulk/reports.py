"""What became of many runs, in a size that does not grow with their number."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ripstop.client.bulk.orders import Action, Finding, name_of, place_of

_MOST_REASONS, _MOST_NAMED, _LONGEST_REASON = 30, 10, 400
_OTHER = "Other reasons."


@dataclass
class Skipped:
    """The `count` that were left as they were for one reason, and the first ten of their `runs`.

    They are not `refused` if they need nothing more, as a run that is stopping already needs no cancel.
    """

    reason: str
    refused: bool
    count: int = 0
    runs: list[str] = field(default_factory=list)


@dataclass
class UnsureCall:
    run: str
    step: str


@dataclass
class BulkReport:
    """`done` and `left` count runs or, for resolve, calls. `left` are those whose turn has not come.

    `unsure` counts the retried runs with calls that go in doubt, and `unsure_calls` has the first ten of those calls.
    `unsure_steps` counts them all by name, and `unsure_in_children` those that are in a run below the retried one.
    """

    action: Action
    done: int = 0
    left: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    unsure: int = 0
    unsure_calls: list[UnsureCall] = field(default_factory=list)
    unsure_steps: dict[str, int] = field(default_factory=dict)
    unsure_in_children: int = 0

    @property
    def refused(self) -> int:
        return sum(group.count for group in self.skipped if group.refused)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def _note(self, found: Finding) -> None:
        self.left -= 1
        if found.skip:
            return note_skip(self.skipped, found)
        self.done += 1
        self.unsure += bool(found.unsure)
        for each in found.unsure:
            call, name = UnsureCall(*place_of(each, found.target.run)), name_of(each)
            self.unsure_steps[name] = self.unsure_steps.get(name, 0) + 1
            self.unsure_in_children += call.run != found.target.run
            if len(self.unsure_calls) < _MOST_NAMED:
                self.unsure_calls.append(call)


def note_skip(groups: list[Skipped], found: Finding) -> None:
    assert found.skip
    reason, refused = found.skip.reason[:_LONGEST_REASON], found.skip.refused
    if len(groups) >= _MOST_REASONS and all(each.reason != reason for each in groups):
        reason, refused = _OTHER, True
    if (group := next((each for each in groups if each.reason == reason), None)) is None:
        groups.append(group := Skipped(reason, refused))
    group.count += 1
    if len(group.runs) < _MOST_NAMED and found.target.run not in group.runs:
        group.runs.append(found.target.run)
