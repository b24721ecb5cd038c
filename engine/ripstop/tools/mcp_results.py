"""Turns the content of an MCP result into one JSON value, which the journal can keep and a model can read."""

import base64
import hashlib
import json
import mimetypes
from contextlib import suppress
from pathlib import Path
from typing import Any

from ripstop.base import private_files


def value_of(result: Any, save_to: Path | None) -> Any:
    """The structured content, the text, or both where each says something of its own."""
    text = "\n".join(_as_text(block, save_to) for block in result.content)
    data = result.structured_content
    if data is None or any(_binary(block) is not None for block in result.content):  # `data` would repeat the bytes
        return text
    if isinstance(data, dict) and len(data) == 1:
        [(key, only)] = data.items()
        if only == text or (key == "result" and not _is_json_of(text, data)):  # a wrapper round what is no object
            return only
    return data if not text or _is_json_of(text, data) else {"text": text, "data": data}


def _is_json_of(text: str, data: Any) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(json.loads(text) == data)
    return False


def _binary(block: Any) -> str | None:
    return getattr(block, "data", None) or getattr(getattr(block, "resource", None), "blob", None)


def _as_text(block: Any, save_to: Path | None) -> str:
    part = getattr(block, "resource", block)
    if isinstance(text := getattr(part, "text", None), str):
        return text
    facts = [block.type, *(getattr(part, fact, None) for fact in ("name", "mime_type", "uri", "description"))]
    if (encoded := _binary(block)) is not None:
        try:
            content = base64.b64decode(encoded)
            facts += [f"{len(content):,} bytes", _save(content, part.mime_type, save_to) if save_to else "not shown"]
        except (ValueError, OSError) as error:  # the call itself has worked
            facts.append(f"not kept: {error}")
    return f"[{', '.join(str(fact) for fact in facts if fact)}]"


def _save(content: bytes, mime_type: str | None, folder: Path) -> str:
    """The name comes from the content, so the server picks no path and overwrites nothing."""
    path = folder / (hashlib.sha256(content).hexdigest()[:32] + (mimetypes.guess_extension(mime_type or "") or ".bin"))
    private_files.write(path, content)
    return f"saved as {path}"
