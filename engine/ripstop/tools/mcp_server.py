"""An MCP server as a source of tools."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING, Any, Unpack

from ripstop.durations import Duration
from ripstop.errors import NotDone, OutcomeUnknown, UsageError
from ripstop.kernel.records import Effect
from ripstop.kernel.signatures import Arguments
from ripstop.redaction import MASK
from ripstop.tools.remote import Listed, RemoteSource, ToolError
from ripstop.tools.rules import RuleOptions

if TYPE_CHECKING:
    import mcp_types

    from ripstop.tools.mcp_connection import Connection

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|AUTH|CREDENTIAL|COOKIE|DSN", re.IGNORECASE)
_URL_WITH_LOGIN = re.compile(r"://[^/\s]*@")
_SHORTEST_SECRET = 6  # shorter values would match ordinary words


class McpServer(RemoteSource):
    """A server that each worker starts with `command` on first use, and talks to over stdio.

    `timeout` bounds one call. `trusted` believes the server's read-only and idempotent annotations.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | os.PathLike[str]] | str,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout: Duration = "60s",
        trusted: bool = False,
        **rules: Unpack[RuleOptions],
    ) -> None:
        super().__init__("mcp", name, timeout, **rules)
        self._command = shlex.split(command) if isinstance(command, str) else [str(part) for part in command]
        if not self._command:
            raise UsageError(f"command= of {name} is empty. Write the program and its arguments as a list.")
        self._env = dict(env or {})
        if wrong := [variable for variable, value in self._env.items() if not isinstance(value, str)]:
            raise UsageError(f"env= of {name} gives {wrong[0]} a value that is not text. Is that variable set?")
        self._secrets = [
            value for key, value in self._env.items() if _SECRET_NAME.search(key) or _URL_WITH_LOGIN.search(value)
        ]
        self._cwd = None if cwd is None else os.fspath(cwd)
        self._trusted = trusted
        self._lock = Lock()

    def __repr__(self) -> str:
        return f"<MCP server {self.name}>"

    def close(self) -> None:
        """Stop this process's copy of the server. The next call starts another."""
        with self._connected() as connection:
            connection.close()

    @cached_property
    def _connection(self) -> "Connection":
        from ripstop.tools.mcp_connection import Connection, StdioTransport

        return Connection(self.name, lambda: StdioTransport(self._command, self._env, self._cwd))

    @contextmanager
    def _connected(self) -> Iterator["Connection"]:
        """The connection, with the environment's values kept out of the errors that it raises."""
        with self._lock:
            connection = self._connection
        try:
            yield connection
        except (NotDone, OutcomeUnknown, ToolError) as error:
            error.args = (_mask(str(error), self._env.values()),)
            raise

    def _list(self, *, fresh: bool) -> list[Listed]:
        with self._connected() as connection:
            tools = connection.tools(fresh=fresh)
        return [
            Listed(tool.name, _mask(tool.description or "", self._secrets), tool.input_schema, self._effect(tool))
            for tool in tools
            if not (tool.execution and tool.execution.task_support == "required")
        ]

    def _effect(self, tool: "mcp_types.Tool") -> Effect:
        if not self._trusted or tool.annotations is None:
            return "once"
        return (
            "read" if tool.annotations.read_only_hint else "idempotent" if tool.annotations.idempotent_hint else "once"
        )

    def _send(self, tool: str, arguments: Arguments) -> Any:
        with self._connected() as connection:
            result = connection.call(tool, arguments, self.timeout)
            content = "\n".join(map(_as_text, result.content)) if result.content else result.structured_content
            if result.is_error:
                raise ToolError(str(content or "The server gave no reason."))
        return _mask(content, self._secrets)


def _as_text(block: Any) -> str:
    part = getattr(block, "resource", block)
    if isinstance(text := getattr(part, "text", None), str):
        return text
    facts = (block.type, getattr(part, "mime_type", None), getattr(part, "uri", None))
    return f"[{', '.join(str(fact) for fact in facts if fact)}]"


def _mask(value: Any, secrets: Iterable[str]) -> Any:
    if isinstance(value, dict):
        return {key: _mask(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_mask(item, secrets) for item in value]
    if isinstance(value, str):
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                value = value.replace(secret, MASK)
    return value
