"""What a run did and answered, as the checks and the judge need it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ripstop.agents.observations import as_text
from ripstop.client import Run, StepInfo
from ripstop.kernel.records import NOTE, OBSERVE, Kind
from ripstop.kernel.states import ENDED, RunStatus
from ripstop.testing.evaluation.cap import Played
from ripstop.testing.evaluation.fixtures import names_of
from ripstop.tools.source import wire_name

_LONGEST_VALUE = 1000
_PLUMBING = {"setup", "reshape", "begin_turn", "end_turn"}


@dataclass
class Trace:
    """`steps` are in words, with those of child runs in their place. `error` says why there is no answer."""

    answer: Any = None
    error: str | None = None
    steps: list[str] = field(default_factory=list)
    called: list[str] = field(default_factory=list)  # the tools, steps and agents, by name
    simulated: list[str] = field(default_factory=list)
    aliases: dict[str, list[str]] = field(default_factory=dict)  # what a model calls a step, where that differs

    def has_called(self, name: str) -> bool:
        return any(names_of(name)[0] in names_of(each) for each in self.called)


def trace_of(played: Played, is_script: bool) -> Trace:
    trace, info = Trace(), played.run.info()
    said = list(_read(played, played.run, trace))
    if played.rehearsal.misfits:
        trace.error = played.rehearsal.misfits[0]
    elif info.status not in ENDED:
        trace.error = f"The run did not end. {played.run.needs() or played.obstacle or ''}".strip()
    elif info.status == RunStatus.HALTED:
        trace.answer = info.error
        trace.steps.append(f"The run halted: {_short(info.error)}")
    elif info.status != RunStatus.SUCCEEDED:
        trace.error = f"The run {info.status}: {info.error}"
    elif is_script and info.result == "" and said:  # it has no `return`
        trace.answer = said[-1]
    else:
        trace.answer = info.result
    return trace


def _read(played: Played, run: Run[Any], trace: Trace) -> Iterator[str]:
    """Fills in `trace`, and gives the notes and the agents' answers."""
    for step in run.steps():
        if words := _in_words(step):
            trace.steps.append(words)
        if step.kind == Kind.CHILD and step.child:
            yield from _read(played, played.rehearsal.client.get(step.child), trace)
        elif step.kind == Kind.NOTE and step.name == NOTE:
            yield step.input["text"]
        elif step.kind == Kind.MODEL and step.name == "model" and step.result and not step.result["refusals"]:
            yield step.result["message"].get("content") or ""
        elif step.kind == Kind.AGENT:
            trace.called.append(_agent_of(step))
            _note_aliases(step, trace)
        elif words and step.kind in (Kind.STEP, Kind.TOOL) and step.attempts:
            trace.called += [step.name, *trace.aliases.get(step.name, ())]
            if (run.id, step.key) in played.rehearsal.simulated:
                trace.simulated.append(step.name)


def _note_aliases(setup: StepInfo, trace: Trace) -> None:
    for tool in (setup.result or {}).get("tools", ()):
        if tool["name"] != wire_name(tool["step"]):
            trace.aliases[tool["step"]] = [tool["name"]]


def _in_words(step: StepInfo) -> str | None:
    outcome = f"gave {_short(step.result)}" if step.status == "succeeded" else f"{step.status}: {_short(step.error)}"
    match step.kind:
        case Kind.AGENT:
            return f"Agent {_agent_of(step)} was asked: {_short(step.input.get('prompt'))}"
        case Kind.MODEL if step.result and step.result["message"].get("content"):
            return f"Agent {_agent_of(step)} said: {_short(step.result['message']['content'])}"
        case Kind.STEP | Kind.TOOL if step.kind == Kind.TOOL or not _is_plumbing(step):
            approved = ", which a person approved," if step.approval and step.attempts else ""
            return f"The call {step.name}({_short(step.input)}){approved} {outcome}"
        case Kind.QUESTION:
            return f"A person was asked {_short(step.input.get('question'))} and {outcome}"
        case Kind.CHILD:
            return f"The workflow {step.name} was started with {_short(step.input)} and {outcome}"
        case Kind.NOTE if step.name in (NOTE, OBSERVE):
            return f"The script noted: {_short(step.input['text'])}"
        case Kind.TIMER:
            return "The run waited for a timer."
    return None


def _is_plumbing(step: StepInfo) -> bool:
    is_own = "/" in step.key and not {"setup", "definition", "session"}.isdisjoint(step.input)
    return step.name.startswith("loom:") or step.name.endswith(".look_up") or (step.name in _PLUMBING and is_own)


def _agent_of(step: StepInfo) -> str:
    return step.key.rpartition("/")[0].rpartition("/")[2].partition("#")[0]


def _short(value: Any) -> str:
    text = as_text(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}... ({len(text):,} characters in all)"
