"""What the journal's transactions hand back."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ripstop.kernel.records import Policy


class Hint(NamedTuple):
    """Says that a step is ready or, with no `step`, that a run has something to advance. It holds no payload."""

    run: str
    step: str | None
    kind: str  # the step's, or "workflow"
    name: str  # the step's, or the workflow's
    queue: str


class Notice(NamedTuple):
    """Says that a run has a new status. `reason` names what it waits for, such as "approval of refund"."""

    run: str
    workflow: str
    status: str
    reason: str | None = None


@dataclass(slots=True)
class News:
    """What to tell others once a transaction has committed."""

    hints: list[Hint] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Claim:
    """The right to run one attempt at a step. `attempt` is the fencing token."""

    run: str
    key: str
    name: str
    handler: str
    attempt: int
    input: str
    policy: Policy
    idempotency_key: str
    edit: str | None = None  # what the approver changed
    business_key: str | None = None
    failures: int = 0
    crashes: int = 0
    unsure: bool = False  # an earlier attempt may have had its effect, so reconcile is asked first
