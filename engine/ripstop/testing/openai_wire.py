"""Puts a scripted message into OpenAI's wire format, with usage at about four characters a token."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ripstop.testing.loopback import Response, event

Json = dict[str, Any]

_CHARACTERS_PER_TOKEN = 4


def count_input(request: Json) -> int:
    return (
        sum(len(json.dumps(request[part], ensure_ascii=False)) for part in ("messages", "tools") if part in request)
        // _CHARACTERS_PER_TOKEN
    )


def within(message: Json, max_tokens: int | None) -> tuple[Json, int, bool]:
    """The part of `message` that a model would have written by `max_tokens`, its tokens, and whether it is cut."""
    text, calls = message.get("content") or "", message.get("tool_calls", [])
    size = len(text) + sum(len(call["function"]["name"] + call["function"]["arguments"]) for call in calls)
    tokens = size // _CHARACTERS_PER_TOKEN + 1
    if max_tokens is None or tokens <= max_tokens:
        return message, tokens, False
    room = max_tokens * _CHARACTERS_PER_TOKEN
    cut: Json = {"role": "assistant", "content": text[:room] or None}
    room -= len(text)
    for call in calls:
        if (room := room - len(call["function"]["name"])) < 0:
            break
        function = call["function"] | {"arguments": call["function"]["arguments"][:room]}
        cut.setdefault("tool_calls", []).append(call | {"function": function})
        room -= len(function["arguments"])
    return cut, max_tokens, True


def respond(request: Json, message: Json | None, reason: str, usage: tuple[int, int] | None, *, cut: bool) -> Response:
    """With no `message` the reply has no choices. If `cut`, it breaks off before its end."""
    head: Json = {"id": "scripted", "object": "chat.completion", "created": 1, "model": request["model"]}
    tail = {}
    if usage:
        tail["usage"] = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    if not request.get("stream"):
        choices = [{"index": 0, "message": message, "finish_reason": reason}] if message else []
        body = head | {"choices": choices} | tail
        return Response(body, headers={"Content-Length": str(len(json.dumps(body)) + 1)} if cut else {})
    head["object"] = "chat.completion.chunk"
    chunks: list[Json] = [{"choices": [{"index": 0, "delta": delta}]} for delta in _deltas(message)] if message else []
    if cut:
        return Response(pieces=[event(head | chunk) for chunk in chunks])
    if message:
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    if tail and request.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], **tail})
    return Response(pieces=[*(event(head | chunk) for chunk in chunks), "data: [DONE]\n\n"])


def words(text: str) -> list[str]:
    return re.findall(r"\S+\s*|\s+", text)


def _deltas(message: Json) -> Iterator[Json]:
    yield {name: value for name, value in message.items() if name not in ("content", "tool_calls")}
    for word in words(message.get("content") or ""):
        yield {"content": word}
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for word in words(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": word}}]}
