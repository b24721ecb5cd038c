"""Sources of tools, which go in an agent's `tools=[...]` beside steps."""

from ripstop.tools.mcp_server import McpServer

__all__ = ["McpServer"]
