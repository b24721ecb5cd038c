"""Lists of servers, as people and their editors write them."""

import json

import pytest

from ripstop import Approval, Escalate, RipstopError, UsageError
from ripstop.tools.config_files import load_servers

CLAUDE = '{\n "mcpServers": {\n  "my files": {"command": "npx", "args": ["-y", 8], "env": {"DEBUG": true}}\n }\n}'


@pytest.fixture
def load(tmp_path):
    def write(content, name="mcp.json"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_servers(path)

    return write


@pytest.mark.parametrize(
    "content",
    [
        CLAUDE,
        CLAUDE.replace("\n", "\r\n").encode("utf-8-sig"),
        CLAUDE.encode("utf-16"),
        "// mine\n" + CLAUDE.replace("8]", "8,]"),
        CLAUDE.replace("mcpServers", "servers").replace('"command"', '"type": "stdio", "Command"'),
        '{"editor.fontSize": 12, "mcp": ' + CLAUDE.replace("mcpServers", "servers") + "}",
        CLAUDE.replace('"npx", "args": ["-y", 8]', '"npx -y 8"'),
    ],
)
def test_spellings_of_one_server(load, content):
    [server] = load(content)
    assert (server.id, server._command, server._env) == ("mcp:my-files", ["npx", "-y", "8"], {"DEBUG": "true"})


def test_remote_disabled_and_editor_entries(load, tmp_path):
    servers = {
        "off": {"disabled": True, "type": "carrier pigeon"},
        "old": {"type": "SSE", "serverUrl": "https://tools.example/events", "headers": {"Key": "${input:api-key}"}},
        "new": {"type": "streamable-http", "url": "${env:TOOLS_URL}", "timeout": 30},
        "git": {"command": "git-mcp", "args": ["${workspaceFolder}"]},
    }
    old, new, git = load({"servers": servers, "inputs": []}, ".vscode/mcp.json")
    assert (old._transport, old._endpoint._headers) == ("sse", {"Key": "${API_KEY}"})
    assert (new._transport, new.timeout, git._command) == ("http", 30, ["git-mcp", str(tmp_path)])


def test_only_our_own_rules_open_the_gate(load):
    rules = {"autoApprove": ["drop"], "unattended": ["note"], "approve": {"pay": {"role": "manager", "expires": "3d"}}}
    [server] = load({"mcpServers": {"bank": {"command": "bank", "disabledTools": ["close"], **rules}}})
    approvals = {tool: server._step_for(tool, "once").approval for tool in ("drop", "note", "pay")}
    assert approvals["drop"] and not approvals["note"] and approvals["pay"].role == "manager"
    assert not server._rules.offers("close")


def test_a_rule_has_the_whole_policy(load):
    def rule(**terms):
        [server] = load({"mcpServers": {"bank": {"command": "bank", "approve": {"pay": terms}}}})
        return server._step_for("pay", "once").approval

    terms = {"approvers": 2, "summary": "Pay {amount}", "remind": "4h"}
    expected = Approval(**terms, escalate=Escalate(after="1d", role="director"))
    assert rule(**terms, escalate={"after": "1d", "role": "director"}) == expected
    for wrong in (
        {"approvers": 0},
        {"approvers": None},
        {"approvers": True},
        {"remind": 4},
        {"escalate": {"role": "x"}},
    ):
        with pytest.raises(RipstopError, match=next(iter(wrong))):
            rule(**wrong)


def test_rest_servers(load):
    entries = [
        {"url": "http://user:pw@tools.example:8001"},
        {"name": "maths", "url": "http://tools.example", "enabled": True, "timeout_ms": 1500, "description": "Sums."},
        {"url": "http://off.example", "enabled": False},
    ]
    servers = load({"rest_servers": entries})
    assert [(each.id, each.timeout) for each in servers] == [("rest:tools.example-8001", 60), ("rest:maths", 1.5)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not valid JSON"),
        (CLAUDE.replace('"npx",', '"npx"'), "line 3"),
        ("[" * 5000, "limit of 100 levels"),
        (" " * 2**21, "larger than 1 MiB"),
        ("{}", "lists no servers"),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' twice"),
        ({"mcpServers": ["a"]}, "must be an object"),
        ({"mcpServers": {"a": {}}}, "either command= or url="),
        ({"mcpServers": {"a": {"command": "x", "aprove": []}}}, "Did you mean 'approve'"),
        ({"mcpServers": {"a": {"command": "x", "args": "-y"}}}, "args of a"),
        ({"mcpServers": {"a": {"command": "x", "timeout": 60000}}}, "seconds or milliseconds"),
        ({"mcpServers": {"a": {"command": "x", "effects": {"pay": "safe"}}}}, "idempotent"),
        ({"mcpServers": {"a": {"url": "wss://tools.example"}}}, "not an HTTP address"),
        ({"rest_servers": [{"name": "a"}]}, "url= of a"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_file_names_its_cause(load, content, message):
    with pytest.raises(UsageError, match=rf"mcp\.json: .*{message}"):
        load(content)
