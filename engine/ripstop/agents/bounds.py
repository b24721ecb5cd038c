"""An upper bound on the input tokens of the next request, for a budget to reserve."""

from collections.abc import Callable
from typing import Any

from ripstop.agents.observations import NOT_MADE, as_text, render
from ripstop.agents.records import Observation, Reply, Setup, Turn
from ripstop.agents.transcript import outcome_of
from ripstop.agents.wire import sendable
from ripstop.models.tokens import MESSAGE_OVERHEAD, upper_bound

_NOTICE = 130  # bytes: that earlier messages were left out
_CUT = 80  # bytes: that a result was cut
_FRAME = 64  # tokens around a message's text: its role, and a template's marks for a result
_MENDING = 16  # bytes: a new id, or words for an empty reply
_MASKING = 2  # a label is at most this many times as long as what it hides


def first_bound(spec: Setup, additions: int) -> int:
    """The bound for the first request. `additions` bounds the session's history and the briefings."""
    return spec["bound"] + additions + _NOTICE


def next_bound(spec: Setup, reply: Reply, turn: Turn, result_of: Callable[[str], Any], model: int) -> int:
    """The size of the last request, by the provider's count if the model is the same, plus every new byte."""
    usage = reply["usage"]
    counted = usage["known"] and reply["asked"] == model
    calls = reply["message"].get("tool_calls", [])
    # Reasoning can be sent back in a form that is shorter than its tokens.
    said = max(upper_bound(sendable(reply["message"])) + MESSAGE_OVERHEAD, usage["output_tokens"] if counted else 0)
    told = [text_bound(NOT_MADE + refusal) for refusal in reply["refusals"] if refusal]
    told += [_observation_bound(spec, each, result_of) for each in turn["observations"]]
    told += [text_bound(turn["correction"])] if turn["correction"] else []
    # A result repeats its call's id or name.
    ids = sum(upper_bound(f"{call.get('id')}{call['function'].get('name')}") + _MENDING for call in calls)
    return (usage["input_tokens"] if counted else reply["bound"]) + said + sum(told) + ids + _MENDING + _NOTICE


def text_bound(text: str) -> int:
    """A bound on what a message with this text adds to a request."""
    return upper_bound(sendable(text)) + _FRAME


def _observation_bound(spec: Setup, observation: Observation, result_of: Callable[[str], Any]) -> int:
    outcome, note, cap = outcome_of(observation, result_of), observation.get("note"), spec["max_observation_chars"]
    if spec["pii"] != "mask":
        return text_bound(render(note, outcome, cap))
    # Where the masked text is cut is not known here, so its widest characters are taken to be before the cut.
    text = sendable(as_text(outcome))
    characters = min(_MASKING * len(text), cap)
    beyond_one_each = min(upper_bound(text) - len(text), (max(map(upper_bound, set(text))) - 1) * characters)
    return text_bound((note or "") * _MASKING) + characters + beyond_one_each + _CUT
