"""The state machine: the states of steps and runs, and every transition between them.

The tests check each change of a row against these tables, and the diagrams in docs/architecture.md are made from
them. The code of each transition is in `ripstop.journal.lifecycle`.
"""

from enum import StrEnum
from typing import NamedTuple

from ripstop.kernel.names import check_choice


class StepStatus(StrEnum):
    WAITING = "waiting"  # its `waits_for` says for what
    HELD = "held"  # until a person approves or answers
    READY = "ready"
    RUNNING = "running"
    IN_DOUBT = "in_doubt"  # the engine has failed to find out whether its call had an effect
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class Wait(StrEnum):
    """What a waiting step waits for."""

    TIME = "time"  # the end of a sleep
    SIGNAL = "signal"
    CHILD = "child"  # the end of a child run
    KEY = "key"  # its business key, which another call may hold
    SEAT = "seat"  # room under a concurrency limit
    RATE = "rate"  # its turn under a rate limit
    RETRY = "retry"  # the end of the pause after a failure
    RECONCILE = "reconcile"  # evidence of what became of its call
    CODE = "code"  # a worker whose code accepts its arguments
    REVIEW = "review"  # the run's code, to look at an edit, an answer or a result that a person has given
    SHARE = "share"  # what a child asks of this run's budget
    DRAW = "draw"  # room in the parent's budget
    RELEASE = "release"  # the freeing of a business key, in the transaction that stores the step


class Superseded(StrEnum):
    """A step that a retry of its run has replaced. It is history, and no replay sees it."""

    OWED = "owed"  # asked for before the failure, so the same code asks for it again at once
    SET_ASIDE = "set_aside"  # asked for after the failure
    STOOD_IN_FOR = "stood_in_for"  # by a step with other arguments, so one with its own must still be told of its doubt
    QUESTIONED = "questioned"  # a step that may stand for it was put to a person, and did not take it up
    TAKEN_UP = "taken_up"  # by a later step, which answers for its effect


class Priority(StrEnum):
    """A run's place in a backlog."""

    HIGH = "high"
    NORMAL = "normal"
    LOW = "low"


def check_priority(given: object) -> str:
    """In any letter case. None is normal."""
    return check_choice(Priority.NORMAL if given is None else given, list(Priority), "priority")


class RunStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SLEEPING = "sleeping"
    PAUSED = "paused"  # a step is held
    IN_DOUBT = "in_doubt"  # a step is in doubt
    STUCK = "stuck"  # its `stuck_for` says why
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    HALTED = "halted"
    CANCELLED = "cancelled"


class Stuck(StrEnum):
    """Why a run is stuck."""

    MISMATCH = "mismatch"  # the code no longer matches the journal
    ERROR = "error"  # its advance, or the claim of a step, keeps failing
    CRASHES = "crashes"  # its code kills workers
    TIMEOUT = "timeout"  # its code ran past the deadline of an advance


PARKED = frozenset({Stuck.CRASHES, Stuck.TIMEOUT})  # no worker runs its code until a person resumes it


class Alibi(StrEnum):
    """The workflow code that is running beside a suspect step, and may be the cause of a crash."""

    ORDINARY = "ordinary"  # a busy worker always has some, so it excuses only a few crashes
    CLAIMED = "claimed"  # the crash counts against that run, and not against the step


class Transition(NamedTuple):
    """An event may take a row from any of `sources` to any of `targets`. A waiting step's state is its `Wait`."""

    event: str
    sources: frozenset[str]
    targets: frozenset[str]


def _of(*states: str) -> frozenset[str]:
    return frozenset(states)


NEW = "new"  # the row does not exist yet
_S, _R = StepStatus, RunStatus

SETTLED = _of(_S.SUCCEEDED, _S.FAILED, _S.REJECTED, _S.EXPIRED, _S.CANCELLED)  # its outcome never changes again
_GOES_ON = _of(_S.READY, Wait.SEAT)  # a step under a concurrency limit queues for a seat before it is ready
_PAUSES = _of(Wait.RETRY, Wait.RATE, Wait.CODE)
_UNKNOWN = _of(Wait.RECONCILE, _S.IN_DOUBT)
_CALL_ENDS = _of(_S.SUCCEEDED, _S.FAILED, _S.CANCELLED)
_FIRST_WAITS = frozenset(Wait) - _PAUSES - _UNKNOWN - {Wait.REVIEW}

STEP_TRANSITIONS = (
    # A note is stored as succeeded, and a step that is handed over is stored as running.
    Transition("advance", _of(NEW), _FIRST_WAITS | {_S.HELD, _S.READY, _S.RUNNING, _S.SUCCEEDED}),
    Transition("fork", _of(NEW), SETTLED),
    Transition("admit", _of(Wait.KEY), _GOES_ON | {_S.HELD, _S.SUCCEEDED, _S.FAILED}),
    Transition("decide", _of(_S.HELD), _GOES_ON | {_S.SUCCEEDED, _S.REJECTED, Wait.REVIEW}),
    Transition("decide", _of(Wait.REVIEW), _of(_S.REJECTED, _S.HELD)),
    Transition("review", _of(Wait.REVIEW), _GOES_ON | {_S.HELD, _S.SUCCEEDED, _S.IN_DOUBT}),
    Transition("seat", _of(Wait.SEAT), _of(_S.READY)),
    Transition("claim", _of(_S.READY), _of(_S.RUNNING, Wait.RATE)),
    # It is held again if the approver's edit does not validate.
    Transition("record", _UNKNOWN | {_S.RUNNING}, _CALL_ENDS | _GOES_ON | _UNKNOWN | {Wait.RETRY, Wait.CODE, _S.HELD}),
    # A worker that was taken for dead reports that its `once` call did have its effect.
    Transition("record late", _GOES_ON | _PAUSES | {_S.HELD, Wait.REVIEW}, _of(_S.SUCCEEDED, _S.FAILED)),
    Transition("reap", _of(_S.RUNNING, Wait.RECONCILE), _UNKNOWN | {_S.READY, _S.FAILED, _S.CANCELLED}),
    Transition("resolve", _UNKNOWN, _CALL_ENDS | _GOES_ON | {Wait.REVIEW}),
    Transition("fire", _PAUSES, _GOES_ON),
    Transition("fire", _of(Wait.TIME, Wait.SHARE, Wait.DRAW), _of(_S.SUCCEEDED)),
    Transition("fire", _of(Wait.CHILD), _CALL_ENDS),
    Transition("fire", _of(_S.HELD, Wait.SIGNAL), _of(_S.EXPIRED)),
    Transition("signal", _of(Wait.SIGNAL), _of(_S.SUCCEEDED)),
    Transition("release", _of(Wait.RELEASE), _of(_S.SUCCEEDED, _S.FAILED)),
    Transition("withdraw", _FIRST_WAITS | _PAUSES | {_S.HELD, _S.READY, _S.RUNNING}, _of(_S.CANCELLED)),
    # That a call happened holds when its run is terminated, though its result has not been reviewed.
    Transition("withdraw", _of(Wait.REVIEW), _of(_S.CANCELLED, _S.SUCCEEDED)),
)

ENDED = frozenset({_R.SUCCEEDED, _R.FAILED, _R.HALTED, _R.CANCELLED})
NEEDS_PERSON = frozenset({_R.PAUSED, _R.IN_DOUBT, _R.STUCK})
_OPEN = frozenset(RunStatus) - ENDED
_ACTIVE, _BLOCKED = _of(_R.RUNNING, _R.SLEEPING), _of(_R.PAUSED, _R.IN_DOUBT)

RUN_TRANSITIONS = (
    Transition("start", _of(NEW), _of(_R.QUEUED)),
    Transition("advance", _ACTIVE | {_R.QUEUED, _R.STUCK}, _ACTIVE),
    Transition("step needs a person", _ACTIVE | _BLOCKED, _BLOCKED),
    Transition("no step does", _BLOCKED, _ACTIVE),
    Transition("replay differs", _OPEN, _of(_R.STUCK)),
    Transition("resume", _of(_R.STUCK), _of(_R.RUNNING)),
    Transition("end", _OPEN, ENDED),
    # A child that its parent's failure cancelled is retried with it.
    Transition("retry", _of(_R.FAILED, _R.CANCELLED, _R.STUCK), _of(_R.QUEUED)),
)
