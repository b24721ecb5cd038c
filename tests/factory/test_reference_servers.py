"""Selection over the reference git, time and filesystem servers, untrusted. See tests/tools/test_public_servers.py."""

import os
import subprocess

import pytest

from ripstop import App
from ripstop.errors import InvalidValue
from ripstop.tools import McpServer

OFF_TOPIC = [
    "asdf qwerty zxcv",
    "Book a flight to Paris",
    "Get the current weather in Berlin",
    "List the best restaurants in Rome",
    "Search the web for news about elections",
    "Create a marketing plan",
    "Read my horoscope",
    "Convert dollars to euros",
]


@pytest.mark.skipif(
    not os.environ.get("RIPSTOP_TEST_MCP_SERVERS"), reason="RIPSTOP_TEST_MCP_SERVERS does not name the public servers."
)
def test_git_time_and_filesystem(tmp_path, request):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    folder, app = os.environ["RIPSTOP_TEST_MCP_SERVERS"], App()
    for server in (
        McpServer("git", [f"{folder}/venv/bin/mcp-server-git", "-r", tmp_path]),
        McpServer("time", [f"{folder}/venv/bin/mcp-server-time", "--local-timezone=UTC"]),
        McpServer("files", [f"{folder}/node_modules/.bin/mcp-server-filesystem", tmp_path]),
    ):
        app.use(server)
        request.addfinalizer(server.close)
    client = app.client()

    def chosen(description, access):
        agent, _ = client.agents.create("a", description, selection="keyword")
        return {tool["name"] for tool in agent.tools if tool["access"] == access}

    assert list(client.tools.categories()) == ["files", "time", "version control"]
    assert all(tool.needs_approval and tool.effect == "once" for tool in client.tools.list())
    assert chosen("Read the git log and tell me the time in Tokyo", "read") >= {"git_log", "get_current_time"}
    assert chosen("Show recent commits and changes", "write") == set()
    assert chosen("Stage and commit my changes", "write") == {"git_add", "git_commit"}
    assert chosen("Read and write files", "write") == {"write_file"}
    for description in OFF_TOPIC:
        with pytest.raises(InvalidValue, match="No tool matches"):
            chosen(description, "read")
