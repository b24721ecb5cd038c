"""Fits a request to what providers really take: its tools, its output schema and its messages."""

import hashlib
import logging
import re
from functools import cache
from typing import Any

from ripstop.models.failures import ModelError
from ripstop.models.providers import OLLAMA, ModelInfo, listing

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
_PLAIN_KEYWORDS = {"type", "title", "description", "properties", "required", "items", "enum", "additionalProperties"}
_MAX_PROPERTIES = 20  # Anthropic refuses a schema with many more optional ones
_SIGNATURE_MARK = "__thought__"  # LiteLLM keeps Gemini's signature in the call id, after this
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{0,40}")  # Anthropic limits the characters, and OpenAI the length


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
    """An `items` for a tuple. LiteLLM sends Gemini only `items`, and sends "object" if that allows anything."""
    kinds = [each.get("type") if isinstance(each, dict) else None for each in places]
    if not kinds or not all(kind in _SCALARS for kind in kinds):
        return {}
    choices = [{"type": kind} for kind in dict.fromkeys(kinds)]
    return choices[0] if len(choices) == 1 else {"anyOf": choices}


def after_refusal(info: ModelInfo, request: dict[str, Any], error: ModelError) -> dict[str, Any] | None:
    """`request` without what was refused, if it can do without. A refusal is free, so one reservation covers both."""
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


def response_format(info: ModelInfo, schema: dict[str, Any] | None, *, with_tools: bool) -> dict[str, Any] | None:
    """Asks the provider to keep to `schema`, where that is safe. The caller validates the reply either way."""
    if not schema or schema.get("type") != "object" or not _is_safe(info, schema, with_tools):
        return None
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": spelled_out(schema)}}


def _is_safe(info: ModelInfo, schema: dict[str, Any], with_tools: bool) -> bool:
    if info["gateway"] and info["gateway"].get("base_url"):
        return False  # nothing says what this server can do
    provider, listed = info["provider"], listing(info["model"])
    if provider == "openai":  # outside strict mode it takes nearly any schema, and still calls tools
        return bool(listed.get("supports_response_schema"))
    # Elsewhere a schema keeps the model from calling tools, and only part of JSON Schema is understood.
    if with_tools or not _is_plain(schema) or str(schema).count("'type'") > _MAX_PROPERTIES:
        return False
    if provider == "anthropic":  # on older models LiteLLM forces a call to a tool of its own
        return bool(listed.get("supports_native_structured_output"))
    return provider == OLLAMA or (provider == "gemini" and bool(listed.get("supports_response_schema")))


def _is_plain(schema: Any) -> bool:
    if not isinstance(schema, dict) or not schema.keys() <= _PLAIN_KEYWORDS or schema.get("additionalProperties"):
        return False
    if schema.get("type") == "object":
        return bool(schema.get("properties")) and all(map(_is_plain, schema["properties"].values()))
    return _is_plain(schema.get("items")) if schema.get("type") == "array" else isinstance(schema.get("type"), str)


def portable(message: dict[str, Any]) -> dict[str, Any]:
    """`message` with only the fields that every provider knows. A call and its result get the same new id."""
    plain = {"role": message["role"], "content": _content(message.get("content"))}
    if "name" in message:
        plain["name"] = message["name"]
    if "tool_call_id" in message:
        plain["tool_call_id"] = _call_id(message["tool_call_id"])
    if message.get("tool_calls"):
        plain["tool_calls"] = [_call(call) for call in message["tool_calls"]]
    elif plain["content"] is None:
        plain["content"] = ""
    return plain


def _content(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    return [part for part in content if part.get("type") not in ("thinking", "redacted_thinking")] or None


def _call(call: dict[str, Any]) -> dict[str, Any]:
    function = {field: call["function"].get(field, "") for field in ("name", "arguments")}
    return {"id": _call_id(call.get("id", "")), "type": "function", "function": function}


def _call_id(id: str) -> str:
    bare = id.partition(_SIGNATURE_MARK)[0]
    if _PLAIN_ID.fullmatch(bare):
        return bare
    return "call_" + hashlib.sha256(bare.encode(errors="surrogatepass")).hexdigest()[:24]
