"""An agent's steps as a conversation that a person can read."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import Kind, error_line
from ripstop.kernel.states import StepStatus


class Line(NamedTuple):
    """What a step said. A tool's line has its `arguments`, with any edit, and its `outcome` if that is no result."""

    speaker: Literal["task", "model", "tool"]
    name: str
    said: Any
    arguments: dict[str, Any] | None = None
    outcome: str | None = None


def lines(steps: Iterable[StepRow]) -> Iterator[Line]:
    for step in steps:
        done = step.status == StepStatus.SUCCEEDED
        if step.kind == Kind.AGENT and done:
            task = codec.loads(step.result).get("task") or codec.loads(step.input).get("prompt")
            yield Line("task", "Task", task)
        elif step.kind == Kind.MODEL and done:
            match codec.loads(step.result):
                case {"message": {"content": said}, "model": model} if said:
                    yield Line("model", model, said)
        elif step.kind == Kind.TOOL:
            said = codec.loads(step.result) if done else error_line(step.error) or ""
            yield Line("tool", step.name, said, arguments_used(step), None if done else step.status)


def arguments_used(step: StepRow) -> dict[str, Any]:
    """What the step is called with: the workflow's arguments, and the approver's edit over them."""
    return dict(codec.loads(step.input) | ((codec.loads(step.decision) or {}).get("edit") or {}))
