"""Puts messages into a form that every provider takes."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ripstop.agents.toolbox import parse_arguments
from ripstop.errors import InvalidValue
from ripstop.models.completion import Message
from ripstop.tools.source import wire_name

_UNSENDABLE = re.compile("[\0\ud800-\udfff]")


def mend(messages: Iterable[Message]) -> list[Message]:
    """Repair malformed messages. Each call gets a unique id, and its result gets the same one."""
    mended: list[Message] = []
    used_ids: set[str] = set()
    open_ids: Iterator[str] = iter(())
    for message in messages:
        if message["role"] == "assistant":
            message = _mended_reply(message, used_ids)
            open_ids = (call["id"] for call in message.get("tool_calls", []))
        elif message["role"] == "tool":
            message = message | {"tool_call_id": next(open_ids)}
        mended.append(sendable(message))
    return mended


def _mended_reply(message: Message, used_ids: set[str]) -> Message:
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


def sendable(value: Any) -> Any:
    """Replace lone surrogates, which cannot be encoded, and NUL, which some providers refuse."""
    if isinstance(value, str):
        return _UNSENDABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {sendable(key): sendable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [sendable(item) for item in value]
    return value
