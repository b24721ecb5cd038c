"""Decides when a provider may be asked to hold its reply to a schema. The caller validates the reply either way."""

from typing import Any

from ripstop.models.providers import OLLAMA, ModelInfo, listing
from ripstop.models.requests import spelled_out

_PLAIN_KEYWORDS = {"type", "title", "description", "properties", "required", "items", "enum", "additionalProperties"}
_MAX_PROPERTIES = 20  # Anthropic refuses a schema with many more optional ones


def response_format(info: ModelInfo, schema: dict[str, Any] | None, *, with_tools: bool) -> dict[str, Any] | None:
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
