"""What a client sees of runs, steps and events."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, Self, overload

from ripstop.journal.lifecycle import retries, unknown_outcomes
from ripstop.journal.lifecycle.entries import worker_of
from ripstop.journal.lifecycle.steps import is_unknown, policy_of
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import error_line, place_of, traceback_of
from ripstop.kernel.states import StepStatus
from ripstop.kernel.workflows import OVERRIDES

_PINNED = ("bundle", "definition")
_NO_DELAY = 0.01  # SQLite reads its clock anew for each column
_DOUBT_WAITS = {
    "call": "The call is still running on worker {worker}, past its deadline or its lease, and may yet take effect.",
    "reconcile": "Its reconcile function is being asked whether it happened.",
    "in_flight": (
        "Reconcile has found nothing, but the request can still arrive until {until}. It is asked again meanwhile, "
        "and if it finds nothing then, the call counts as not made."
    ),
    "recovery": "Reconcile failed, and a worker asks it again {again}.",
    "person": "Only a person can say whether it happened.",
}
_DOUBT_ADVICE = {
    "call": "Until it ends or that worker is stopped, the step cannot be run again or given up.",
    "reconcile": "That needs a worker, and no person.",
    "in_flight": (
        "To shorten the wait, set in_flight= on the reconcile function, or RIPSTOP_IN_FLIGHT. "
        "Resolve it only if you know what became of the request."
    ),
    "recovery": "It settles by itself once reconcile can answer. To end the wait sooner, check with the receiver.",
    "person": "Check with the receiver before you answer.",
}


def shown_inputs(stored: str) -> dict[str, Any]:
    """Without a script or a stored agent, which travels among them and is shown with the step that pins it."""
    inputs: dict[str, Any] = codec.loads(stored)
    if options := {name: value for name, value in inputs.pop(OVERRIDES, {}).items() if name not in _PINNED}:
        inputs[OVERRIDES] = options
    return inputs


def key_as_asked(key: str) -> str:
    """The key that a step had before a retry superseded it."""
    return key.partition("/")[2] if key.startswith(retries.PREFIX) else key


@dataclass(frozen=True)
class _Info:
    def as_json(self) -> dict[str, Any]:
        """As JSON values: what `--json` and the web hook give."""
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self)}

    def __getitem__(self, name: str) -> Any:
        """Fields can be read as in the JSON form too."""
        if name not in self.__dataclass_fields__:
            raise KeyError(name)
        return _plain(getattr(self, name))


@dataclass(frozen=True)
class Usage(_Info):
    """Of model calls. `usd` leaves out those whose price is unknown."""

    tokens: int = 0
    calls: int = 0
    usd: Decimal = Decimal(0)

    @classmethod
    def total(cls, stored: Iterable[str]) -> Self:
        calls = [codec.loads(each) for each in stored]
        usd = sum((Decimal(call["usd"] or 0) for call in calls), Decimal(0))
        return cls(sum(call["tokens"] or 0 for call in calls), len(calls), usd)


@dataclass(frozen=True)
class RunInfo(_Info):
    """`served` is false until a worker that has the workflow has taken the run up. A delayed one has `starts_at`.

    One that `waits_for` a seat is held back by its workflow's `concurrency`.
    One with `restored_at` was open when the journal lost commits, so its `once` steps ask before they run.
    `place` is the line of the user's code that raised its `error`, in a step or a child if it came from there.
    """

    id: str
    workflow: str
    version: int | None
    status: str
    inputs: dict[str, Any]
    result: Any
    error: str | None
    traceback: str | None
    place: str | None
    usage: Usage
    tenant: str | None
    queue: str
    served: bool
    parent: str | None
    forked_from: str | None
    forks: list[str]
    retries: int
    labels: dict[str, str]
    created_at: datetime
    starts_at: datetime | None
    deadline_at: datetime | None
    ended_at: datetime | None
    restored_at: datetime | None
    priority: str
    waits_for: Literal["seat"] | None
    user: str | None
    started_by: str | None

    @classmethod
    def of(
        cls, row: RunRow, usage: Usage, labels: Mapping[str, str], forks: list[str], *, tracebacks: bool = False
    ) -> Self:
        return cls(
            id=row.id,
            workflow=row.workflow,
            version=row.version or None,
            status=row.status,
            inputs=shown_inputs(row.inputs),
            result=codec.loads(row.result),
            error=error_line(row.error),
            traceback=traceback_of(row.error) if tracebacks else None,
            place=place_of(row.error) if tracebacks else None,
            usage=usage,
            tenant=row.tenant or None,
            queue=row.queue,
            served=row.applied >= 0 or row.generation > 1 or row.in_line_at is not None,
            parent=row.parent_id,
            forked_from=row.forked_from,
            forks=forks,
            retries=row.retries,
            labels=dict(labels),
            starts_at=moment(row.began_at)
            if row.applied < 0 and row.generation == 1 and row.began_at > row.created_at + _NO_DELAY
            else None,
            deadline_at=moment(row.deadline_at),
            created_at=moment(row.created_at),
            ended_at=moment(row.ended_at),
            restored_at=moment(row.restored_at),
            priority=row.priority,
            waits_for=None if row.in_line_at is None else "seat",
            user=row.user_id,
            started_by=row.started_by,
        )


@dataclass(frozen=True)
class DoubtInfo(_Info):
    """What a step whose outcome is unknown `waits_for`.

    call: its call, which is still running on `worker`. It cannot be retried or failed meanwhile.
    reconcile: the answer of its reconcile function.
    in_flight: the time `until`, before which the request can still arrive. Reconcile has found nothing.
    recovery: a reconcile function that works. It failed, and is asked again at `until`, or is being asked now.
    person: `resolve`.
    """

    waits_for: Literal["call", "reconcile", "in_flight", "recovery", "person"]
    until: datetime | None = None
    worker: str | None = None

    @classmethod
    def of(cls, step: StepRow, now: float) -> Self | None:
        if not is_unknown(step):
            return None
        if unknown_outcomes.call_is_running(step, now):
            return cls("call", worker=worker_of(step.holder))
        if step.ask_at is None:  # with a lease, its worker has gone silent and the next will take over
            return cls("reconcile" if step.due_at and policy_of(step.policy).reconciles else "person")
        if step.in_flight_until is not None:
            return cls("in_flight", moment(step.in_flight_until))
        if "first" in codec.loads(step.error)["details"]:
            return cls("recovery", moment(step.ask_at) if step.due_at is None else None)
        return cls("reconcile")


def describe_doubt(
    doubt: DoubtInfo, time: Callable[[datetime], str] = lambda at: f"{at:%Y-%m-%d %H:%M:%S} UTC"
) -> list[str]:
    """Two sentences: what the step waits for, and what a person can do about that."""
    until = doubt.until and time(doubt.until)
    waits = _DOUBT_WAITS[doubt.waits_for].format(
        worker=doubt.worker, until=until, again=f"at {until}" if until else "now"
    )
    return [waits, _DOUBT_ADVICE[doubt.waits_for]]


@dataclass(frozen=True)
class StepInfo(_Info):
    """`input` is as the workflow asked. An approver's changes are in `decision`, with who decided and when.

    An open step whose outcome is unknown has a `doubt`. One that failed and may have taken effect is `unsure`.
    One that a retry of its run has replaced is `superseded`.
    """

    key: str
    kind: str
    name: str
    status: str
    waits_for: str | None
    waits_until: datetime | None
    attempts: int
    input: dict[str, Any]
    result: Any
    error: str | None
    traceback: str | None
    place: str | None
    effect: str | None
    business_key: str | None
    child: str | None
    approval: str | None
    decision: dict[str, Any] | None
    usage: Usage | None
    worker: str | None
    created_at: datetime
    started_at: datetime | None
    settled_at: datetime | None
    doubt: DoubtInfo | None
    unsure: bool
    superseded: bool

    @classmethod
    def of(cls, row: StepRow, now: float, *, tracebacks: bool = False) -> Self:
        """`now` is the journal's time. `tracebacks` is the connection's `shows_tracebacks`."""
        doubt = DoubtInfo.of(row, now)
        timed = moment(row.due_at) if row.waits_for in ("time", "signal", "retry", "rate") else None
        return cls(
            key=row.key,
            kind=row.kind,
            name=row.name,
            status=row.status,
            waits_for=row.waits_for,
            waits_until=doubt.until if doubt else timed,
            attempts=row.attempt,
            input=codec.loads(row.input),
            result=codec.loads(row.result),
            error=error_line(row.error),
            traceback=traceback_of(row.error) if tracebacks else None,
            place=place_of(row.error) if tracebacks else None,
            effect=row.policy and codec.loads(row.policy)["effect"],
            business_key=row.business_key,
            child=row.child_id,
            approval=row.approval_id,
            decision=shown_decision(row),
            usage=Usage.total([row.usage]) if row.usage else None,
            worker=worker_of(row.holder),
            created_at=moment(row.created_at),
            started_at=moment(row.started_at),
            settled_at=moment(row.settled_at),
            doubt=doubt,
            unsure=row.status == StepStatus.FAILED and bool(row.unsure),
            superseded=row.superseded is not None,
        )


@dataclass(frozen=True)
class Event(_Info):
    """Something that happened in a run. `data` holds JSON values. `events(after=cursor)` gives what follows it."""

    type: str
    time: datetime
    step: str | None
    data: dict[str, Any]
    cursor: str


@overload
def moment(epoch: float) -> datetime: ...
@overload
def moment(epoch: None) -> None: ...
def moment(epoch: float | None) -> datetime | None:
    return None if epoch is None else datetime.fromtimestamp(epoch, UTC)


def shown_decision(row: StepRow) -> dict[str, Any] | None:
    if (decision := codec.loads(row.decision)) is None:
        return None
    each = {"approvals": [dated(it) for it in decision["approvals"]]} if "approvals" in decision else {}
    return dated(decision) | each


def dated(made: dict[str, Any]) -> dict[str, Any]:
    return made | {"at": moment(made["at"]).isoformat()} if "at" in made else made


def _plain(value: Any) -> Any:
    if isinstance(value, _Info):
        return value.as_json()
    if isinstance(value, list) and value and isinstance(value[0], _Info):
        return [each.as_json() for each in value]
    if isinstance(value, datetime):
        return value.isoformat()
    return format(value, "f") if isinstance(value, Decimal) else value
