"""Sources of tools, which go in an agent's `tools=[...]` beside steps."""

from typing import TYPE_CHECKING

from ripstop.base.lazy import exports as _exports

if TYPE_CHECKING:
    from ripstop.base.credentials import Secret as Secret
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
    from ripstop.tools.failures import ToolError as ToolError
    from ripstop.tools.index import ToolIndex as ToolIndex
    from ripstop.tools.mcp_server import McpServer as McpServer
    from ripstop.tools.rest_server import RestServer as RestServer
else:  # imported on first use, so that an app pays only for the tools it has
    _NAMES = {
        "ripstop.base.credentials": "Secret",
        ".builtin.calculator": "Calculator",
        ".builtin.clock": "Clock",
        ".builtin.files": "Files",
        ".builtin.http": "Http",
        ".builtin.mail": "Email",
        ".builtin.openapi": "OpenApi",
        ".builtin.python": "Python",
        ".builtin.search": "WebSearch",
        ".builtin.shell": "Shell",
        ".builtin.sql": "Sql",
        ".builtin.text": "Text",
        ".builtin.webhook": "Webhook",
        ".config_files": "load_servers",
        ".failures": "ToolError",
        ".index": "ToolIndex",
        ".mcp_server": "McpServer",
        ".rest_server": "RestServer",
    }
    __all__, __getattr__ = _exports(__name__, _NAMES)
