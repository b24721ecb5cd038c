"""The reference MCP servers, from a config file, through a worker process on PostgreSQL and Redis.

Install them in a folder, and name it in RIPSTOP_TEST_MCP_SERVERS:

    npm install --prefix . @modelcontextprotocol/server-filesystem @modelcontextprotocol/server-everything
    python -m venv venv && venv/bin/pip install mcp-server-git mcp-server-time
"""

import json
import os
import subprocess

import pytest

from ripstop import Client

APP = """
from ripstop import App
from ripstop.tools.config_files import load_servers

app = App()
servers = {server.name: server for server in load_servers("mcp.json")}
app.use(*servers.values())


@app.workflow
async def use(ctx, server: str, tool: str, arguments: dict):
    return await servers[server].call(ctx, tool, **arguments)
"""


@pytest.mark.skipif(
    not os.environ.get("RIPSTOP_TEST_MCP_SERVERS"), reason="RIPSTOP_TEST_MCP_SERVERS does not name the public servers."
)
@pytest.mark.timeout(300)
def test_filesystem_everything_git_and_time(postgres_url, redis_url, processes, tmp_path):
    subprocess.run(["git", "init", "--quiet", repository := str(tmp_path / "repository")], check=True)
    node, python = "${RIPSTOP_TEST_MCP_SERVERS}/node_modules/.bin", "${RIPSTOP_TEST_MCP_SERVERS}/venv/bin"
    servers = {
        "files": {"command": f"{node}/mcp-server-filesystem", "args": [repository], "trusted": True},
        "everything": {
            "command": f"{node}/mcp-server-everything",
            "args": ["stdio"],
            "env": {"SHOP_TOKEN": "${secret.shop}"},
            "effects": {"*": "read"},
            "save_to": "media",
        },
        "git": {"command": f"{python}/mcp-server-git", "args": ["-r", repository], "effects": {"git_status": "read"}},
        "time": {"command": f"{python}/mcp-server-time", "args": ["--local-timezone=UTC"], "effects": {"*": "read"}},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    (tmp_path / "shop").write_text("tok-90ac41d7\n")
    (tmp_path / "public.py").write_text(APP)
    env = {"RIPSTOP_DATABASE_URL": postgres_url, "RIPSTOP_BROKER_URL": redis_url, "RIPSTOP_SECRETS_DIR": str(tmp_path)}
    processes.worker("public.py", env=env)
    client = Client(postgres_url, redis_url)

    def start(server, tool, **arguments):
        return client.start("use", {"server": server, "tool": tool, "arguments": arguments})

    note = tmp_path / "repository" / "note.txt"
    writing = start("files", "write_file", path=str(note), content="hello")
    assert writing.wait(120) == "paused" and not note.exists()
    client.approve(client.approvals()[0].id, by="manager")
    assert "note.txt" in writing.result(120)
    assert start("files", "read_text_file", path=str(note)).result(120) == "hello"
    assert "note.txt" in start("git", "git_status", repo_path=repository).result(120)
    noon = start("time", "convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    assert "T21:00:00+09:00" in str(noon.result(120))
    assert "5" in start("everything", "get-sum", a=2, b=3).result(120)
    assert "temperature" in start("everything", "get-structured-content", location="Chicago").result(120)
    assert json.loads(start("everything", "get-env").result(120))["SHOP_TOKEN"] == "***"
    assert "[image, image/png" in start("everything", "get-tiny-image").result(120)
    assert next((tmp_path / "media").glob("*.png")).read_bytes().startswith(b"\x89PNG")
