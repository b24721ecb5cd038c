"""The catalogue of tools, as a client sees it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ripstop.client.connection import Connection
from ripstop.client.info import _Info, moment
from ripstop.errors import Conflict, InvalidValue, NotFound, UsageError, suggestion
from ripstop.factory import catalogue
from ripstop.factory.records import Entry
from ripstop.factory.servers import list_all
from ripstop.kernel import codec
from ripstop.tools.remote import CONNECT_TIMEOUT

_MOST_EXAMPLES, _LONGEST_EXAMPLE = 200, 2000
_LOOK_EVERY = 0.05


@dataclass(frozen=True)
class ToolInfo(_Info):
    """`access` is what it seems to do: read, write or delete. Only `effect` and `needs_approval` bind its calls."""

    id: str
    name: str
    server: str
    category: str
    description: str
    parameters: dict[str, Any]
    access: str
    effect: str
    needs_approval: bool
    examples: list[str]
    approval: dict[str, Any] | None = None  # the terms of its rule


@dataclass(frozen=True)
class ServerInfo(_Info):
    """`problem` says why it was down when last asked. `served` is whether a running worker has it."""

    id: str
    tools: int
    problem: str | None
    served: bool
    listed_at: datetime | None


class Tools:
    """The tools of every MCP and REST server that a worker or an app's client has had. All tenants share them."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._journal = connection, connection.journal

    def refresh(self) -> list[ServerInfo]:
        """Ask the servers for their tools again: this process asks its own, and workers ask the others."""
        self._declare_own()
        catalogue.mark_stale(self._journal, [row.id for row in catalogue.states(self._journal)])
        return self.servers()

    def servers(self) -> list[ServerInfo]:
        return [
            ServerInfo(row.id, len(_entries(row)), codec.loads(row.problem), bool(row.served), moment(row.listed_at))
            for row in self._current()
        ]

    def categories(self) -> dict[str, list[ToolInfo]]:
        grouped: dict[str, list[ToolInfo]] = {}
        for tool in sorted(self.list(), key=lambda tool: tool.category):
            grouped.setdefault(tool.category, []).append(tool)
        return grouped

    def set_examples(self, tool: str, requests: Sequence[str]) -> ToolInfo:
        """Replace the requests that a tool is known to serve. `tool` is its id, or its name if no other has that."""
        self._require_operator("examples")
        texts = [requests] if isinstance(requests, str) else requests
        fits = isinstance(texts, Sequence) and len(texts) <= _MOST_EXAMPLES
        if not fits or not all(isinstance(text, str) and len(text) <= _LONGEST_EXAMPLE for text in texts):
            raise InvalidValue(
                f"Examples are a list of up to {_MOST_EXAMPLES} texts of {_LONGEST_EXAMPLE:,} characters."
            )
        id = self._find(tool).id
        catalogue.set_examples(self._journal, id, [*dict.fromkeys(filter(None, map(str.strip, texts)))])
        return self._find(id)

    def forget(self, server: str) -> None:
        """Take the tools of a server that is no longer used out of the catalogue."""
        self._require_operator("servers")
        states = {row.id: row for row in catalogue.states(self._journal)}
        if server not in states:
            raise NotFound(f"The catalogue has no server {server!r:.80}. {suggestion(str(server), states)}")
        if states[server].served or server in self._connection.servers:
            raise Conflict(f"Server {server} is in use. Take it out of the workers' sources, and restart them first.")
        catalogue.forget(self._journal, server)

    def _require_operator(self, what: str) -> None:
        if self._connection.tenant is not None:
            raise UsageError(f"All tenants share the catalogue, so only a client with no tenant can change its {what}.")

    def _find(self, tool: str) -> ToolInfo:
        tools, name = self.list(), str(tool).strip()
        if not (found := [each for each in tools if name in (each.id, each.name)]):
            raise NotFound(f"There is no tool {name!r:.80}. {suggestion(name[:80], (each.name for each in tools))}")
        if len(found) > 1:
            raise InvalidValue(f"Several tools are called {name}. Give one of: {', '.join(each.id for each in found)}.")
        return found[0]

    def _declare_own(self) -> None:
        """Mark this process's servers as outdated, once, unless a running worker has them and so keeps their lists."""
        connection = self._connection
        if connection.servers and not connection.declared_servers:
            served = {row.id for row in catalogue.states(self._journal) if row.served}
            catalogue.mark_stale(self._journal, [id for id in connection.servers if id not in served])
            connection.declared_servers.update(connection.servers)

    def _current(self) -> list[catalogue.Listing]:
        """The servers, once each list that is out of date has been made anew, where some process can do that."""
        self._declare_own()
        own = self._connection.servers
        outdated = [row for row in catalogue.states(self._journal) if row.answered < row.version]
        theirs = {row.id: row.version for row in outdated if row.served and row.id not in own}
        catalogue.ask(self._journal, [*theirs])
        if mine := {row.id: row.version for row in outdated if row.id in own}:
            catalogue.answer(self._journal, mine, list_all([own[id] for id in mine]))
        deadline = time.monotonic() + 2 * CONNECT_TIMEOUT
        while theirs and time.monotonic() < deadline:
            if not any(row.served and row.answered < theirs.get(row.id, 0) for row in catalogue.states(self._journal)):
                break
            time.sleep(_LOOK_EVERY)
        return catalogue.servers(self._journal)

    # Last, since it hides the built-in `list` from the annotations after it.
    def list(self, *, category: str | None = None) -> list[ToolInfo]:
        """By server. The first call after a worker has started may wait while its servers are asked."""
        rows, examples = self._current(), catalogue.examples(self._journal)
        tools = [ToolInfo(**entry, examples=examples.get(entry["id"], [])) for row in rows for entry in _entries(row)]
        wanted = (
            None if category is None else " ".join(str(category).lower().replace("-", " ").replace("_", " ").split())
        )
        return [tool for tool in tools if wanted in (None, tool.category)]


def _entries(server: catalogue.Listing) -> list[Entry]:
    return codec.loads(server.tools) or []
