"""The approvals that a held call has so far, and the edit that they are for."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.decisions import same_person
from ripstop.kernel.shapes import Packed
from ripstop.kernel.signatures import joined, members_of


@dataclass
class Tally:
    """`approvers` is how many are needed, or None until the rule has said. Each approval has the edit that it sent."""

    approvers: int | None
    approvals: list[dict[str, Any]] = field(default_factory=list)
    edit: Packed = field(default_factory=lambda: Packed({}, None))
    typed: dict[str, Any] = field(default_factory=dict)  # the edit before a review completed it
    edited_by: str | None = None
    is_reviewed: bool = True
    undo: list[str] = field(default_factory=list)  # how it stood before each edit that has yet to pass a review

    @classmethod
    def of(cls, step: StepRow) -> Self:
        if step.tally is None:
            return cls(codec.loads(step.request).get("approvers", 1))
        return cls._read(step.tally)

    @classmethod
    def _read(cls, text: str) -> Self:
        stored = codec.loads(text)
        return cls(**stored | {"edit": Packed(stored["edit"], codec.types_of(text))})

    def text(self) -> str:
        return codec.dumps_typed(vars(self) | {"edit": self.edit.plain}, self.edit.types)

    @property
    def lacks_approvers(self) -> bool:
        return self.approvers is not None and len(self.approvals) < self.approvers

    @property
    def is_complete(self) -> bool:
        return self.is_reviewed and self.approvers is not None and not self.lacks_approvers

    @property
    def names(self) -> list[str]:
        return [each["by"] for each in self.approvals]

    def approval_of(self, person: str) -> dict[str, Any] | None:
        return next((each for each in self.approvals if same_person(each["by"], person)), None)

    def arguments(self, step: StepRow) -> dict[str, Any]:
        """The call as it stands."""
        return dict(codec.loads(step.input) | self.edit.plain)

    def add_edit(self, edit: Packed) -> None:
        self.edit = joined(members_of(self.edit) | members_of(edit))
        self.typed = self.typed | edit.plain

    def void(self) -> None:
        """An edit is about to change the call."""
        self.approvals = []
        self.undo.append(replace(self, undo=[]).text())

    def complete(self, whole: Packed) -> list[str]:
        """Take the edit as the step will get it. Gives those who had approved another's part of it as it was typed."""
        changed = {
            name for name, now in whole.plain.items() if codec.digest(now) != codec.digest(self.edit.plain[name])
        }
        self.edit, before = whole if changed else self.edit, self.names
        self.approvals = [each for each in self.approvals if changed <= each.get("edit", {}).keys()]
        return [name for name in before if name not in self.names]

    def without_last_edit(self) -> Self | None:
        """Approvals that it voided stay void."""
        return replace(self._read(self.undo[-1]), undo=self.undo[:-1]) if self.undo else None


def revision_of(arguments: dict[str, Any]) -> str:
    """Stands for exactly these arguments, so that a decision can say which call it is about."""
    return codec.digest(arguments)[:16]
