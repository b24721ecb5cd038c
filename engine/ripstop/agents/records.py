"""What an agent's steps hold in the journal. Waiting runs are replayed from these, so fields are only ever added."""

from typing import Any, NotRequired, TypedDict

from ripstop.guards.bias import Finding
from ripstop.memory.memory import PinnedMemory
from ripstop.models.completion import Completion
from ripstop.models.providers import ModelInfo
from ripstop.sessions.protocol import Calls
from ripstop.tools.source import Tool

Findings = dict[str, dict[str, int]]  # how much personal data was found, by place and kind
Spans = dict[str, list[int]]  # steps in a conversation's scope: for each name, the first and the last number


class Form(TypedDict):
    """The `output=` of one call. If it is `typed`, only the workflow has the type to check an answer with."""

    schema: dict[str, Any] | None
    typed: bool


class Task(TypedDict):
    """The input of the setup step."""

    prompt: Any
    output: Form | None
    definition: Any  # says which agent is meant, where one set of steps serves many
    user: str | None


class Patience(TypedDict):
    """How long a conversation waits for one model's rate limit."""

    waits: int  # for one reply
    longest: float  # seconds, for one wait


class Threshold(TypedDict):
    """The confidence that an agent must state, and who is asked otherwise."""

    at_least: float
    role: str | None
    expires: float | None


class Spec(TypedDict):
    """An agent's options as they were when a conversation began. They apply until it ends."""

    models: list[ModelInfo]  # in the order in which they are tried
    instructions: str
    max_turns: int
    max_tokens: int | None
    temperature: float | None
    context_tokens: int | None
    max_observation_chars: int
    tools: list[Tool]
    down: NotRequired[dict[str, str]]  # the servers whose tools are missing, and why
    repeatable: list[str]
    output: dict[str, Any] | None
    reshapes: bool  # whether the answer goes through `output_jq`
    pii: str | None
    bias: str | None
    judge: ModelInfo | None
    patience: NotRequired[Patience]  # without it, a rate limit is like any error that may pass
    confidence: NotRequired[Threshold]
    governed: NotRequired[list[str]]  # the sources of the tools that have a ladder
    knowledge: NotRequired[dict[str, str]]  # the `retrieval` of each that is searched before the first model call
    memory: NotRequired[PinnedMemory]


class Setup(Spec):
    """The result of the setup step."""

    model: str  # the first choice
    task: str | None  # what the model is asked, where that is not the prompt itself
    findings: Findings
    bound: int  # an upper bound on the tokens of the instructions, the task and the tools
    user: NotRequired[str]  # whose sessions these are, and its delegates' user
    rephrasing_bound: NotRequired[int]  # the same for the request for search queries, if one is made


class Briefing(TypedDict):
    """The result of a step that adds context."""

    text: str
    findings: Findings


class Saved(TypedDict):
    """The result of the tool that saves a fact."""

    outcome: str
    findings: NotRequired[Findings]


class History(TypedDict):
    """The result of the step that begins a session's turn: the newest `kept` of its first `turns` turns are sent."""

    turns: int
    kept: int
    findings: Findings
    bound: int
    calls: NotRequired[Calls]  # of all its turns
    masked: NotRequired[bool]  # an earlier turn may have had a secret masked


class Admission(TypedDict):
    """The result of the step before a call that has a ladder. With a `ticket`, a person's decision is evidence."""

    alone: bool
    why: str | None  # why a person is asked, if the rung alone would not require it
    ticket: Any


class Observation(TypedDict, total=False):
    """What came of one call. The result stays in its `step`; `note` is said before it, or `error` in its place."""

    step: str
    note: str
    error: str
    answered: bool  # `step` is another agent's last model step


class Turn(TypedDict):
    """The input of a model step: what has happened since the reply in step `after`."""

    setup: str
    after: str | None
    observations: list[Observation]  # one for each call of that reply that was not refused
    correction: str | None
    history: NotRequired[str]  # the step that began the session's turn
    briefings: NotRequired[list[str]]
    # A turn of format 1 has no `rounds` or `spans`, and has `history` and `briefings` only if it is the first.
    rounds: NotRequired[int]  # how many replies there have been
    spans: NotRequired[Spans]  # the steps of the rounds that are needed


class Attempt(TypedDict):
    """The rest of a model step's input: how this try differs from the others."""

    model: int  # a place in `Spec.models`
    max_tokens: int | None
    window: int | None  # narrower than usual, after a context-window error


class Reply(Completion):
    """The result of a model step."""

    model: str
    asked: int  # a place in `Spec.models`
    refusals: list[str | None]  # for each call, why it is not made
    meanings: list[dict[str, Any] | None]  # for each call with an effect, the arguments that have a plainer spelling
    kept: int  # how many of the request's segments may be sent again
    bound: int  # an upper bound on the tokens of the request
    findings: NotRequired[Findings]
    masked: NotRequired[bool]  # a secret in its text was masked
    problem: NotRequired[str]  # why the reply cannot be used as an answer
    json_at: NotRequired[list[int]]  # where in the text a typed answer begins and ends
    bias: NotRequired[list[Finding]]
    confidence: NotRequired[float | None]  # in the answer; None if it states no usable one
    text_ends: NotRequired[int]  # where a text answer ends, before the line with its confidence


class Rephrasing(Completion):
    """The result of the model step that turns a task into search queries. A poor reply has none."""

    model: str
    queries: list[str]
    findings: Findings


class Judgement(Completion):
    """The result of a judge's step. `bias` is None if its reply could not be read."""

    model: str
    bias: list[Finding] | None
