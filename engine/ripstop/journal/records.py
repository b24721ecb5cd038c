"""What the journal's transactions hand back. Those that every step makes are not frozen, which would be slow."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ripstop.journal.tables import StepRow
from ripstop.kernel.records import Policy, Settlement
from ripstop.kernel.states import RunStatus

_TIME_TO_RECONCILE = 60.0  # seconds, at least
# The reasons of bulletins that name no step.
WAITS_FOR_CODE, WAITS_FOR_SEAT = "code that can take it further", "a seat under its concurrency limit"


class Hint(NamedTuple):
    """Says that a step is ready or, with no `step`, that a run has something to advance. It holds no payload."""

    run: str
    step: str | None
    kind: str  # the step's, or "workflow"
    name: str  # the step's, or the workflow's
    queue: str
    handler: str | None = None  # the code that the step needs
    suspect: bool = False  # it was running in two crashes, and may be what caused them
    workflow: str | None = None  # the workflow that the step's worker must have
    inquiry: bool = False  # it is the step's reconcile function that is due
    limited: bool = False  # the step has a rate limit, so its claim takes a turn
    review: bool = False  # the run is to be replayed even if nothing is due, to see whether this code matches it


class Bulletin(NamedTuple):
    """Says that a run has a new status. `reason` names what it waits for, such as "approval of refund"."""

    run: str
    workflow: str
    status: str
    reason: str | None = None


@dataclass(slots=True)
class News:
    """What to tell others once a transaction has committed."""

    hints: list[Hint] = field(default_factory=list)
    bulletins: list[Bulletin] = field(default_factory=list)


class Inquiry(NamedTuple):
    """One call of a step's reconcile function."""

    number: int
    began_at: float  # by the database's clock


@dataclass(slots=True)
class Claim:
    """The right to run one attempt at a step, or one `inquiry` about it. The step's `attempt` is the fencing token."""

    step: StepRow  # as it was claimed
    policy: Policy
    restored: bool = False  # the journal may have lost the record of a call
    inquiry: Inquiry | None = None

    @property
    def timeout(self) -> float | None:
        return max(self.policy.timeout or 0, _TIME_TO_RECONCILE) if self.inquiry else self.policy.timeout

    @property
    def run(self) -> str:
        return self.step.run_id

    @property
    def key(self) -> str:
        return self.step.key

    @property
    def handler(self) -> str:
        return self.step.handler or ""

    @property
    def idempotency_key(self) -> str:
        return self.step.idempotency_key or ""

    @property
    def hint(self) -> Hint:
        return Hint(self.run, self.key, self.step.kind, self.step.name, self.step.queue, self.handler)


@dataclass(slots=True)
class Succeeded:
    result: str
    usage: str | None = None


@dataclass(frozen=True, slots=True)
class Failed:
    error: str
    final: bool = False  # trying again would not help
    happened: bool = False  # the work was done, and its result is unusable
    unsure: bool = False  # it may have had its effect, or may yet


@dataclass(frozen=True, slots=True)
class Unknown:
    """From an attempt, or from an inquiry that could not say."""

    error: str
    reconciles: bool = False  # this worker's code has a reconcile function
    called: bool = True  # false if the doubt is about an earlier call


@dataclass(frozen=True, slots=True)
class Absent:
    """Reconcile found no trace of the call, whose request can arrive up to `in_flight` seconds after it ended."""

    in_flight: float


@dataclass(frozen=True, slots=True)
class NotStarted:
    """The step's function was not called."""

    bad_edit: str | None = None  # the approver's edit does not validate, so the approval is asked again
    misfit: str | None = None  # this worker's code does not take the stored arguments, so they wait for code that does
    still_unsure: bool = False
    input: str | None = None  # its arguments with a default that a deploy has added, to be stored before any call


Outcome = Succeeded | Failed | Unknown | Absent | NotStarted


@dataclass(slots=True)
class Settled:
    """A step has just settled, when its run stood like this. An execution that is up to date needs no more."""

    settlement: Settlement
    seed: str
    applied: int
    status: str


@dataclass(slots=True)
class Position:
    """Where a run stood in the journal when its execution last looked."""

    id: str
    seed: str
    workflow: str
    version: int
    queue: str
    is_child: bool
    format: int
    status: str = RunStatus.QUEUED
    applied: int = -1
    issued: int = 0
    is_retried: bool = False


@dataclass(slots=True)
class Stored:
    """An advance was stored, and its run then stood like this."""

    status: str
    settled: int
    claim: Claim | None  # of the step that was handed over
    to_claim: Hint | None  # that step, if it is only ready
