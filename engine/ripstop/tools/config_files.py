"""Reads the JSON files in which people list their MCP and REST servers."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ripstop.base.typed import json_files
from ripstop.errors import InvalidValue, UsageError
from ripstop.tools.remote import RemoteSource

_MOST_SERVERS = 200
_MCP_SECTIONS = ("mcpServers", "mcp_servers", "servers")
_EDITOR_VARIABLE = re.compile(r"\$\{(workspaceFolder|userHome|input:[^{}]+)\}")


def load_servers(path: str | os.PathLike[str]) -> list[RemoteSource]:
    """The enabled servers of an `mcpServers` file or a `tool_servers.json`. It starts and contacts none of them."""
    from ripstop.tools.config_entries import mcp_server, rest_server

    path = Path(path).expanduser()
    servers: dict[str, RemoteSource] = {}
    try:
        entries = list(_entries(_fill_editor_variables(json_files.read(path), path)))
        if len(entries) > _MOST_SERVERS:
            raise UsageError(f"It lists more than {_MOST_SERVERS} servers. Split it.")
        for is_mcp, given, entry in entries:
            name = re.sub(r"[^\w.-]+", "-", given).strip(".-")  # other programs allow spaces and slashes
            server = (mcp_server if is_mcp else rest_server)(name, entry)
            if server and servers.setdefault(server.id, server) is not server:
                raise UsageError(f"Two servers are called {name}. Give one another name.")
    except (UsageError, InvalidValue) as error:
        raise UsageError(f"{path}: {error}") from None
    except RecursionError:
        raise UsageError(f"{path}: It is nested too deeply to be a list of servers.") from None
    return list(servers.values())


def _entries(document: Any) -> Iterator[tuple[bool, str, Any]]:
    """Whether each server is an MCP server, its name and its entry."""
    sections = document if isinstance(document, dict) else {}
    if isinstance(settings := sections.get("mcp"), dict):  # VS Code's settings.json
        sections = sections | settings
    if not any(key in sections for key in (*_MCP_SECTIONS, "rest_servers")):
        raise UsageError('It lists no servers. Write {"mcpServers": {"NAME": {...}}} or {"rest_servers": [{...}]}.')
    for key in _MCP_SECTIONS:
        if not isinstance(section := sections.get(key) or {}, dict):
            raise UsageError(f'{key} must be an object, such as {{"NAME": {{"command": ...}}}}.')
        yield from ((True, name, entry) for name, entry in section.items())
    if not isinstance(rest := sections.get("rest_servers") or [], list):
        raise UsageError('rest_servers must be a list, such as [{"url": ...}].')
    for number, entry in enumerate(rest, 1):
        yield False, _rest_name(entry) or f"rest-{number}", entry


def _rest_name(entry: Any) -> str:
    """A missing name comes from the address, so that reordering the file sends no waiting call elsewhere."""
    match entry:
        case {"name": str(name)} if name.strip():
            return name
        case {"url": str(url)}:
            try:
                parts = urlsplit(url.strip())
            except ValueError:
                return ""
            return parts.netloc.rpartition("@")[2] + parts.path
    return ""


def _fill_editor_variables(value: Any, path: Path) -> Any:
    def fill(found: re.Match[str]) -> str:
        if found[1] == "userHome":
            return str(Path.home())
        if found[1] == "workspaceFolder":
            folder = path.absolute().parent
            return str(folder.parent if folder.name in (".vscode", ".cursor") else folder)
        variable = re.sub(r"[^A-Z0-9]", "_", found[1].removeprefix("input:").upper())
        return f"${{{variable}}}"  # a worker has nobody to prompt

    if isinstance(value, dict):
        return {key: _fill_editor_variables(each, path) for key, each in value.items()}
    if isinstance(value, list):
        return [_fill_editor_variables(each, path) for each in value]
    return _EDITOR_VARIABLE.sub(fill, value) if isinstance(value, str) else value
