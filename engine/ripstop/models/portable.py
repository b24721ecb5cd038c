"""Makes one provider's messages fit to send to another."""

import hashlib
import re
from typing import Any

_SIGNATURE_MARK = "__thought__"  # LiteLLM keeps Gemini's signature in the call id, after this
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{0,40}")  # Anthropic limits the characters, and OpenAI the length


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
