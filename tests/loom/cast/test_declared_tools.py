import json
import sqlite3
import sys
from contextlib import closing
from importlib.util import find_spec

import pytest

from ripstop import RunFailed, UsageError
from ripstop.kernel.records import Start
from ripstop.loom.bundle import compile_bundle
from ripstop.loom.declarations import settings_of
from ripstop.loom.declarations.sources import source_of
from ripstop.testing import call, calls, crash_everywhere, tool_results
from ripstop.tools import Calculator, Email, Files, Http, Shell, Webhook
from tests.support.loopback import Network
from tests.support.mcp_servers import payments
from tests.support.scripts import bundle_of

LOCAL = "allow_http: true  allow_private: true"
CALLS = [("Shop", "GET"), ("Bin", "DELETE"), ("Shop", "POST")]
HOOK = f"use: webhook  url: env.HOOK  {LOCAL}  unattended: true"


def agent_with(tools, more=""):
    return f'agent A {{ model: "gpt-4o"  tools: [{tools}]  {more} }}'


async def ask(ctx, cast):
    return await cast.ask(ctx, "A", "Go")


def using(tool, approval=None, **arguments):
    return lambda ctx, cast: cast.use(ctx, tool, arguments, approval)


def test_file_is_one_tool_whose_calls_keep_their_own_effects(staged, tmp_path):
    write = [call("Notes", {"action": "write", "path": "a.md", "content": text}) for text in "121"]
    append = call("Notes", {"action": "append", "path": "a.md", "content": "!"})
    read = [call("Notes", {"action": action, "path": path}) for action, path in [("read", "a.md"), ("read", "../a.md")]]
    (tmp_path / "notes").mkdir()
    test = staged(
        'tool Notes { use: file  root: "notes"  mode: readwrite  overwrite: true  unattended: true }'
        + agent_with("Notes"),
        ask,
        [*write, append, append, calls(*read), "Done"],
    )
    run = test.start("play")
    assert run.result() == "Done" and (tmp_path / "notes/a.md").read_text() == "1!"
    assert [step.effect for step in run.steps() if step.name == "Notes"] == [*["idempotent"] * 3, "once", "read"]
    assert [tool["function"]["name"] for tool in test.model_requests[0]["tools"]] == ["Notes"]
    assert "not made" in tool_results(test.model_requests[-1]["messages"])[-1]


def test_file_keeps_what_exists_unless_told_to_overwrite(staged, tmp_path):
    (tmp_path / "a.md").write_text("old")
    test = staged("tool F { use: file  mode: write }", using("F", action="write", path="a.md", content="new"))
    with pytest.raises(RunFailed, match="left as it is"):
        test.run("play")
    assert (tmp_path / "a.md").read_text() == "old"


def test_built_ins_sql_email_and_classes_go_by_the_scripts_names(app, staged, tmp_path):
    @app.step(effect="read")
    def find_order(id: int) -> str:
        return f"order {id}"

    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript("CREATE TABLE cups (n); INSERT INTO cups VALUES (77)")
    asked = {
        "calculator": ({"expression": "6 * 7"}, "42"),
        "current_time": ({}, "UTC"),
        "Shop": ({"action": "query", "sql": "SELECT n FROM cups"}, "77"),
        "Mail": ({"subject": "Hi", "body": "There"}, "team@example.com"),
        "Orders": ({"id": 3}, "order 3"),
    }
    test = staged(
        """tool Shop { use: sql  url: "jdbc:sqlite:shop.db" }
        tool Mail { use: email  outbox: "out"  from: "me@example.com"  to: "team@example.com"  unattended: true }
        tool Orders { use: class  class: "com.shop.FindOrder" }"""
        + agent_with(", ".join(asked)),
        ask,
        [calls(*(call(name, arguments) for name, (arguments, _) in asked.items())), "Done"],
    )
    assert test.run("play") == "Done"
    results = tool_results(test.model_requests[-1]["messages"])
    assert [
        (result, wanted) for result, (_, wanted) in zip(results, asked.values(), strict=True) if wanted not in result
    ] == []
    assert len(list((tmp_path / "out").iterdir())) == 1


def test_an_approver_sees_the_scripts_tool_and_just_its_arguments(staged):
    arguments = {"program": "echo", "args": ["hi"]}
    test = staged(
        'tool Run { use: shell  allow: "echo" }' + agent_with("Run", "approve: [Run]"),
        ask,
        [call("Run", arguments), "Done"],
    )
    run = test.start("play")
    [approval] = test.client.approvals()
    assert (approval.name, approval.arguments) == ("Run", arguments)
    test.client.approve(approval.id, by="ada")
    assert run.result() == "Done" and "hi" in tool_results(test.model_requests[-1]["messages"])[0]


def test_use_asks_with_the_scripts_words_and_a_rejection_runs_nothing(app, staged):
    sent = []

    @app.step
    def notify(text: str) -> None:
        sent.append(text)

    test = staged("", using("Notify", "Send it?", text="hi"))
    run = test.start("play")
    [approval] = test.client.approvals()
    assert approval.question == "Send it?"
    test.client.reject(approval.id, by="ada")
    assert run.wait() == "failed" and sent == []


@pytest.fixture
def site(monkeypatch):
    network = Network(monkeypatch)
    yield network.site()
    network.close()
    assert network.strays == []


def test_a_write_waits_unless_its_tool_is_unattended(staged, site, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "k-93f1a7c2e5")
    shared = f'use: http  base_url: "{site.url}"  {LOCAL}  header.X-Api-Key: env.SHOP_KEY'
    test = staged(
        f"""tool Shop {{ {shared}  methods: "GET, POST, DELETE" }}
        tool Bin {{ {shared}  methods: "DELETE"  unattended: true }}"""
        + agent_with("Shop, Bin"),
        ask,
        [*(call(tool, {"path": "/1", "method": method}) for tool, method in CALLS), "Done"],
    )
    test.start("play")
    assert [(each.method, each.headers["x-api-key"]) for each in site.requests] == [
        (method, "k-93f1a7c2e5") for _, method in CALLS[:-1]
    ]
    assert [each.arguments["method"] for each in test.client.approvals()] == ["POST"]


@pytest.mark.parametrize(
    ("rule", "most", "statuses"),
    [("", 1, {"in_doubt"}), ("on_unknown: skip", 1, set()), ("on_unknown: retry", 2, set())],
)
def test_what_a_crash_in_a_call_leads_to(app, staged, site, monkeypatch, rule, most, statuses):
    monkeypatch.setenv("HOOK", f"{site.url}/hook")
    staged(f"tool Tell {{ {HOOK}  {rule} }}", using("Tell", text="hi"))
    posts = []
    ends = crash_everywhere(
        app, "play", reset=site.requests.clear, check=lambda run: posts.append(len(site.requests)), faults="crash"
    )
    assert max(posts) == most and set(ends.values()) == statuses | {"succeeded"} | (
        {"failed"} if "skip" in rule else set()
    )


@pytest.mark.parametrize("status", [502, 400])
def test_a_model_is_told_not_to_repeat_a_skipped_call(staged, site, monkeypatch, status):
    monkeypatch.setenv("HOOK", f"{site.url}/hook")
    site.replies = [(status, {}, {})]
    tell = call("Tell", {"text": "hi"})
    test = staged(
        f"tool Tell {{ {HOOK}  on_unknown: skip }}" + agent_with("Tell"),
        ask,
        [tell, tell, "Done"],
    )
    assert test.run("play") == "Done" and len(site.requests) == 1
    assert "may or may not" in tool_results(test.model_requests[-1]["messages"])[0]


def test_openapi_and_search(staged, site, tmp_path, monkeypatch):
    monkeypatch.setenv("SEARCH_KEY", "k-93f1a7c2e5")
    paths = {"/cups": {"get": {"operationId": "listCups", "responses": {}}}}
    (tmp_path / "api.json").write_text(json.dumps({"openapi": "3.0.0", "servers": [{"url": site.url}], "paths": paths}))
    site.replies = [
        (200, {"cups": 77}, {}),
        (200, {"organic_results": [{"title": "Mugs", "link": "https://a.test"}]}, {}),
    ]
    test = staged(
        f"""tool Api {{ use: openapi  spec: "api.json"  {LOCAL} }}
        tool Find {{ use: serpapi  api_key: env.SEARCH_KEY  url: "{site.url}"  {LOCAL} }}"""
        + agent_with("Api, Find"),
        ask,
        [call("listCups"), call("Find", {"query": "mugs"}), "Done"],
    )
    assert test.run("play") == "Done"
    cups, hits = tool_results(test.model_requests[-1]["messages"])
    assert "77" in cups and "Mugs" in hits


def test_a_servers_changes_wait_and_its_reads_do_not(staged, tmp_path):
    program = find_spec("tests.support.mcp_bank").origin
    payment = {"order": "81", "amount": 5, "request_id": "r"}

    async def act(ctx, cast):
        with pytest.raises(UsageError, match="no tool pya to approve"):
            await cast.ask(ctx, "Typo", "Go")
        return await cast.use(ctx, "Bank.process_id", {}) > 0, await ask(ctx, cast)

    test = staged(
        f"""mcp Bank {{ transport: "stdio"  cmd: "{sys.executable}"  args: ["{program}"]
                       env {{ LEDGER: "ledger" }}  effects {{ process_id: reads }} }}
        agent A {{ model: "gpt-4o"  mcp_servers: [Bank] }}
        agent Typo {{ model: "gpt-4o"  mcp_servers: [Bank]  approve: [pya] }}""",
        act,
        [call("pay", payment), "Paid"],
    )
    run = test.start("play")
    [approval] = test.client.approvals()
    assert approval.name == "Bank.pay" and payments(tmp_path) == []
    test.client.approve(approval.id, by="ada")
    assert list(run.result()) == [True, "Paid"] and payments(tmp_path) == [payment]


def test_retry_does_not_repeat_a_call_that_is_to_be_skipped(staged, site, monkeypatch):
    monkeypatch.setenv("HOOK", f"{site.url}/hook")
    site.replies = [(502, {}, {})]
    declaration = f"tool Tell {{ {HOOK}  on_unknown: skip }}"
    test = staged(declaration, lambda ctx, cast: cast.use(ctx, "Tell", {"text": "hi"}, retries=2))
    assert test.start("play").wait() == "failed" and len(site.requests) == 1


WRITE = {"action": "write", "path": "a.md", "content": "new"}
API = 'base_url: "https://api.test"  methods: "GET, POST, PUT"'
SAME_IN_PYTHON = [
    *(
        (f"http  {API}", Http("T", "https://api.test", methods="GET, POST, PUT"), "T", {"path": "/", "method": method})
        for method in ("GET", "POST", "put")
    ),
    ("webhook  url: env.HOOK", Webhook("T", "env.HOOK"), "T", {"text": "hi"}),
    (
        'email  from: "a@x.test"  to: "b@x.test"  outbox: "out"',
        Email("T", "a@x.test", to="b@x.test", outbox="out"),
        "T",
        {},
    ),
    ('shell  allow: "df"', Shell("T", allow="df"), "T", {"program": "df"}),
    ("file  mode: write", Files("T", mode="write"), "T_write", WRITE),
    ("file  mode: write  overwrite: true", Files("T", mode="write", overwrite=True), "T_overwrite", WRITE),
    ("file  mode: write  overwrite: true", Files("T", mode="write"), "T_append", WRITE | {"action": "append"}),
    ("file", Files("T"), "T_read", {"action": "read", "path": "a.md"}),
    ("calculator", Calculator("T"), "T", {"expression": "1"}),
]


@pytest.mark.parametrize(("declared", "in_python", "name", "arguments"), SAME_IN_PYTHON)
def test_a_call_waits_exactly_when_it_would_in_python(declared, in_python, name, arguments):
    def waits(source, name):
        (tool,) = (each for each in source.discover() if each["name"] == name)
        return source.command(tool, arguments, Start("run", "", "{}", 0, 10_000)).request is not None

    script = compile_bundle(bundle_of(f"tool T {{ use: {declared} }}"))
    assert waits(source_of("T", settings_of(script.tools["T"]), "."), "T") == waits(in_python, name)


def test_a_run_of_format_1_keeps_the_defaults_that_its_script_was_written_for(staged, site, monkeypatch):
    monkeypatch.setattr("ripstop.journal.lifecycle.runs.FORMAT", 1)
    test = staged(
        f'tool Shop {{ use: http  base_url: "{site.url}"  {LOCAL}  methods: "POST, PUT" }}' + agent_with("Shop"),
        ask,
        [call("Shop", {"path": "/1"}), call("Shop", {"path": "/1", "method": "PUT"}), "Done"],
    )
    test.start("play")
    assert [each.method for each in site.requests] == ["POST"]
    assert [each.arguments["method"] for each in test.client.approvals()] == ["PUT"]


@pytest.mark.parametrize(("status", "posts"), [(429, 3), (402, 1), (400, 1)])
def test_retry_repeats_neither_a_refusal_nor_an_unsure_call(staged, site, monkeypatch, status, posts):
    monkeypatch.setenv("HOOK", f"{site.url}/hook")
    site.replies = [(status, {}, {})]
    declaration = f"tool Tell {{ {HOOK}  refusals: 402 }}"
    test = staged(declaration, lambda ctx, cast: cast.use(ctx, "Tell", {"text": "hi"}, retries=2))
    assert test.start("play").wait() == "failed" and len(site.requests) == posts


@pytest.mark.parametrize("refusals", ["402", '[409, "Declined"]'])
def test_after_a_declared_refusal_a_model_may_make_the_call_again(staged, site, monkeypatch, refusals):
    monkeypatch.setenv("HOOK", f"{site.url}/hook")
    site.replies = [(402, {"error": "card declined"}, {}), (200, {}, {})]
    tell = call("Tell", {"text": "hi"})
    test = staged(f"tool Tell {{ {HOOK}  refusals: {refusals} }}" + agent_with("Tell"), ask, [tell, tell, "Done"])
    assert test.run("play") == "Done"
    refused, posted = tool_results(test.model_requests[-1]["messages"])
    assert refused.startswith("Error: ToolRefused") and posted == "Posted (HTTP 200)."
