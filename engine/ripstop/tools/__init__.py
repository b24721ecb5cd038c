"""Sources of tools, which go in an agent's `tools=[...]` beside steps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ripstop.credentials import Secret as Secret

if TYPE_CHECKING:
    from ripstop.tools.builtin.calculator import Calculator as Calculator
    from ripstop.tools.builtin.clock import Clock as Clock
    from ripstop.tools.builtin.files import Files as Files
    from ripstop.tools.builtin.http import Http as Http
    from ripstop.tools.builtin.mail import Email as Email
    from ripstop.tools.builtin.openapi import OpenApi as OpenApi
    from ripstop.tools.builtin.python import Python as Python
    from ripstop.tools.builtin.search import WebSearch as WebSearch
    from ripstop.tools.builtin.shell import Shell as Shell
    from ripstop.tools.builtin.sql import Sql as Sql
    from ripstop.tools.builtin.text import Text as Text
    from ripstop.tools.builtin.webhook import Webhook as Webhook
    from ripstop.tools.config_files import load_servers as load_servers
    from ripstop.tools.index import ToolIndex as ToolIndex
    from ripstop.tools.mcp_server import McpServer as McpServer
    from ripstop.tools.rest_server import RestServer as RestServer

# Imported on first use, so that an app pays only for the tools it has.
_LAZY = {
    "Calculator": "builtin.calculator",
    "Clock": "builtin.clock",
    "Email": "builtin.mail",
    "Files": "builtin.files",
    "Http": "builtin.http",
    "McpServer": "mcp_server",
    "OpenApi": "builtin.openapi",
    "Python": "builtin.python",
    "RestServer": "rest_server",
    "Shell": "builtin.shell",
    "Sql": "builtin.sql",
    "Text": "builtin.text",
    "ToolIndex": "index",
    "WebSearch": "builtin.search",
    "Webhook": "builtin.webhook",
    "load_servers": "config_files",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ripstop.tools' has no attribute {name!r}")
    return getattr(import_module(f"ripstop.tools.{_LAZY[name]}"), name)
