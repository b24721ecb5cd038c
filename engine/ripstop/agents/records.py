"""What an agent's steps hold in the journal. Waiting runs are replayed from these, so fields are only ever added."""

from typing import Any, NotRequired, TypedDict

from ripstop.models.completion import Completion
from ripstop.tools.source import Tool


class Spec(TypedDict):
    """The result of the setup step: the agent as this conversation will know it to the end."""

    model: str
    instructions: str
    max_turns: int
    max_tokens: int | None
    temperature: float | None
    tools: list[Tool]


class Observation(TypedDict):
    """What came of one call. The result stays in its `step`; `note` is said before it, or `error` in its place."""

    step: str
    note: NotRequired[str]
    error: NotRequired[str]


class Turn(TypedDict):
    """The input of a model step: what has happened since the reply in step `after`."""

    setup: str
    after: str | None
    observations: list[Observation]  # one for each call of that reply that was not refused
    correction: str | None


class Reply(Completion):
    """The result of a model step. `refusals` has, for each call, why it is not made, or None."""

    refusals: list[str | None]


class Task(TypedDict):
    """The input of the setup step."""

    prompt: str
    output: dict[str, Any] | None
