"""An MCP server as a source of tools."""

import base64
import hashlib
import json
import mimetypes
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, Literal, Unpack
from urllib.parse import urlsplit

from ripstop.base import private_files
from ripstop.base.credentials import Secret, expand
from ripstop.base.durations import Duration
from ripstop.errors import UsageError
from ripstop.kernel.records import Effect
from ripstop.kernel.signatures import Arguments
from ripstop.tools.endpoint import Endpoint, checked_values, filled, filled_command
from ripstop.tools.failures import ToolError
from ripstop.tools.remote import Listed, RemoteSource
from ripstop.tools.rules import RuleOptions

if TYPE_CHECKING:
    import mcp_types

    from ripstop.tools.mcp_connection import Connection, Transport


class McpServer(RemoteSource):
    """A server at `url`, or one that each worker starts with `command` on first use and talks to over stdio.

    `timeout` bounds one call. `trusted` believes the server's read-only and idempotent annotations.
    `save_to` is a folder for the images, audio and files in its results.
    """

    is_server = True

    def __init__(
        self,
        name: str,
        command: Sequence[str | os.PathLike[str]] | str | None = None,
        *,
        url: str | Secret | None = None,
        transport: Literal["http", "sse"] | None = None,
        headers: Mapping[str, str | Secret] | None = None,
        env: Mapping[str, str | Secret] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout: Duration = "60s",
        trusted: bool = False,
        save_to: str | os.PathLike[str] | None = None,
        **rules: Unpack[RuleOptions],
    ) -> None:
        super().__init__("mcp", name, timeout, **rules)
        if (command is None) == (url is None):
            raise UsageError(f"MCP server {name} needs either command= or url=, and not both.")
        unused = {"headers": headers, "transport": transport} if url is None else {"env": env, "cwd": cwd}
        if wrong := [option for option, value in unused.items() if value]:
            raise UsageError(f"{wrong[0]}= of {name} is only for a server with {'command' if url else 'url'}=.")
        if transport not in (None, "http", "sse"):
            raise UsageError(f'transport= of {name} is {transport!r}. Write "http" or "sse".')
        if not isinstance(trusted, bool):
            raise UsageError(f"trusted= of {name} is {trusted!r}. Write True or False.")
        self._endpoint = None if url is None else Endpoint(name, url, headers)
        self._command = [] if command is None else _words(command, name)
        self._env = checked_values(env, f"env= of {name}")
        self._cwd = None if cwd is None else os.fspath(cwd)
        self._save_to = None if save_to is None else Path(save_to).expanduser().absolute()
        self._transport, self._trusted = transport, trusted
        self._lock = Lock()
        self._connection: Connection | None = None

    def __repr__(self) -> str:
        return f"<MCP server {self.name}>"

    def close(self) -> None:
        """End this process's connection, and its copy of the server. The next call makes another."""
        if self._connection:
            self._connection.close()

    def _connected(self) -> "Connection":
        from ripstop.tools.mcp_connection import Connection

        with self._lock:
            self._connection = self._connection or Connection(self.name, self._new_transport)
            return self._connection

    def _new_transport(self) -> "Transport":
        from ripstop.tools.mcp_http import HttpTransport
        from ripstop.tools.mcp_stdio import StdioTransport

        if self._endpoint is None:
            cwd = self._cwd and os.path.expanduser(expand(self._cwd))
            return StdioTransport(self.name, filled_command(self._command), filled(self._env), cwd)
        url = self._endpoint.url()
        sse = self._transport == "sse" if self._transport else urlsplit(url).path.rstrip("/").endswith("/sse")
        return HttpTransport(url, self._endpoint.headers(), sse=sse)

    def _list(self, *, fresh: bool) -> list[Listed]:
        return [
            Listed(tool.name, tool.description or "", tool.input_schema, self._effect(tool), _claims_to_read(tool))
            for tool in self._connected().tools(fresh=fresh)
            if not (tool.execution and tool.execution.task_support == "required")
        ]

    def _effect(self, tool: "mcp_types.Tool") -> Effect:
        if not self._trusted or (hints := tool.annotations) is None:
            return "once"
        if hints.read_only_hint and not hints.destructive_hint:
            return "read"
        return "idempotent" if hints.idempotent_hint else "once"

    def _send(self, tool: str, arguments: Arguments) -> Any:
        result = self._connected().call(tool, arguments, self.timeout)
        value = value_of(result, self._save_to)
        if result.is_error:
            raise ToolError(str(value or "The server gave no reason."))
        return value


def _claims_to_read(tool: "mcp_types.Tool") -> bool | None:
    if (hints := tool.annotations) is None:
        return None
    return False if hints.destructive_hint else hints.read_only_hint


def _words(command: Sequence[str | os.PathLike[str]] | str, server: str) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else [str(word) for word in command]
    except ValueError:  # an unclosed quote
        words = []
    if not words or not words[0]:
        raise UsageError(f"command= of {server} names no program. Write the program and its arguments as a list.")
    return words


def value_of(result: Any, save_to: Path | None) -> Any:
    """An MCP result as one JSON value: its structured content, its text, or both if they say different things."""
    text = "\n".join(_as_text(block, save_to) for block in result.content)
    data = result.structured_content
    if data is None or any(_binary(block) is not None for block in result.content):  # `data` would repeat the bytes
        return text
    if isinstance(data, dict) and len(data) == 1:
        [(key, only)] = data.items()
        if only == text or (key == "result" and not _is_json_of(text, data)):  # MCP wraps a value that is not an object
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
