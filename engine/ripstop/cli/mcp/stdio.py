"""Serves the tools over MCP until the caller hangs up."""

import asyncio
import io
import json
import signal
import threading
from contextlib import nullcontext, suppress
from importlib.metadata import version
from typing import Any, TextIO

import anyio
import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from ripstop.app import App
from ripstop.cli.mcp.tools import INSTRUCTIONS, RunTools
from ripstop.cli.output import tell
from ripstop.errors import RipstopError
from ripstop.redaction import redact


def serve(app: App, offered: RunTools, wire: TextIO) -> None:
    async def talk() -> None:
        server, text = as_server(offered), io.TextIOWrapper(wire.buffer, encoding="utf-8", newline="\n")
        async with stdio_server(stdout=anyio.wrap_file(text)) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    # In a thread, since a read of standard input cannot be interrupted. After a signal, running steps may end.
    talking = threading.Thread(target=lambda: asyncio.run(talk()), name="ripstop-mcp", daemon=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), nullcontext() if app.settings.broker_url else app.worker():
        tell(f"The MCP server is ready. Tools: {', '.join(tool.name for tool in offered.tools)}.")
        talking.start()
        talking.join()


def as_server(offered: RunTools) -> Server[Any]:
    async def list_tools(context: Any, request: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=offered.tools)

    async def call_tool(context: Any, request: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            report = await offered.call(request.name, request.arguments or {})
        except RipstopError as refusal:
            return types.CallToolResult(content=[_text(redact(str(refusal)))], is_error=True)
        block = _text(json.dumps(report, ensure_ascii=False))
        failed = report["status"] in ("failed", "cancelled")
        return types.CallToolResult(content=[block], structured_content=json.loads(block.text), is_error=failed)

    return Server(
        "ripstop",
        version=version("ripstop"),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _text(text: str) -> types.TextContent:
    """Make text safe to send: half a surrogate pair would end the transport."""
    return types.TextContent(type="text", text=text.encode(errors="replace").decode())
