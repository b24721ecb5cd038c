"""Servers as agents and workflows meet them: several at once, some down, and called with no model."""

import threading
from contextlib import closing
from decimal import Decimal

import pytest

from ripstop import App, Approval, NotDone, RunFailed
from ripstop.testing import Harness, approve, call, calls
from ripstop.tools import discovery
from ripstop.tools.rest_server import RestServer
from tests.support.mcp_servers import bank_server, payments
from tests.support.tool_servers import RestMock, deaf_socket
from tests.support.waiting import wait_until

GO = {"prompt": "Go."}


@pytest.fixture
def mock():
    with RestMock("pay") as started:
        yield started


@pytest.fixture
def dead_url():
    held, url = deaf_socket()
    with held:
        yield url


def desk(*tools):
    app = App()
    app.agent("desk", model="openai/gpt-5", tools=tools)
    return app


def test_clashing_names_get_prefixes_and_a_dead_server_is_told(mock, dead_url):
    with RestMock("pay", "a.b", "a_b") as other:
        servers = [RestServer(name, url, unattended="*") for name, url in [("eu", mock.url), ("us", other.url)]]
        app = desk(*servers, RestServer("asia", dead_url))
        with Harness(app, model=[calls(call("us__pay"), call("eu__pay", {"amount": 2})), "Done"]) as harness:
            run = harness.start("desk", GO)
            assert run.result() == "Done"
            setup, request = run.steps()[0].result, harness.model_requests[0]
    assert (mock.calls, other.calls) == (
        [{"name": "pay", "arguments": {"amount": 2}}],
        [{"name": "pay", "arguments": {}}],
    )
    assert len({tool["name"] for tool in setup["tools"]}) == 4
    assert "cannot be reached" in setup["down"]["asia"] and "missing: asia" in request["messages"][0]["content"]


@pytest.mark.parametrize("required", [True, False])
def test_a_run_fails_without_a_required_server_or_any_tool(mock, dead_url, required):
    others = [RestServer("eu", mock.url)] if required else []
    app = desk(RestServer("asia", dead_url, required=required), *others)
    with Harness(app, model=["Done"]) as harness, pytest.raises(RunFailed, match="asia cannot be reached"):
        harness.run("desk", GO)


def test_servers_are_asked_at_once_and_one_that_was_down_is_not_waited_for(monkeypatch):
    first, second = servers = [RestServer(name, "http://unused.invalid") for name in ("first", "second")]
    both, recovered = threading.Barrier(2, timeout=30), threading.Event()

    def refuse():
        both.wait()
        raise NotDone("no answer")

    first.discover, second.discover = refuse, lambda: both.wait() * []
    assert str(discovery.discover_all(servers)["rest:first"]) == "no answer"
    monkeypatch.setattr(discovery, "_SECOND_CHANCE", 0.05)
    first.discover, second.discover = lambda: recovered.wait(30) * [], list
    assert isinstance(discovery.discover_all(servers)["rest:first"], NotDone)
    recovered.set()
    wait_until(lambda: discovery.discover_all(servers)["rest:first"] == [])


def calling(server):
    app = App()
    app.use(server)

    @app.workflow
    async def main(ctx, tool: str, arguments: dict):
        return await server.call(ctx, tool, **arguments)

    return app


def test_a_workflow_calls_a_tool_behind_its_approval(mock):
    app = calling(RestServer("bank", mock.url, approve={"pay": Approval(editable=["amount"])}))
    with Harness(app, decisions={"pay": approve(edit={"amount": 1.5})}) as harness:
        assert harness.run("main", {"tool": "pay", "arguments": {"amount": 900}}) == "did pay"
        with pytest.raises(RunFailed, match="Did you mean 'pay'"):
            harness.run("main", {"tool": "pya", "arguments": {}})
        with pytest.raises(RunFailed, match="not of type 'number'"):
            harness.run("main", {"tool": "pay", "arguments": {"amount": "lots"}})
    assert mock.calls == [{"name": "pay", "arguments": {"amount": 1.5}}]


def test_a_tool_with_a_similar_name_is_not_called_in_its_place(mock):
    mock.tools = ["rows/delete", "rows_delete"]
    with Harness(calling(RestServer("db", mock.url, unattended=["rows_delete"]))) as harness:
        assert harness.run("main", {"tool": "rows_delete", "arguments": {}}) == "did rows_delete"
        assert harness.start("main", {"tool": "rows/delete", "arguments": {}}).wait() == "paused"


@pytest.mark.parametrize("worker", ["cold", "stale"])
def test_a_run_does_not_depend_on_a_workers_list_of_tools(mock, worker):
    later = RestServer("bank", mock.url)
    if worker == "stale":
        later.discover()
    mock.tools = ["pay", "refund"]
    with Harness(desk(RestServer("bank", mock.url)), model=[call("refund"), "Done"]) as harness:
        run = harness.start("desk", GO)
        [approval] = harness.client.approvals()
        mock.tools = ["refund", "close"]
        harness.deploy(desk(later))
        harness.client.approve(approval.id, by="manager")
        assert run.result() == "Done"
        first, last = (request["tools"] for request in harness.model_requests)
    assert first == last and [each["name"] for each in mock.calls] == ["refund"]


def test_a_server_that_dies_in_a_workflows_call_leaves_it_in_doubt(tmp_path):
    with closing(bank_server(tmp_path, unattended="*")) as bank, Harness(calling(bank)) as harness:
        assert harness.start("main", {"tool": "pay_and_die", "arguments": {}}).wait() == "in_doubt"
        assert harness.run("main", {"tool": "whoami", "arguments": {}}) == "token ***"
    assert payments(tmp_path) == [{"order": "fatal"}]


def test_an_mcp_tool_has_the_whole_policy_and_its_description(tmp_path):
    rule = Approval(approvers=lambda amount: 2 if amount > 100 else 1, summary="Pay {amount}", editable="amount")
    asked, people = [], approve(by=["ann", "bob"], edit={"amount": Decimal(500)})
    payment = {"order": "81", "amount": 5, "request_id": "r"}
    script = {"model": [call("pay", payment), "Done"], "decisions": lambda it: asked.append(it) or people}
    with closing(bank_server(tmp_path, approve={"pay": rule})) as bank, Harness(desk(bank), **script) as harness:
        harness.run("desk", GO)
        assert harness.client.approval(asked[0].id).approved_by == ["ann", "bob"]
    assert (asked[0].approvers, asked[0].summary, asked[0].description) == (1, "Pay 5", "Pay for an order.")
    assert payments(tmp_path) == [payment | {"amount": 500}]
