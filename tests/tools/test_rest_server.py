"""What each reply of a REST server says about a call."""

import time

import pytest

from ripstop import InvalidValue, NotDone, OutcomeUnknown
from ripstop.base.credentials import Secret
from ripstop.redaction import redact
from ripstop.tools.failures import ToolError
from ripstop.tools.rest_server import RestServer
from ripstop.tools.schemas import validate
from tests.support.tool_servers import HANG_UP, RestMock, deaf_socket, flood


@pytest.fixture
def mock():
    with RestMock("pay") as started:
        yield started


@pytest.mark.parametrize("result", ["paid", 0, None, [1], {"error": "none"}])
def test_any_json_is_a_result(mock, result):
    mock.reply = 200, {"result": result, "is_error": False}
    assert RestServer("bank", mock.url + "/")._send("pay", {"amount": 5}) == result
    assert mock.calls == [{"name": "pay", "arguments": {"amount": 5}}]


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        ((200, {"error": "declined", "is_error": True}), ToolError, "^declined$"),
        ((200, {"result": {"code": 51}, "is_error": True}), ToolError, '"code": 51'),
        ((200, {"error": "declined"}), ToolError, "declined"),
        ((400, {"error": "no amount"}), ToolError, "no amount"),
        ((401, b""), NotDone, "401 Unauthorized"),
        ((429, {"error": "slow down"}), NotDone, "slow down"),
        ((429, {"error": "the bank said so", "is_error": True}), ToolError, "the bank said so"),
        ((404, {"error": "no receipt"}), ToolError, "no receipt"),
        ((500, {"error": "broke", "is_error": True}), OutcomeUnknown, "500 .*broke"),
        ((504, b"<html>"), OutcomeUnknown, "504"),
        ((408, b""), OutcomeUnknown, "408"),
        ((303, b""), OutcomeUnknown, "303"),
        ((200, b"<html>"), OutcomeUnknown, "not JSON"),
        ((200, b"[" * 100_000), OutcomeUnknown, "not JSON"),
        ((200, {"result": 1, "is_error": "false"}), OutcomeUnknown, "not JSON"),
        ((200, flood()), OutcomeUnknown, "larger than 16 MiB"),
        (HANG_UP, OutcomeUnknown, "disconnected"),
    ],
)
def test_failures(mock, reply, error, message):
    mock.reply = reply
    with pytest.raises(error, match=message):
        RestServer("bank", mock.url)._send("pay", {})
    assert len(mock.calls) == 1


def test_a_trickle_ends_at_the_deadline(mock):
    mock.reply = 200, (time.sleep(0.02) or b" " for _ in range(500))
    with pytest.raises(OutcomeUnknown, match=r"in 0\.3s"):
        RestServer("bank", mock.url, timeout=0.3)._send("pay", {})


def test_a_refused_connection_did_nothing():
    held, url = deaf_socket()
    with held, pytest.raises(NotDone, match="cannot be reached"):
        RestServer("bank", url)._send("pay", {})


@pytest.mark.parametrize("schema", [{"name": "now"}, {"type": "function", "function": {"name": "now"}}])
def test_one_schema_is_a_list_of_one(mock, schema):
    mock.schema = 200, schema
    server = RestServer("clock", mock.url)
    [tool] = server.discover()
    assert (tool["name"], tool["effect"], server.needs_approval(tool)) == ("now", "once", True)


@pytest.mark.parametrize(
    ("schema", "message"),
    [((404, b""), "404"), ((200, b"<html>"), "entry 1"), ((200, [{"name": "a"}] * 2), "two tools under one name")],
)
def test_a_server_with_no_usable_list_is_down(mock, schema, message):
    mock.schema = schema
    with pytest.raises(NotDone, match=message):
        RestServer("bank", mock.url).discover()


def test_credentials_are_read_for_each_call_and_masked(mock, monkeypatch, tmp_path):
    headers = {"Authorization": "Bearer ${BANK_LOGIN}", "X-Desk": Secret.parse("secret.desk", "desk")}
    server = RestServer("bank", mock.url, headers=headers)
    with pytest.raises(NotDone, match="Set the environment variable BANK_LOGIN"):
        server._send("pay", {})
    monkeypatch.setenv("BANK_LOGIN", "b7c1f09e44aa")
    monkeypatch.setenv("RIPSTOP_SECRETS_DIR", str(tmp_path))
    for value in ("first-91c2", "second-77ab"):
        (tmp_path / "desk").write_text(f"\ufeff{value}\r\n")
        server._send("pay", {})
        sent = mock.headers_seen[-1]
        assert (sent["Authorization"], sent["X-Desk"]) == ("Bearer b7c1f09e44aa", value)
        assert redact(f"{value} b7c1f09e44aa") == "*** ***"
    monkeypatch.setenv("BANK_LOGIN", "a\r\nX-Admin: yes")
    with pytest.raises(NotDone, match="one line"):
        server._send("pay", {})
    assert len(mock.calls) == 2


def test_credentials_in_a_url_are_masked(mock):
    RestServer("bank", mock.url.replace("//", "//bob:pw9f8e7d6c@") + "?api_key=k-71c2e9a4f0")._endpoint.url()
    assert redact("k-71c2e9a4f0, Basic Ym9iOnB3OWY4ZTdkNmM=") == "***, Basic ***"


def test_a_pattern_that_python_cannot_read_is_left_to_the_server():
    schema = {"properties": {"name": {"pattern": r"^\p{L}+$"}, "code": {"pattern": "^[A-Z]+$"}}}
    validate({"name": "Zoë", "code": "AB"}, schema)
    with pytest.raises(InvalidValue, match=r"^code"):
        validate({"name": "Zoë", "code": "12"}, schema)
