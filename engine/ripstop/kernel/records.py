"""What the kernel and the journal say to each other. Every payload here is JSON text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple, NotRequired, Protocol, TypedDict

from ripstop.errors import DetailedError, StepFailed
from ripstop.kernel import codec
from ripstop.kernel.states import RunStatus
from ripstop.redaction import redact

FORMAT = 2  # the replay rules that a run was started under
DEFAULT_QUEUE = "default"
# The names of the steps and notes that budgets ask for.
TOP_UP, DRAW, SPEND, SHARE, GRANT = "top_up", "draw", "spend", "share", "grant"
BOUND = "bound"  # the note that pins the most input tokens of a budgeted model call
NOTE, OBSERVE = "note", "observe"  # and of the notes that a script writes
DEFAULTS = "defaults"  # the note that keeps a value with the defaults that it drew
REFUSED = "io_refused"  # the note that marks where a workflow tried I/O
LIMITED = "limited"  # the note that a workflow or an agent had a concurrency limit when it was called
SCRIPT_KEY = "loom:script#1"  # of the step that pins a script
_LONGEST_ERROR = 256 * 1024

Effect = Literal["read", "idempotent", "once"]


class Kind(StrEnum):
    STEP = "step"
    TOOL = "tool"  # a step that a model asked for
    MODEL = "model"
    AGENT = "agent"  # pins an agent's model, instructions and tools
    TIMER = "timer"
    QUESTION = "question"
    PATCH = "patch"
    NOTE = "note"  # a fact about a budget, or a script's `note` or `observe`
    BUDGET = "budget"  # waits for a top-up, or for word between a child and its parent
    RECEIVE = "receive"
    CHILD = "child"
    RELEASE = "release"  # frees a business key
    CANCEL = "cancel"  # not asked for by the workflow: a request to stop, or the run's deadline
    SUPERSEDED = "superseded"  # not stored: what a replay is told of a step that a retry has replaced


MARKERS = (Kind.PATCH, Kind.NOTE)  # stored as succeeded and never settled: nothing waits for them


@dataclass(frozen=True, slots=True)
class Start:
    """What an execution begins with. Each `continue_as_new` begins a new `generation`, after seq `seq`."""

    run: str
    entropy: str
    inputs: str
    at: float
    max_payload: int
    tenant: str = ""
    depth: int = 0
    generation: int = 1
    seq: int = 0
    budgets: str | None = None  # whether it shares its parent's, and what earlier generations spent
    format: int = FORMAT
    former_ids: Sequence[tuple[int, str]] = ()  # of a fork: the id that its workflow sees before each seq


@dataclass(frozen=True, slots=True)
class Policy:
    """How a step is run. It is stored with the step, so it binds whichever worker takes it."""

    effect: Effect = "once"
    retries: int = 0
    backoff: float = 1.0
    timeout: float | None = None
    reconciles: bool | None = False  # None leaves a doubt to a person even if a worker's code has such a function
    reruns: bool = True  # after a crash or a deadline; if not, it fails with the detail `interrupted`
    concurrency: int | None = None
    rate: int | None = None  # starts in any `rate_window` seconds
    rate_window: float = 1.0
    internal: bool = False  # ripstop's own record keeping, which touches nothing outside the journal


@dataclass(frozen=True, slots=True)
class Request:
    """What a person is asked. `schema` describes the edit of an approval, or the answer to a question.

    `question` is the workflow's own words. `reason` is the engine's, on why it holds a call.
    """

    role: str | None = None
    expires: float | None = None
    question: str | None = None
    schema: dict[str, Any] | None = None
    reason: str | None = None
    insist: bool = False  # a person must see this call, whatever was approved in advance
    approvers: int | None = 1  # different people; None if its rule failed
    rule_failure: str | None = None
    recounts: bool = False  # an edit may change how many are needed
    takes_json: bool = False  # the tool is remote, so an edit keeps no Python types
    needs_review: bool = False  # a question's type may refuse an answer that fits its schema
    summary: str | None = None  # a template
    description: str | None = None  # what the step does
    held_for: Sequence[str] | None = None  # the parameters that its rule's `when` reads
    amounts: Sequence[str] = ()  # the arguments that are worth adding up over many calls
    remind: float | None = None
    escalate_after: float | None = None
    escalate_to: str | None = None


class Proposal(NamedTuple):
    """What a person has given for the step `key`: an edit of its input, or else its result or answer."""

    key: str
    input: str
    edit: str | None = None
    result: str | None = None


class Review(NamedTuple):
    """What the code says of a proposal: the `problem` for which it refuses it, or how many must approve the edit."""

    problem: str | None = None
    edit: str | None = None  # as the step would get it, with every field
    approvers: int | None = None
    is_counted: bool = False  # a function gave the number, for these very arguments
    rule_failure: str | None = None


class Reviewer(Protocol):
    def review(self, proposal: Proposal) -> Review:
        """It may raise whatever a validator does, which refuses the proposal."""


@dataclass(slots=True)
class Command:
    """A step that a workflow asks for. One with a `handler` is performed by a worker that has it."""

    kind: Kind
    name: str
    input: str = "{}"
    digest: str = ""
    handler: str | None = None
    policy: Policy | None = None
    request: Request | None = None
    # What its approval rule asks, even if `when` lets this call pass: an earlier call may be a reason to hold it.
    standby: Request | None = None
    reviewer: Reviewer | None = field(default=None, compare=False)  # not stored: it is the code of this very call
    business_key: str | None = None
    queue: str | None = None
    delay: float | None = None
    seat_lane: str | None = None  # the steps that share its concurrency limit
    rate_lane: str | None = None  # and its rate limit
    shielded: bool = False  # asked for in a `finally`, so cancelling the run does not stop it
    budgets: str | None = None  # for a child's Start
    wants: str | None = None  # what a receive asks of senders: an object with the JSON Schema as `schema`
    renews: str | None = None  # the key of a receive that waits on in this step, and whose `delay` began then
    user: str | None = None  # of the conversation that asks for it; replay does not compare it
    key: str = ""
    cause: int = 0  # the seq that the workflow had reached


class Declined(NamedTuple):
    """The workflow has no use for what a receive took. The signal goes back or, with a `problem`, is set aside."""

    key: str
    problem: str | None = None


class Issued(NamedTuple):
    """What replay compares of a stored step."""

    key: str
    kind: str
    digest: str
    input: str | None = None  # only if it holds defaults that were drawn


@dataclass(slots=True)
class Settlement:
    """How a step ended. `seq` is its place in the run's one order."""

    seq: int
    key: str
    kind: str
    status: str
    at: float
    result: str | None = None
    error: str | None = None
    decision: str | None = None


@dataclass(frozen=True, slots=True)
class Ending:
    """How a workflow ended. With the status QUEUED it continues as new, and `result` holds the next inputs."""

    status: RunStatus
    result: str | None = None
    error: str | None = None
    at: int = 0  # the seq that the workflow had reached
    budgets: str | None = None  # for the next Start
    raised: BaseException | None = field(default=None, compare=False, repr=False)  # what failed it; not stored


@dataclass(slots=True)
class Advance:
    """All that an execution asks of the journal after being fed through `applied`."""

    applied: int
    status: RunStatus
    commands: list[Command] = field(default_factory=list)
    withdrawals: list[str] = field(default_factory=list)
    ending: Ending | None = None
    deadline: float | None = None  # the workflow's own, in a run's first advance
    declined: list[Declined] = field(default_factory=list)


class Traceback(TypedDict):
    """The `traceback` of a stored error."""

    text: str
    place: str | None
    reported: bool  # it was logged as an error, so a run that only passes it on is not
    call: NotRequired["Traceback | None"]  # if this one is a reconcile function's: that of the call in doubt


def error_text(type: str, message: str, **details: Any) -> str:
    """An error in its stored form."""
    if len(message) > _LONGEST_ERROR:
        message = f"{message[:_LONGEST_ERROR]}... ({len(message):,} characters in all)"
    return codec.dumps({"type": type, "message": redact(message), "details": details})


def exception_text(error: BaseException) -> str:
    """An exception in its stored form. It never raises: the exception is the user's and may be anything."""
    try:
        details = error.details if isinstance(error, DetailedError | StepFailed) else {}
        return error_text(type(error).__name__, str(error), **details)
    except Exception:
        return error_text(type(error).__name__, "(its text or details cannot be stored)")


def error_line(stored: str | None) -> str | None:
    """A stored error as text."""
    if (error := codec.loads(stored)) is None:
        return None
    if error["type"] in ("Stuck", "Halt"):
        return str(error["message"])
    return f"{error['type']}: {error['message']}" if error["message"] else str(error["type"])


def with_traceback(stored: str, traceback: Traceback | None) -> str:
    """It stands beside the details, since workflow code and models are given those."""
    return codec.dumps(codec.loads(stored) | {"traceback": traceback}) if traceback else stored


def stored_traceback(stored: str | None) -> Traceback | None:
    traceback: Traceback | None = (codec.loads(stored) or {}).get("traceback")
    return traceback


def traceback_of(stored: str | None) -> str | None:
    """Where a stored error was raised, and its causes, as lines of text."""
    if (traceback := stored_traceback(stored)) is None:
        return None
    call = traceback.get("call")
    return traceback["text"] + (f"\n\nThe call itself had raised {call['text']}" if call else "")


def place_of(stored: str | None) -> str | None:
    """The innermost line of the user's code in a stored error's traceback, as `shop/refunds.py:12 in iban_of`."""
    return traceback["place"] if (traceback := stored_traceback(stored)) else None
