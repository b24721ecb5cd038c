"""Rebuilds a model's request from the journal, where each message is stored once."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ripstop.agents.records import Observation, Reply, Spec, Task, Turn
from ripstop.agents.toolbox import parse_arguments
from ripstop.errors import InvalidValue
from ripstop.kernel.current import Recorded
from ripstop.models.completion import Message
from ripstop.tools.source import Tool, wire_name

_UNSENDABLE = re.compile("[\0\ud800-\udfff]")


def build_messages(turn: Turn, journal: Mapping[str, Recorded]) -> list[Message]:
    """The conversation up to `turn`. Every call in it has an id of its own, and is followed by its result."""
    messages = _opening(*journal[turn["setup"]])
    used_ids: set[str] = set()
    for reply, following in _history(turn, journal):
        message = _mended(reply["message"], used_ids)
        messages.append(message)
        observations = iter(following["observations"])
        for call, refusal in zip(message.get("tool_calls", []), reply["refusals"], strict=True):
            content = f"Error: the call was not made. {refusal}" if refusal else _content(next(observations), journal)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
        if following["correction"]:
            messages.append({"role": "user", "content": following["correction"]})
    return [_sendable(message) for message in messages]


def describe_tools(tools: list[Tool]) -> list[dict[str, Any]]:
    """The tools as LiteLLM takes them."""
    functions = ({"name": t["name"], "description": t["description"], "parameters": t["parameters"]} for t in tools)
    return [{"type": "function", "function": _sendable(function)} for function in functions]


def _opening(task: Task, spec: Spec) -> list[Message]:
    instructions = spec["instructions"]
    if task["output"] is not None:
        schema = json.dumps(task["output"], ensure_ascii=False)
        instructions += f"\n\nGive your final answer as JSON alone, with no other text, that fits this schema: {schema}"
    system = [{"role": "system", "content": instructions.strip()}] if instructions.strip() else []
    return [*system, {"role": "user", "content": task["prompt"]}]


def _history(turn: Turn, journal: Mapping[str, Recorded]) -> Iterator[tuple[Reply, Turn]]:
    """Each earlier reply with what followed it, oldest first."""
    history: list[tuple[Reply, Turn]] = []
    while turn["after"] is not None:
        earlier, reply = journal[turn["after"]]
        history.append((reply, turn))
        turn = earlier
    return reversed(history)


def _mended(message: Message, used_ids: set[str]) -> Message:
    """A reply in a form that providers take back. A sound one is unchanged."""
    if calls := message.get("tool_calls"):
        return message | {"tool_calls": [_mended_call(call, used_ids) for call in calls]}
    content = message.get("content") or ""
    return {key: value for key, value in message.items() if key != "tool_calls"} | {
        "content": content if content.strip() else "(no reply)"
    }


def _mended_call(call: dict[str, Any], used_ids: set[str]) -> dict[str, Any]:
    spare_ids = (f"call{number:05}" for number in itertools.count(len(used_ids)))
    id = next(each for each in itertools.chain([call.get("id")], spare_ids) if each and each not in used_ids)
    used_ids.add(id)
    function = call.get("function", {})
    try:
        arguments = function["arguments"] if parse_arguments(function) else "{}"
    except InvalidValue:
        arguments = "{}"
    return call | {
        "id": id,
        "function": function | {"name": wire_name(function.get("name", "")), "arguments": arguments},
    }


def _content(observation: Observation, journal: Mapping[str, Recorded]) -> str:
    if "error" in observation:
        outcome = observation["error"]
    else:
        result = journal[observation["step"]].result
        outcome = result if isinstance(result, str) and result else json.dumps(result, ensure_ascii=False)
    return f"{observation['note']}\n{outcome}" if "note" in observation else outcome


def _sendable(value: Any) -> Any:
    """A lone surrogate cannot be encoded, and some providers refuse NUL. The journal keeps the original."""
    if isinstance(value, str):
        return _UNSENDABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {_sendable(key): _sendable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_sendable(item) for item in value]
    return value
