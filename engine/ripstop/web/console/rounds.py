"""What a stretch of a conversation needs from the rest of its run: its setup, and how each of its rounds ended."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Self

from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import run_page
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import Kind
from ripstop.kernel.states import StepStatus

_SETUP = "setup#1"
_LOOK_AHEAD = 10_000  # steps, among which the calls of a reply are sought


class Surroundings:
    """Steps by key. `has_ended` is None if they may lack some that a reply led to."""

    def __init__(self, steps: Sequence[StepRow], has_ended: bool | None = None) -> None:
        self.has_ended = has_ended
        self._steps = {step.key: step for step in steps}
        self._specs: dict[str, dict[str, Any]] = {}
        self._calls: dict[str, list[StepRow]] = defaultdict(list)  # by the scope of the conversation that made them
        for step in self._steps.values():
            if step.kind == Kind.TOOL:
                self._calls[scope_of(step.key)].append(step)
            elif step.key.endswith(f"/{_SETUP}"):
                self._calls[scope_of(scope_of(step.key)[:-1])].append(step)

    @classmethod
    def read(cls, journal: Journal, run: RunRow, steps: Sequence[StepRow], last: int) -> Self:
        """For `steps` up to position `last`. It takes two queries at most, however long the run is."""
        replies = [step for step in steps if is_reply(step)]
        wanted = {scope + _SETUP for step in steps for scope in _scopes(step.key)}
        wanted |= {key for step in replies for key in (codec.loads(step.input)["setup"], _next_key(step))}
        missing = sorted(wanted - {step.key for step in steps})
        known = {step.key: step for step in [*steps, *(run_page.spoken(journal, run.id, missing) if missing else ())]}
        unheard = [it for it in replies if codec.loads(it.result).get("refusals") and _next_key(it) not in known]
        if unheard and last < run.issued:
            known = {step.key: step for step in run_page.calls_after(journal, run.id, last, _LOOK_AHEAD)} | known
        return cls(sorted(known.values(), key=lambda step: step.position or 0), run.ended_at is not None)

    def agents_of(self, step: StepRow) -> list[str]:
        """A script calls a tool in a scope too, so only those with a setup count."""
        return [name_of(scope) for scope in _scopes(step.key) if self._is_conversation(scope)]

    def _is_conversation(self, scope: str) -> bool:
        return (setup := self._steps.get(scope + _SETUP)) is not None and setup.kind == Kind.AGENT

    def spec_of(self, reply: StepRow) -> dict[str, Any]:
        if (key := codec.loads(reply.input)["setup"]) not in self._specs:
            self._specs[key] = codec.loads(self._steps[key].result) if key in self._steps else {}
        return self._specs[key]

    def following(self, reply: StepRow) -> StepRow | None:
        """The step that told the model what came of the reply's calls."""
        step = self._steps.get(_next_key(reply))
        return step if step and codec.loads(step.input).get("after") == reply.key else None

    def calls_after(self, reply: StepRow) -> list[StepRow]:
        """Its conversation's later tool calls, and the setups of the sub-agents that it then asked."""
        return [step for step in self._calls[scope_of(reply.key)] if (step.position or 0) > (reply.position or 0)]

    def calls_before(self, reply: StepRow) -> list[StepRow]:
        return [step for step in self._calls[scope_of(reply.key)] if (step.position or 0) < (reply.position or 0)]


def is_reply(step: StepRow) -> bool:
    """A judge's verdict and a list of search queries are model calls too."""
    return (step.kind, step.name, step.status) == (Kind.MODEL, "model", StepStatus.SUCCEEDED)


def number_of(step: StepRow) -> int:
    return int(step.key.rpartition("#")[2])


def scope_of(key: str) -> str:
    return key[: key.rfind("/") + 1]


def name_of(scope: str) -> str:
    return scope[:-1].rpartition("/")[2].rpartition("#")[0]


def _scopes(key: str) -> Iterator[str]:
    return (key[: end + 1] for end, character in enumerate(key) if character == "/")


def _next_key(reply: StepRow) -> str:
    return f"{scope_of(reply.key)}{reply.name}#{number_of(reply) + 1}"
