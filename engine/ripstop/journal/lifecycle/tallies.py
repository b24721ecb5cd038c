"""The approvals that a held call has so far, and the edit that they are for."""

from dataclasses import dataclass, field
from typing import Any, Self, Unpack

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import moves
from ripstop.journal.lifecycle.moves import Changes, Move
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
    edited_by: str | None = None

    @classmethod
    def of(cls, step: StepRow) -> Self:
        if step.tally is None:
            return cls(codec.loads(step.request).get("approvers", 1))
        stored = codec.loads(step.tally)
        return cls(**stored | {"edit": Packed(stored["edit"], codec.types_of(step.tally))})

    def text(self) -> str:
        return codec.with_types(codec.dumps(vars(self) | {"edit": self.edit.plain}), self.edit.types)

    @property
    def is_complete(self) -> bool:
        return self.approvers is not None and len(self.approvals) >= self.approvers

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

    def let_go(self, tx: Transaction, step: StepRow, **changes: Unpack[Changes]) -> Move:
        """The move of a call that has all its approvals."""
        last = self.approvals[-1]
        made = {"decision": "approve", "by": last["by"]} | ({"edit": self.edit.plain} if self.edit.plain else {})
        made |= {"comment": last["comment"], "at": last["at"]}
        if len(self.approvals) > 1:
            made["approvals"] = self.approvals
        changes |= Changes(decision=codec.with_types(codec.dumps(made), self.edit.types), error=None)
        # It may have been held for another reason than its rule, whose role it still takes to resolve it.
        if step.standby and (declared := codec.loads(step.standby)["role"]):
            changes["role"] = declared
        return moves.go_on(tx, step, **changes)


def revision_of(arguments: dict[str, Any]) -> str:
    """Stands for exactly these arguments, so that a decision can say which call it is about."""
    return codec.digest(codec.dumps(arguments))[:16]
