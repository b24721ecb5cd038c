"""A real MCP server over stdio, without an agent."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
from mcp_types import CallToolResult

from ripstop import Approval, InvalidValue, NotDone, OutcomeUnknown, UsageError
from ripstop.kernel.records import Start
from ripstop.redaction import redact, scrub
from ripstop.tools import McpServer, schemas
from ripstop.tools.failures import ToolError
from ripstop.tools.mcp_server import value_of
from tests.support.mcp_servers import bank_server
from tests.support.waiting import wait_until

START = Start("run", "entropy", "{}", 0.0, max_payload=1000)


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    with closing(bank_server(tmp_path_factory.mktemp("bank"))) as server:
        yield server


@pytest.fixture
def declared(bank, tmp_path):
    """Declares the bank with other rules. It shares the connection, since a server is slow to start."""

    def declare(**options):
        server = bank_server(tmp_path, **options)
        server._connection = bank._connected()
        return server, {tool["name"]: tool for tool in server.discover()}

    return declare


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("options", "tool", "effect", "held"),
    [
        ({}, "process_id", "once", True),
        ({"trusted": True}, "process_id", "read", False),
        ({"trusted": True}, "whoami", "once", True),
        ({"trusted": True, "approve": "*"}, "process_id", "read", True),
        ({"trusted": True, "effects": {"process_id": "once"}}, "process_id", "once", True),
        ({"effects": {"*": " Read"}}, "whoami", "read", False),
        ({"effects": {"whoami": "idempotent"}}, "whoami", "idempotent", True),
        ({"unattended": ["*"]}, "whoami", "once", False),
        ({"unattended": ["*"], "approve": ["whoami"]}, "whoami", "once", True),
        ({"unattended": ["cards.decline"], "approve": ["*"]}, "cards_decline", "once", False),
    ],
)
def test_effects_and_approvals(declared, options, tool, effect, held):
    server, tools = declared(**options)
    command = server.command(tools[tool], {}, START)
    assert (command.policy.effect, command.request is not None) == (effect, held)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"approve": ["pya"]}, "Did you mean 'pay'"),
        ({"keys": {"pay": "pay:{oder}"}}, "Did you mean 'order'"),
        ({"approve": {"pay": Approval(editable=["amout"])}}, "Did you mean 'amount'"),
        ({"idempotency_argument": "token"}, "none of its tools"),
        ({"effects": {"pay": "safe"}}, "idempotent"),
        ({"approve": ["pay"], "unattended": ["pay"]}, "both"),
        ({"aprove": ["pay"]}, "Did you mean 'approve'"),
    ],
)
def test_a_misspelt_rule_is_refused(declared, options, message):
    with pytest.raises(UsageError, match=message):
        declared(**options)


def test_arguments_are_checked_and_an_edit_has_the_tools_own_schema(declared):
    rule = Approval(when=lambda amount: amount > 100, editable=["amount"])
    server, tools = declared(only=["pay"], idempotency_argument="request_id", approve={"pay": rule})
    assert list(tools) == ["pay"]
    with pytest.raises(InvalidValue, match="amount: 'lots' is not of type 'integer'"):
        server.check(tools["pay"], {"order": "1", "amount": "lots"})
    assert server.command(tools["pay"], {"order": "1", "amount": 5}, START).request is None
    request = server.command(tools["pay"], {"order": "1", "amount": 500}, START).request
    assert {name: each["type"] for name, each in request.schema["properties"].items()} == {"amount": "integer"}


def test_an_outside_reference_is_never_fetched(tmp_path):
    (outside := tmp_path / "schema.json").write_text('{"type": "integer"}')
    with pytest.raises(InvalidValue, match="not part of it"):
        schemas.validate(1, {"$ref": outside.as_uri()})


def test_an_error_is_definite_and_no_secret_gets_out(tmp_path):
    """Its own server: a secret is registered when the server starts, and forgotten when a test ends."""
    with closing(bank_server(tmp_path)) as bank:
        assert scrub(json.dumps(bank._send("whoami", {}))) == '"token ***"'
        with pytest.raises(ToolError) as raised:
            bank._send("cards.decline", {})
    assert redact(str(raised.value)).endswith("declined for ***")


def test_parallel_calls_share_one_session(bank):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: bank._send("meet", {"party": 8}), range(8)))) == 1


def test_a_server_that_died_while_idle_is_replaced_with_no_doubt(bank):
    first = int(bank._send("process_id", {}))
    psutil.Process(first).kill()
    wait_until(lambda: not bank._connection._sessions[-1].usable)
    assert int(bank._send("process_id", {})) != first


def test_a_timeout_is_unknown_and_the_hung_server_is_stopped(bank, monkeypatch):
    hung = int(bank._send("process_id", {}))
    monkeypatch.setattr(bank, "timeout", 0.2)
    with pytest.raises(OutcomeUnknown, match=r"no answer in 0\.2s"):
        bank._send("hang", {})
    wait_until(lambda: ended(hung))


@pytest.mark.parametrize("command", [["no-such-program"], [sys.executable, "-c", "pass"]])
def test_a_server_that_does_not_start_did_nothing(command):
    with closing(McpServer("broken", command)) as server, pytest.raises(NotDone, match="broken did not start"):
        server._send("pay", {})


def test_a_server_that_exits_is_quoted():
    command = [sys.executable, "-c", "raise SystemExit('no such database')"]
    with closing(McpServer("broken", command)) as server, pytest.raises(NotDone, match="written: no such database"):
        server.discover()


def test_an_endless_line_is_refused():
    command = [sys.executable, "-c", "import os\nfor _ in range(40): os.write(1, b'x' * 2**20)"]
    with closing(McpServer("flood", command)) as server, pytest.raises(NotDone, match="larger than 16 MiB"):
        server.discover()


TEXT, IMAGE = {"type": "text", "text": "5"}, {"type": "image", "data": "AAEC", "mimeType": "image/png"}


@pytest.mark.parametrize(
    ("content", "data", "value"),
    [
        ([TEXT, TEXT], None, "5\n5"),
        ([TEXT], {"result": 5}, 5),
        ([TEXT], {"content": "5"}, "5"),
        ([TEXT], {"rows": [1]}, {"text": "5", "data": {"rows": [1]}}),
        ([TEXT | {"text": '{"a": 1}'}], {"a": 1}, {"a": 1}),
        ([], {"a": 1}, {"a": 1}),
        ([IMAGE], {"content": [IMAGE]}, "[image, image/png, 3 bytes, not shown]"),
        ([{"type": "resource", "resource": {"uri": "file:///a", "text": "hello"}}], None, "hello"),
        ([{"type": "resource_link", "uri": "file:///a", "name": "a"}], None, "[resource_link, a, file:///a]"),
    ],
)
def test_a_result_becomes_one_value(content, data, value):
    assert value_of(CallToolResult.model_validate({"content": content, "structuredContent": data}), None) == value


def test_an_image_can_be_saved(tmp_path):
    told = value_of(CallToolResult.model_validate({"content": [IMAGE]}), tmp_path / "media")
    [saved] = (tmp_path / "media").glob("*.png")
    assert saved.read_bytes() == b"\0\1\2" and str(saved) in told


def test_the_server_ends_with_a_killed_process(processes, tmp_path, pytestconfig):
    program = (
        "import pathlib, signal; from tests.support.mcp_servers import bank_server\n"
        f"print('pid', bank_server(pathlib.Path({str(tmp_path)!r}))._send('process_id', {{}})); signal.pause()"
    )
    parent = processes.python("-c", program, cwd=pytestconfig.rootpath)
    child = int(parent.wait_for("pid").split()[1])
    parent.kill()
    wait_until(lambda: ended(child))
