"""Fits a request to what providers really take: before it is sent, and after a refusal that a change can cure."""

import logging
import re
from functools import cache
from typing import Any

from ripstop.models.failures import ModelError
from ripstop.models.portable import portable
from ripstop.models.providers import ModelInfo

log = logging.getLogger("ripstop.models")

_ONE_OR_MORE_SCHEMAS = {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"}
_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}
_SCALARS = ("string", "integer", "number", "boolean", "null")
_NO_TEMPERATURE = re.compile(r"(n't|not) support temperature|Unsupported (value|parameter): \W*temperature")
_STALE_REASONING = re.compile(
    r"Invalid `signature` in `thinking`|`redacted_thinking` blocks .{0,40}cannot be modified"  # Anthropic
    r"|invalid_encrypted_content|Item with id \W*rs_"  # OpenAI
    r"|corrupted thought signature|thought signature is not valid",  # Gemini
    re.IGNORECASE,
)


def offered_tools(info: ModelInfo, tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    # Unless told otherwise, OpenAI's Responses API makes every parameter required, and the model invents the values.
    lenient = {"strict": False} if info["provider"] in ("openai", "azure") else {}
    functions = (tool["function"] for tool in tools)
    return [
        {"type": "function", "function": each | lenient | {"parameters": spelled_out(each.get("parameters", {}))}}
        for each in functions
    ]


def spelled_out(schema: dict[str, Any]) -> dict[str, Any]:
    """An object's schema, with what JSON Schema may leave out and OpenAI demands: `properties`, and arrays' `items`."""
    return {"type": "object", "properties": {}, **_with_items(schema)}


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = schema | {key: _with_items(schema[key]) for key in _ONE_OR_MORE_SCHEMAS & schema.keys()}
    for key in _NAMED_SCHEMAS & schema.keys():
        if isinstance(schema[key], dict):
            schema[key] = {name: _with_items(each) for name, each in schema[key].items()}
    if isinstance(schema.get("items"), list):  # a tuple, as older drafts write it
        schema["prefixItems"] = schema.pop("items")
    kind = schema.get("type")
    if "items" not in schema and "array" in (kind if isinstance(kind, list) else [kind]):
        schema["items"] = _any_of(schema.get("prefixItems") or [])
    return schema


def _any_of(places: list[Any]) -> dict[str, Any]:
    """Gemini is told only `items`, and is told "object" where that allows anything."""
    kinds = [each.get("type") if isinstance(each, dict) else None for each in places]
    if not kinds or not all(kind in _SCALARS for kind in kinds):
        return {}
    choices = [{"type": kind} for kind in dict.fromkeys(kinds)]
    return choices[0] if len(choices) == 1 else {"anyOf": choices}


def after_refusal(info: ModelInfo, request: dict[str, Any], error: ModelError) -> dict[str, Any] | None:
    """`request` without what was refused, if it can do without. A refusal is free, so the same hold covers both."""
    if not error.details["unbilled"]:
        return None
    if "temperature" in request and _NO_TEMPERATURE.search(str(error)):
        _warn_of_temperature(info["model"])
        return {name: value for name, value in request.items() if name != "temperature"}
    if _STALE_REASONING.search(str(error)):  # signed for a conversation that has since been shortened or masked
        plain = [portable(message) for message in request["messages"]]
        return None if plain == request["messages"] else request | {"messages": plain}
    return None


@cache
def _warn_of_temperature(model: str) -> None:
    log.warning("%s takes no temperature, so it is asked without one.", model)
