"""One request to a model, with no retries of its own: each retry is a step."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypedDict

from ripstop.models.failures import ModelError, model_error
from ripstop.models.library import load_litellm
from ripstop.models.override import current_override
from ripstop.models.prices import as_text
from ripstop.models.providers import ModelInfo, describe, destination
from ripstop.models.requests import after_refusal, offered_tools, response_format

Message = dict[str, Any]

REQUEST_TIMEOUT = 600.0
_WITHOUT_STREAMS = 600.0  # seconds that a model which failed to stream is asked for whole replies
_ABOUT_STREAMS = re.compile(r"\bstream", re.IGNORECASE)
_streams_again_at: dict[str, float] = {}  # by model


class Usage(TypedDict):
    tokens: int
    input_tokens: int  # including cached ones
    output_tokens: int  # including reasoning
    usd: str | None  # None for a model with no known price
    known: bool  # False when the provider reported none: the counts are then 0, and `usd` None


class Completion(TypedDict):
    message: Message  # whole, since providers want their own fields back unchanged
    finish_reason: str | None
    usage: Usage


def complete(
    model: str | ModelInfo,
    messages: list[Message],
    *,
    on_text: Callable[[str], object] | None = None,
    output_schema: dict[str, Any] | None = None,
    **options: Any,
) -> Completion:
    """Ask `model` once, or raise ModelError. `options` are LiteLLM's; those that are None are left to the provider.

    `on_text` is given the reply's text piece by piece as it comes. `output_schema` is passed on only where that is
    safe, so the caller still asks for the format in words and validates the reply.
    """
    info = describe(model) if isinstance(model, str) else model
    wanted = response_format(info, output_schema, with_tools=bool(options.get("tools")))
    request = {"timeout": REQUEST_TIMEOUT} | {
        name: value for name, value in {"response_format": wanted, **options}.items() if value is not None
    }
    request |= {"messages": messages, "max_retries": 0, **destination(info)}
    if tools := options.get("tools"):
        request["tools"] = offered_tools(info, tools)
    response = _ask_streaming(info, request, on_text) if on_text else _ask(info, request)
    if not response or not response.choices:
        raise ModelError(f"{info['model']} sent a reply with no choices.", transient=True)
    choice, usage = response.choices[0], _usage(info, response)
    reason = _finish_reason(choice, usage, options.get("max_tokens") or info["max_output_tokens"])
    return {"message": _message(choice), "finish_reason": reason, "usage": usage}


def _ask(info: ModelInfo, request: dict[str, Any]) -> Any:
    litellm = load_litellm()
    try:
        return litellm.completion(**request)
    except Exception as error:  # not all that LiteLLM raises has a common base
        failure = model_error(info["model"], error, key=request.get("api_key"), answered=False)
    if amended := after_refusal(info, request, failure):
        return _ask(info, amended)
    raise failure


def _ask_streaming(info: ModelInfo, request: dict[str, Any], on_text: Callable[[str], object]) -> Any:
    """Watching a run must not make it fail, so a server that cannot stream is asked for a whole reply."""
    if time.monotonic() >= _streams_again_at.get(info["model"], 0):
        try:
            return _stream(info, request, on_text)
        except ModelError as error:
            refused = error.details["status"] in (400, 422) and _ABOUT_STREAMS.search(str(error))
            if refused or error.details.get("silent"):
                _streams_again_at[info["model"]] = time.monotonic() + _WITHOUT_STREAMS
            if not (refused and error.details["unbilled"]):  # another try needs its own budget reservation
                raise
    response = _ask(info, request)
    if response and response.choices and (text := response.choices[0].message.content):
        on_text(text)
    return response


def _stream(info: ModelInfo, request: dict[str, Any], on_text: Callable[[str], object]) -> Any:
    stream = _ask(info, request | {"stream": True, "stream_options": {"include_usage": True}})
    chunks: list[Any] = []
    try:
        while True:
            try:
                chunk = next(stream, None)
            except Exception as error:
                raise model_error(info["model"], error, key=request.get("api_key"), answered=bool(chunks)) from None
            if chunk is None:
                break
            chunks.append(chunk)
            if chunk.choices and (text := chunk.choices[0].delta.content):
                on_text(text)
    finally:
        stream.close()
    # Left alone, LiteLLM would report "stop" for a stream that was cut, and guess the usage that was not sent.
    if not (stream.received_finish_reason or stream.intermittent_finish_reason or stream.received_any_finish_reason):
        if not any(each.delta.content or each.delta.tool_calls for chunk in chunks for each in chunk.choices):
            raise ModelError(f"{info['model']} was asked to stream, and streamed nothing.", transient=True, silent=True)
        raise ModelError(f"{info['model']} broke off in the middle of its reply.", transient=True)
    response = load_litellm().stream_chunk_builder(chunks, request["messages"])
    if response and not any(getattr(getattr(each, "usage", None), "prompt_tokens", 0) for each in stream.chunks):
        response.usage = None
    return response


def _finish_reason(choice: Any, usage: Usage, limit: int | None) -> str | None:
    """For Gemini and Ollama, LiteLLM says "tool_calls" even of a reply that ran out of tokens among its calls."""
    reason: str | None = choice.finish_reason
    return "length" if reason == "tool_calls" and limit and usage["output_tokens"] >= limit else reason


def _message(choice: Any) -> Message:
    """The message without the empty fields that LiteLLM adds, which differ between a stream and a whole reply."""
    message: Message = choice.message.model_dump(exclude_none=True)
    fields = message.pop("provider_specific_fields", {})
    if fields := {name: value for name, value in fields.items() if value is not None}:
        message["provider_specific_fields"] = fields
    for call in message.get("tool_calls", ()):
        call.pop("index", None)
    message = {name: value for name, value in message.items() if value not in ("", [])}
    return message if "tool_calls" in message else {"content": "", **message}


def _usage(info: ModelInfo, response: Any) -> Usage:
    reported = getattr(response, "usage", None)
    read = getattr(reported, "prompt_tokens", 0) or 0
    if read <= 0:  # no real request is empty
        return Usage(tokens=0, input_tokens=0, output_tokens=0, usd=None, known=False)
    # Some servers count reasoning only in the total.
    written = max(response.usage.completion_tokens or 0, (response.usage.total_tokens or 0) - read, 0)
    usd = _cost(info, response, read, written)
    return Usage(tokens=read + written, input_tokens=read, output_tokens=written, usd=usd, known=True)


def _cost(info: ModelInfo, response: Any, read: int, written: int) -> str | None:
    if info["input_usd"] is None or info["output_usd"] is None:
        return None
    highest = read * Decimal(info["input_usd"]) + written * Decimal(info["output_usd"])
    if highest and "input_usd" not in (info["gateway"] or {}) and not current_override.get():
        response.usage.completion_tokens = written
        with suppress(Exception):  # LiteLLM knows discounts and tiers; where it fails, the highest price stands
            costs = load_litellm().cost_per_token(
                info["model"],
                read,
                written,
                usage_object=response.usage,
                service_tier=getattr(response, "service_tier", None),
            )
            return as_text(sum(costs) or highest)
    return as_text(highest)
