"""MCP over streamable HTTP and SSE: the library's own server, and a scripted one for faults."""

import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import uvicorn

from ripstop import NotDone, OutcomeUnknown
from ripstop.tools import McpServer
from ripstop.tools.failures import ToolError
from tests.support import mcp_bank
from tests.support.tool_servers import HANG_UP, McpMock, flood
from tests.support.waiting import wait_until


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(30)


@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/sse"])
def test_calls_errors_and_timeouts(path, monkeypatch):
    monkeypatch.setattr(mcp_bank, "arrivals", [])
    app = mcp_bank.server.sse_app() if path == "/sse" else mcp_bank.server.streamable_http_app()
    with serving(app) as url, closing(McpServer("bank", url=url + path, trusted=True)) as bank:
        assert {tool["name"]: tool["effect"] for tool in bank.discover()}["meet"] == "read"
        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(lambda _: bank._send("meet", {"party": 4}), range(4)))) == 1
        with pytest.raises(ToolError, match="declined"):
            bank._send("cards.decline", {})
        bank.timeout = 0.2
        with pytest.raises(OutcomeUnknown, match="no answer"):
            bank._send("hang", {})
        bank.timeout = 60
        assert bank._send("whoami", {}).startswith("token")


@pytest.fixture
def mock():
    with McpMock("pay", "refund", "balance") as started:
        yield started


@pytest.fixture
def bank(mock):
    with closing(McpServer("bank", url=mock.url, headers={"X-Desk": "${DESK:-refunds}"})) as server:
        yield server


def test_pages_are_followed_but_not_for_ever(mock, bank):
    assert [tool["name"] for tool in bank.discover()] == ["pay", "refund", "balance"]
    assert {headers["X-Desk"] for headers in mock.headers_seen} == {"refunds"}
    mock.endless = True
    with pytest.raises(NotDone, match="goes on past"):
        bank.discover()


def test_a_restarted_server_gets_a_new_session_and_the_call_once(mock, bank):
    bank.discover()
    mock.session = "second"
    assert bank._send("pay", {}) == "done" and len(mock.calls) == 1
    mock.session = "third"
    assert len(bank.discover()) == 3


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        ((401, b""), NotDone, "HTTP 401"),
        ((400, {"jsonrpc": "2.0", "id": 0, "error": {"code": -32602, "message": "no amount"}}), ToolError, "no amount"),
        ((408, b""), OutcomeUnknown, "HTTP 408"),
        ((409, b""), OutcomeUnknown, "HTTP 409"),
        ((502, b""), OutcomeUnknown, "HTTP 502"),
        ((202, b""), OutcomeUnknown, "202"),
        ((200, b"<html>"), OutcomeUnknown, "parse"),
        ((200, flood()), OutcomeUnknown, "larger than 16 MiB"),
        (HANG_UP, OutcomeUnknown, "disconnected"),
    ],
)
def test_only_a_call_that_was_turned_away_is_sent_again(mock, bank, reply, error, message):
    mock.reply = reply
    with pytest.raises(error, match=message):
        bank._send("pay", {})
    assert len(mock.calls) == (2 if error is NotDone else 1)
    mock.reply = None
    assert bank._send("pay", {}) == "done"


def test_the_bound_is_on_the_unpacked_reply(mock, bank):
    bank.discover()
    mock.reply, mock.reply_headers["Content-Encoding"] = (200, gzip.compress(b" " * 2**25, 1)), "gzip"
    with pytest.raises(OutcomeUnknown, match="larger than 16 MiB"):
        bank._send("pay", {})


def test_a_server_that_went_away_between_calls_did_nothing(mock, bank):
    bank.discover()
    mock.stop()
    with pytest.raises(NotDone, match="cannot be reached"):
        bank._send("pay", {})


def test_an_sse_address_that_refuses_is_down(mock):
    with closing(McpServer("bank", url=mock.url, transport="sse")) as bank, pytest.raises(NotDone, match="HTTP 405"):
        bank.discover()
