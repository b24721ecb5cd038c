"""An agent's steps as a conversation that a person can read, with what became of each call that a model asked for."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import Kind, error_line
from ripstop.kernel.states import StepStatus
from ripstop.web.console import fates
from ripstop.web.console.fates import Fate, Unmade
from ripstop.web.console.rounds import Surroundings, scope_of

_MOST_UNMADE = 20  # of one reply


class Line(NamedTuple):
    """What was said at `step`. A tool's line has its `arguments`, with any edit, and a `fate` unless it simply ran.

    `agents` are those whose conversation it is in, outermost first.
    An answer has `despite`: the lines of the tools whose last call before it did not go through.
    """

    speaker: Literal["task", "model", "tool"]
    name: str
    said: Any
    step: str
    agents: list[str]
    arguments: Any = None
    fate: Fate | None = None
    despite: Sequence["Line"] = ()

    @property
    def is_failed_call(self) -> bool:
        return self.speaker == "tool" and self.fate is not None and self.fate.tone == "bad"


def lines(steps: Iterable[StepRow], around: Surroundings | None = None) -> list[Line]:
    """With nothing `around` them, the steps say nothing of a last reply's calls but for their refusals."""
    steps = list(steps)
    around = around or Surroundings(steps)
    found: list[Line] = []
    last_calls: dict[tuple[str, str], Line] = {}  # by scope and tool
    later: dict[str, list[Line]] = {}  # a sub-agent's failure follows its own lines, before the step that hears of it

    def add(line: Line) -> None:
        found.append(line)
        if line.speaker == "tool":
            last_calls[scope_of(line.step), line.name] = line

    for step in steps:
        for line in later.pop(step.key, ()):
            add(line)
        agents, scope = around.agents_of(step), scope_of(step.key)
        for line in _said(step, agents, around):
            if line.speaker == "model" and not line.fate and not fates.calls_of(step):
                own = [call for (within, _), call in last_calls.items() if within.startswith(scope)]
                line = line._replace(despite=[call for call in own if call.is_failed_call])
            add(line)
        for call in _some(list(fates.of_calls_with_no_step(step, around))):
            line = Line("tool", call.name, "", step.key, agents, call.arguments, call.fate)
            if call.heard_in:
                later.setdefault(call.heard_in, []).append(line)
            else:
                add(line)
    return [*found, *(line for rest in later.values() for line in rest)]


def _some(calls: list[Unmade]) -> list[Unmade]:
    """One reply may ask for thousands."""
    if len(rest := [call for call in calls[_MOST_UNMADE:] if not call.heard_in]) < 2:
        return calls
    shown = [call for n, call in enumerate(calls) if n < _MOST_UNMADE or call.heard_in]
    return [*shown, Unmade(f"{len(rest):,} more calls", None, rest[0].fate._replace(why=None))]


def _said(step: StepRow, agents: list[str], around: Surroundings) -> Iterator[Line]:
    done = step.status == StepStatus.SUCCEEDED
    if step.kind == Kind.TOOL:
        yield Line(
            "tool",
            step.name,
            codec.loads(step.result) if done else "",
            step.key,
            agents,
            arguments_used(step),
            fates.of_tool(step),
        )
    elif step.kind in (Kind.AGENT, Kind.MODEL) and step.status == StepStatus.FAILED:
        speaker: Any = "task" if step.kind == Kind.AGENT else "model"
        failure = Fate("The agent did not begin" if step.kind == Kind.AGENT else "No reply", error_line(step.error))
        yield Line(speaker, speaker.capitalize(), "", step.key, agents, fate=failure)
    elif step.kind == Kind.AGENT and done:
        task = codec.loads(step.result).get("task") or codec.loads(step.input).get("prompt")
        yield Line("task", "Task", task, step.key, agents)
    elif step.kind == Kind.MODEL and done:
        reply, fate = codec.loads(step.result), fates.of_reply(step, around)
        if (said := reply["message"].get("content")) or fate:
            yield Line("model", reply["model"], said or "", step.key, agents, fate=fate)


def arguments_used(step: StepRow) -> dict[str, Any]:
    """What the step is called with: the workflow's arguments, and the approver's edit over them."""
    return dict(codec.loads(step.input) | ((codec.loads(step.decision) or {}).get("edit") or {}))
