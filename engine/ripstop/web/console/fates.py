"""What became of a call that a model asked for, in words. Many that are not made leave no step, only the reply."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from ripstop.agents.earlier_calls import REPEATED
from ripstop.agents.observations import NOT_MADE
from ripstop.agents.toolbox import DELEGATE, parse_arguments
from ripstop.errors import InvalidValue, KeyConflict, NotDone
from ripstop.guards.screening import describe
from ripstop.journal.lifecycle.steps import is_unknown
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.records import Kind, error_line
from ripstop.kernel.states import StepStatus
from ripstop.memory.steps import SAVE_FACT
from ripstop.tools.source import Tool
from ripstop.web.console.rounds import Surroundings, is_reply, name_of, number_of, scope_of

_NOT_MADE, _NOT_YET, _NOT_AGAIN = "Not made", "Not made yet", "Not made again"
_UNSURE = "May or may not have happened"


class Fate(NamedTuple):
    verdict: str
    why: str | None
    tone: Literal["bad", "wait"] = "bad"


class Unmade(NamedTuple):
    """`heard_in` is the step that learnt of a sub-agent's failure."""

    name: str
    arguments: Any
    fate: Fate
    heard_in: str | None = None


_REPEAT = Fate(_NOT_AGAIN, "It repeats an earlier call, and the model gets that one's outcome.", "wait")


def of_tool(step: StepRow) -> Fate | None:
    """None for a call that was made and gave its result."""
    decision, error = codec.loads(step.decision) or {}, codec.loads(step.error)
    match step.status:
        case StepStatus.SUCCEEDED if step.name == SAVE_FACT and _is_blocked(codec.loads(step.result)):
            return Fate("Not saved", "The guard found personal data in it.")
        case StepStatus.SUCCEEDED if step.business_key and not step.attempt:
            return Fate(_NOT_AGAIN, "An earlier call had the same business key, and this is its result.", "wait")
        case StepStatus.SUCCEEDED:
            return None
        case StepStatus.REJECTED:
            comment = f" Their comment: {decision['comment']}" if decision.get("comment") else ""
            return Fate(_NOT_MADE, f"{decision['by']} rejected it.{comment}")
        case StepStatus.EXPIRED:
            return Fate(_NOT_MADE, "Nobody approved it in time.")
        case StepStatus.FAILED if error["details"].get("happened"):
            return Fate("Made, but its result is unusable", error["message"], "wait")
        case StepStatus.FAILED if error["type"] == KeyConflict.__name__:
            return Fate(_NOT_MADE, error["message"])
        case StepStatus.FAILED | StepStatus.CANCELLED if step.unsure:
            return Fate(_UNSURE, error_line(step.error))
        case StepStatus.FAILED if error["type"] == NotDone.__name__:
            return Fate("Not done", error["message"])
        case StepStatus.FAILED:
            return Fate("Failed", error_line(step.error))
        case StepStatus.CANCELLED:
            return Fate("Cut short" if step.attempt else _NOT_MADE, "It was cancelled.")
        case StepStatus.HELD:
            return Fate(_NOT_YET, "It waits for approval.", "wait")
    if is_unknown(step):
        return Fate(_UNSURE, error_line(step.error))
    return Fate("Not finished" if step.attempt else _NOT_YET, error_line(step.error), "wait")


def _is_blocked(result: Any) -> bool:
    return isinstance(result, dict) and result.get("outcome") == "blocked"


def of_reply(step: StepRow, around: Surroundings) -> Fate | None:
    """Why a model's words were not taken as its answer."""
    if not is_reply(step):
        return None
    if blocked := _blocked(step, around):
        return Fate("Blocked", blocked)
    problem = codec.loads(step.result).get("problem")
    return Fate("Not taken as the answer", f"{problem[0].upper()}{problem[1:]}") if problem else None


def _blocked(reply: StepRow, around: Surroundings) -> str | None:
    findings = codec.loads(reply.result).get("findings")
    if not findings or around.spec_of(reply).get("pii") != "block":
        return None
    return f"The guard found {' and '.join(f'{describe(counts)} in {place}' for place, counts in findings.items())}."


def calls_of(step: StepRow) -> list[dict[str, Any]]:
    asked = codec.loads(step.result)["message"].get("tool_calls") if is_reply(step) else None
    return [call.get("function", {}) for call in asked or ()]


def of_calls_with_no_step(step: StepRow, around: Surroundings) -> Iterator[Unmade]:
    if not (calls := calls_of(step)):
        return
    accepted = []
    for call, refusal in zip(calls, codec.loads(step.result)["refusals"], strict=True):
        name, arguments = call.get("name") or "(no name)", _arguments(call)
        if refusal:
            yield Unmade(name, arguments, Fate(_NOT_MADE, f"The model was told: {refusal}"))
        else:
            accepted.append((name, arguments))
    if following := around.following(step):
        for (name, arguments), seen in zip(accepted, codec.loads(following.input)["observations"], strict=False):
            if seen.get("note", "").startswith(REPEATED):
                yield Unmade(name, arguments, _REPEAT._replace(tone="bad") if "error" in seen else _REPEAT)
            elif "step" not in seen and seen["error"].startswith(NOT_MADE):
                yield Unmade(name, arguments, Fate(_NOT_MADE, seen["error"].removeprefix(NOT_MADE)))
            elif "step" not in seen:
                yield Unmade(name, arguments, Fate("Failed", seen["error"].removeprefix("Error: ")), following.key)
    elif around.has_ended is not None:
        yield from _of_last_reply(accepted, step, around)


def _arguments(call: dict[str, Any]) -> Any:
    try:
        return parse_arguments(call)
    except InvalidValue:
        return call.get("arguments")


def _of_last_reply(calls: list[tuple[str, Any]], reply: StepRow, around: Surroundings) -> Iterator[Unmade]:
    """No step says which calls of a last reply were started, so each step is paired with a call of its tool."""
    tools = {tool["name"]: _maker(tool) for tool in around.spec_of(reply).get("tools", ())}
    left: dict[str, list[tuple[str, Any]]] = defaultdict(list)
    for name, arguments in calls:
        left[tools.get(name, name)].append((name, arguments))
    started, made = around.calls_after(reply), defaultdict(list)
    for step in around.calls_before(reply):
        made[_maker_of(step)].append(codec.loads(step.input))
    for step in started:
        made[maker := _maker_of(step)].append(stored := codec.loads(step.input))
        if own := left[maker]:
            own.remove(next((call for call in own if _agree(stored, call[1])), own[0]))
    otherwise = _why_not(reply, around, bool(started))
    for maker, unmade in left.items():
        for name, arguments in unmade:
            is_repeat = started and any(_agree(stored, arguments) for stored in made[maker])
            yield Unmade(name, arguments, _REPEAT if is_repeat else otherwise)


def _maker(tool: Tool) -> str:
    """The name of a tool's steps, or the start of a sub-agent's scope."""
    return f"{tool['origin']}#" if tool["source"] == DELEGATE else tool["step"]


def _maker_of(step: StepRow) -> str:
    return step.name if step.kind == Kind.TOOL else f"{name_of(scope_of(step.key))}#"


def _agree(stored: dict[str, Any] | None, written: dict[str, Any]) -> bool:
    """A step's arguments are validated, so a number may have become a Decimal's text."""
    return stored is not None and all(str(stored.get(name, value)) == str(value) for name, value in written.items())


def _why_not(reply: StepRow, around: Surroundings, some_started: bool) -> Fate:
    if _blocked(reply, around):
        return Fate(_NOT_MADE, "The guard blocked the reply that asked for it.")
    turn = codec.loads(reply.input).get("rounds", number_of(reply) - 1) + 1  # format 1 did not count them
    if not some_started and turn >= (most := around.spec_of(reply).get("max_turns", math.inf)):
        return Fate(_NOT_MADE, f"The agent had reached its limit of turns (max_turns={most}).")
    return Fate(_NOT_MADE, "The conversation ended first.") if around.has_ended else Fate(_NOT_YET, None, "wait")
