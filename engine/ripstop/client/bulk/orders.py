"""What is to be done to many runs, and what that comes to for one of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from ripstop.client.connection import check_comment
from ripstop.client.info import DoubtInfo
from ripstop.client.input_validation import fit
from ripstop.client.run import Run
from ripstop.errors import InvalidValue, RipstopError
from ripstop.journal.lifecycle import resolutions, retries
from ripstop.journal.lifecycle.resolutions import Resolution, Word
from ripstop.journal.reads import console, views
from ripstop.journal.reads.heads import Head
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.states import ENDED, RunStatus
from ripstop.sessions.retries import later_turns

Action = Literal["retry", "cancel", "terminate", "resume", "resolve"]

_OPEN = tuple(status.value for status in RunStatus if status not in ENDED)
# A run that has ended may still have a call in doubt.
USUAL_STATUSES: dict[Action, tuple[str, ...]] = {
    "retry": ("failed",),
    "cancel": _OPEN,
    "terminate": _OPEN,
    "resume": ("stuck",),
    "resolve": (),
}
DONE = {
    "retry": "retried",
    "cancel": "cancelled",
    "terminate": "terminated",
    "resume": "resumed",
    "resolve": "resolved",
}
_MEANINGS = {
    "retry": "Each goes on from its failure, on the newest code. What it finished before then is not done again.",
    "cancel": (
        "Each stops once its effects under way have ended and its calls in doubt are resolved, and its `finally` "
        "blocks run. This cannot be undone."
    ),
    "terminate": "Each ends now with its children, and no `finally` block runs. This cannot be undone.",
    "resume": "Each is replayed by the next worker that has its workflow.",
}
_RESOLUTIONS = {
    "happened": "You say that each call took effect. If one did not, it will never be made.",
    "retry": "You say that no call took effect. Each is made again, so one that did take effect happens twice.",
    "fail": "You say that no call took effect. Each step fails, and if one did take effect its workflow will not know.",
}
_TAKES: dict[str, tuple[Action, ...]] = {
    "step": ("retry", "resolve"),
    "repeat_effects": ("retry",),
    "resolution": ("resolve",),
    "result": ("resolve",),
    "comment": ("cancel", "terminate", "resolve"),
}
_ELSEWHERE = re.compile(r"(.+?) \(in run (.+)\)")  # how a retry's plan names another run's step
_PHRASES = ("a cancellation", "a later turn")  # what follows them is a person's reason, or a session's name


class Skip(NamedTuple):
    """Why a run is left as it is. It is not `refused` if it gets there without this operation."""

    reason: str
    refused: bool = True


CHANGED = Skip("It has changed since it was counted.")
WOULD_REPEAT = Skip("Effects followed its failure, and a retry could repeat them or rely on what they undid.")
NEEDS_RESULT = Skip("The step returns a result, which is each call's own. Resolve these one by one.")
_NOT_FOR_A_PERSON = {
    "call": Skip("The call is still running, and may yet take effect.", refused=False),
    **dict.fromkeys(
        ("reconcile", "in_flight", "recovery"),
        Skip("Its reconcile function is still finding out whether it happened.", refused=False),
    ),
}


@dataclass(frozen=True)
class Order:
    """`statuses` are those that the filter named. A run that has left them since it was counted is not stopped."""

    action: Action
    statuses: Sequence[str] = ()
    step: str | None = None
    repeat_effects: bool = False
    resolution: Resolution | None = None
    result: Any = None
    comment: str | None = None

    def __post_init__(self) -> None:
        if self.action not in get_args(Action):
            raise InvalidValue(f"The action is {self.action!r:.80}. Give one of: {', '.join(get_args(Action))}.")
        for option, actions in _TAKES.items():
            if getattr(self, option) not in (None, False) and self.action not in actions:
                raise InvalidValue(f"{option} does not go with {self.action}, but only with {' or '.join(actions)}.")
        if self.step is not None and not (isinstance(self.step, str) and self.step.strip() and self.step.isprintable()):
            raise InvalidValue(f"step is {self.step!r:.80}. Give a step's name, or leave it out.")
        if not isinstance(self.repeat_effects, bool):
            raise InvalidValue(f"repeat_effects is {self.repeat_effects!r:.80}. Give True or False.")
        if self.action == "resolve" and self.resolution not in get_args(Resolution):
            raise InvalidValue(f"resolution is {self.resolution!r:.80}. Give happened, retry or fail.")
        if self.result is not None and self.resolution != "happened":
            raise InvalidValue('A result goes only with "happened".')
        check_comment(self.comment)

    @property
    def noun(self) -> str:
        """What is counted."""
        return "call" if self.action == "resolve" else "run"

    @property
    def meaning(self) -> str:
        if self.resolution == "happened":
            return f"{_RESOLUTIONS['happened']} Its workflow goes on with the result {codec.preview(self.result)}."
        if self.action == "retry" and self.step:
            return f"Each goes on from its step {self.step}, on the newest code."
        return _RESOLUTIONS[self.resolution] if self.resolution else _MEANINGS[self.action]

    def check_count(self, count: int) -> None:
        if self.result is not None and count > 1:
            raise InvalidValue(
                f"One result cannot be that of {count:,} different calls. Resolve them one by one, each with its own."
            )


class Target(NamedTuple):
    """A run, or one call of it, as it was counted. It is acted on only while it has this `revision`."""

    run: str
    step: str | None
    revision: str


class Finding(NamedTuple):
    """What an order comes to for one target."""

    target: Target
    skip: Skip | None = None
    call: StepRow | None = None  # that is in doubt
    effects: Sequence[str] = ()  # that a retry goes on despite
    unsure: Sequence[str] = ()  # the calls that a retry puts in doubt
    stays_stuck: bool = False  # a cancel needs the run's code, so it cannot end a stuck run that has begun


def skipped(run: str, skip: Skip, step: str | None = None) -> Finding:
    return Finding(Target(run, step, ""), skip)


def refused_by(error: RipstopError, run: str) -> Skip:
    """Without the run's id, so that equal refusals are counted together."""
    text = re.sub(rf"^Run {re.escape(run)} ", "It ", str(error))
    return Skip(re.sub(rf"(?:(?<=run )|(?<=show )|(?<=retry of )){re.escape(run)}(?![\w-])", "RUN", text))


def place_of(listed: str, run: str) -> tuple[str, str]:
    """The run and the key of a step that the retry plan of `run` lists."""
    return (found[2], found[1]) if (found := _ELSEWHERE.fullmatch(listed)) else (run, listed)


def name_of(listed: str) -> str:
    """What a retry's plan lists, with nothing of one run in it: a step's name, or a phrase such as "its parent"."""
    if listed.startswith("run "):
        return listed.partition(", ")[2]
    for phrase in _PHRASES:
        if listed.startswith(phrase):
            return phrase
    return place_of(listed, "")[1].partition(", ")[0].rpartition("/")[2].partition("#")[0]


def examine(order: Order, run: Run[Any], head: Head) -> Iterator[Finding]:
    """It changes nothing. It is asked when the run is counted, and again when its turn has come."""
    if order.action == "resolve":
        yield from _calls(order, run, head)
    elif order.action == "retry":
        plan = retries.plan(run._journal, run.id, run._key_to_retry(order.step), later_turns)
        skip = WOULD_REPEAT if plan.effects and not order.repeat_effects else None
        target = Target(run.id, None, _revision(head, plan.effects))
        yield Finding(target, skip, effects=plan.effects, unsure=plan.unsure)
    else:
        stays_stuck = order.action == "cancel" and head.status == RunStatus.STUCK and head.has_begun
        yield Finding(Target(run.id, None, _revision(head)), _cannot_steer(order, head), stays_stuck=stays_stuck)


def _revision(head: Head, *more: Any) -> str:
    """The time tells a run from a later one under the id of a pruned one."""
    return codec.digest(codec.dumps([head.created_at, head.retries, *more]))[:16]


def _cannot_steer(order: Order, head: Head) -> Skip | None:
    if order.action == "resume":
        return None if head.status == RunStatus.STUCK else Skip(f"It is {head.status}, not stuck.")
    if head.status in ENDED:
        return Skip(f"It has ended: {head.status}.", refused=head.status != RunStatus.CANCELLED)
    if order.action == "cancel" and head.cancel_seq is not None:
        return Skip("It is stopping already.", refused=False)
    return CHANGED if order.statuses and head.status not in order.statuses else None


def _calls(order: Order, run: Run[Any], head: Head) -> Iterator[Finding]:
    # By its key, or resolving a wide fan-out would read all its calls for each one.
    only = console.step(run._journal, run.id, order.step) if order.step and "#" in order.step else None
    steps, now = [only] if only else views.steps(run._journal, run.id, only_unknown=True), views.now(run._journal)
    for step in steps:
        if order.step in (None, step.name, step.key) and (doubt := DoubtInfo.of(step, now)):
            skip = _NOT_FOR_A_PERSON.get(doubt.waits_for) or _misfit(order, step)
            yield Finding(Target(run.id, step.key, _revision(head, step.key, step.attempt)), skip, step)


def _misfit(order: Order, step: StepRow) -> Skip | None:
    """A result that is given is judged when it is stored, where its types are known."""
    if order.resolution == "happened" and order.result is None:
        try:
            fit(None, codec.loads(step.error)["details"].get("result_schema", {}), "The result")
        except InvalidValue:
            return NEEDS_RESULT
    return None


def perform(order: Order, run: Run[Any], head: Head, found: Finding, by: str) -> None:
    """The journal checks the number of retries and of the attempt again, under the run's lock."""
    if order.action == "retry":
        key = run._key_to_retry(order.step)
        retries.retry(run._journal, run.id, key, head.retries, found.effects, by, later_turns)
    elif order.action == "resume":
        run.resume(by=by)
    elif found.call is None:
        (run.cancel if order.action == "cancel" else run.terminate)(by=by, reason=order.comment)
    else:
        assert order.resolution
        word = Word(order.resolution, run._connection.pack(order.result, "The result"), by, order.comment or None)
        resolutions.resolve(run._journal, run.id, found.call.key, word, fit, found.call.attempt)
