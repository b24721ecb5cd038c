"""A tool's error is no proof that nothing happened. A declared refusal is, and a reconcile function can find out."""

from contextlib import closing

import pytest

from ripstop import App, Approval, NotDone, StepFailed, UsageError
from ripstop.testing import Harness, call, tool_results
from ripstop.tools import Files, Http, RestServer, ToolError, load_servers
from tests.support.loopback import Network
from tests.support.mcp_servers import bank_server
from tests.support.tool_servers import RestMock

KEYED = {"unattended": True, "keys": {"pay": "pay:{amount}"}}
PAY = {"tool": "pay", "arguments": {"amount": 5}}
DECLINED = 200, {"error": "Card declined", "is_error": True}


@pytest.fixture
def mock():
    with RestMock("pay", "find") as started:
        yield started


def calling(server, app=None):
    (app := app or App(in_flight="0s")).use(server)

    @app.workflow
    async def main(ctx, tool: str, arguments: dict):
        try:
            return await server.call(ctx, tool, **arguments)
        except StepFailed as failure:
            return f"{failure.type}{', unsure' * bool(failure.details.get('unsure'))}"

    return Harness(app)


@pytest.mark.parametrize("reply", [DECLINED, (400, {"error": "no"}), (404, b""), (408, b"")])
def test_an_error_does_not_free_a_key(mock, reply):
    mock.reply = reply
    with calling(RestServer("bank", mock.url, refusals=[402, "expired"], **KEYED)) as harness:
        first, _ = harness.start("main", PAY), harness.start("main", PAY)
        harness.skip("1h")
        assert first.status() == "in_doubt" and len(mock.calls) == 1


@pytest.mark.parametrize(("keys", "status"), [({"cards.decline": "card"}, "in_doubt"), ({}, "succeeded")])
def test_an_mcp_error_is_in_doubt_with_a_key_and_unsure_without(tmp_path, keys, status):
    with closing(bank_server(tmp_path, unattended=True, keys=keys)) as bank, calling(bank) as harness:
        run = harness.start("main", {"tool": "cards.decline", "arguments": {}})
        assert run.status() == status and (keys or run.result() == "ToolError, unsure")


def test_a_model_may_correct_an_unsure_call_and_cannot_repeat_it(mock):
    desk = (app := App()).agent("desk", tools=[RestServer("bank", mock.url, unattended=True)])
    mock.reply = 400, {"error": "The amount is in cents."}
    with Harness(app, model=[*(call("pay", {"amount": each}) for each in (1.5, 1.5, 150)), "Done"]) as harness:
        harness.run(desk, {"prompt": "Go"})
        first, repeat, _ = tool_results(harness.model_requests[-1]["messages"])
    assert [each["arguments"]["amount"] for each in mock.calls] == [1.5, 150]
    assert first.startswith("The call may or may not have been done") and first.endswith("The amount is in cents.")
    assert "not made again" in repeat


@pytest.mark.parametrize(
    ("refusals", "reply"),
    [
        (["declined"], DECLINED),
        ("card DECLINED ", DECLINED),
        ({"pay": [402]}, (402, {"error": "no"})),
        ({"*": ["402"]}, (402, {"error": "no"})),
    ],
)
def test_a_declared_refusal_frees_the_key(mock, refusals, reply):
    with calling(RestServer("bank", mock.url, refusals=refusals, **KEYED)) as harness:
        mock.reply = reply
        assert harness.run("main", PAY) == "ToolRefused"
        mock.reply = None
        assert harness.run("main", PAY) == "did pay"


def test_an_mcp_error_can_be_declared_a_refusal(tmp_path):
    with closing(bank_server(tmp_path, unattended=True, refusals=["declined"])) as bank, calling(bank) as harness:
        assert harness.run("main", {"tool": "cards.decline", "arguments": {}}) == "ToolRefused"


def test_a_config_file_declares_refusals(mock, tmp_path):
    entry = f'{{"name": "bank", "url": "{mock.url}", "unattended": true, "refusals": {{"pay": [402, "declined"]}}}}'
    (file := tmp_path / "servers.json").write_text(f'{{"rest_servers": [{entry}]}}')
    mock.reply = DECLINED
    with calling(*load_servers(file)) as harness:
        assert harness.run("main", PAY) == "ToolRefused"


@pytest.mark.parametrize("wrong", [408, 499, 500, 200, " ", True, ValueError])
def test_what_can_follow_an_effect_cannot_be_declared_a_refusal(wrong):
    with pytest.raises(UsageError, match="refusals= of bank has"):
        RestServer("bank", "http://127.0.0.1:1", refusals=[wrong])


def test_a_built_in_refuses_an_approvers_bad_edit(tmp_path):
    files = Files(root=tmp_path, mode="write", approve={"files_append": Approval(editable=["path"])})
    with calling(files) as harness:
        run = harness.start("main", {"tool": "files_append", "arguments": {"path": "a.md", "content": "x"}})
        harness.client.approve(harness.client.approvals()[0].id, by="ada", edit={"path": "../a.md"})
        assert run.result() == "ToolRefused"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_reconcile_function_consults_the_server(mock, is_async):
    bank = RestServer("bank", mock.url, effects={"find": "read"}, **KEYED)

    def find(amount):
        mock.reply = None
        return bank.consult("find", amount=amount)

    async def find_later(amount):
        return find(amount)

    (app := App()).use(bank)
    bank.reconcile("pay")(find_later if is_async else find)
    mock.reply = DECLINED
    with calling(bank, app) as harness:
        assert [harness.run("main", PAY) for _ in range(2)] == ["did find"] * 2
    assert mock.calls == [{"name": name, "arguments": {"amount": 5}} for name in ("pay", "find")]


@pytest.mark.parametrize("found", [None, [], "turned away", "not read"])
def test_a_lookup_that_proves_nothing_leaves_the_call_in_doubt(mock, found):
    bank = RestServer("bank", mock.url, effects={"find": "read"}, **KEYED)

    @bank.reconcile("pay")
    def find():
        mock.reply = 429, {}
        return bank.consult("find" if found == "turned away" else "pay") if found else found

    mock.reply = DECLINED
    with calling(bank) as harness:
        assert harness.start("main", PAY).status() == "in_doubt"
    assert [each["name"] for each in mock.calls].count("pay") == 1


def test_an_http_write_is_reconciled_by_a_read(monkeypatch):
    site = (network := Network(monkeypatch)).site()
    shop = Http("shop", site.url, methods="GET, POST", unattended=True, allow_http=True, allow_private="127.0.0.1")

    @shop.reconcile("shop")
    def find(body):
        try:
            return shop.consult("shop", path=f"/refunds/{body['order']}")
        except ToolError as error:
            raise (NotDone() if error.code == 404 else error) from None

    refund = {"tool": "shop", "arguments": {"method": "POST", "path": "/refunds", "body": {"order": 81}}}
    site.replies = [(408, b"", {}), (200, {"id": "R1"}, {}), (408, b"", {}), (404, b"", {})]
    with closing(network), calling(shop) as harness:
        assert harness.run("main", refund) == {"status": 200, "body": {"id": "R1"}}
        assert harness.run("main", refund) == "OutcomeUnknown"  # the call's own error, and no longer unsure
    assert [each.method for each in site.requests] == ["POST", "GET"] * 2


@pytest.mark.parametrize(
    ("tool", "function", "problem"),
    [
        ("pya", lambda: 1, "no tool 'pya' to reconcile. Did you mean 'pay'"),
        ("pay", lambda amuont: 1, "no argument 'amuont'"),
        ("find", lambda: 1, "needs no reconcile"),
    ],
)
def test_a_wrong_reconcile_function_is_refused_before_any_call(mock, tool, function, problem):
    (bank := RestServer("bank", mock.url, effects={"find": "read"})).reconcile(tool)(function)
    with pytest.raises(UsageError, match=problem):
        bank.discover()
