"""`ripstop agents`, and the catalogue of `ripstop tools`."""

import json
import signal
import sys
from pathlib import Path

import pytest

from ripstop.cli.sources import load
from tests.web import billing

KEYWORD = "--selection=keyword"


@pytest.fixture(autouse=True)
def server(monkeypatch):
    billing.script_the_model(monkeypatch)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # the command runs in the process of the tests
    monkeypatch.setattr("ripstop.cli.agents.reserve_stdout", lambda: sys.stdout)
    with billing.serving() as started:
        entry = {"name": "billing", "url": started.url, "effects": dict.fromkeys(billing.READS, "read")}
        Path("servers.json").write_text(json.dumps({"rest_servers": [entry]}))
        yield started


def test_a_name_and_a_description_are_taken_as_arguments_or_options(inline):
    first = inline(*["agents", "create", "finder"], "Find an invoice", "servers.json", KEYWORD, "--owner=ana")
    assert first.returncode == 0 and "Created agent" in first.stdout and "find_invoice" in first.stdout
    for words in (
        ["servers.json", "finder", "Find the invoice in books.json"],
        ["--name", "finder", "Find an invoice", "--config", "servers.json"],
        ["finder", "--description", "Find an invoice"],
        ["--description", "Find an invoice", "--name", "finder", "servers.json"],
    ):
        agent = json.loads(inline("agents", "create", *words, KEYWORD, "--owner=ana", "--json").stdout)
        assert (agent["created"], agent["owner"]) == (False, "ana") and agent["tools"][0]["reason"] in first.stdout
    for words, code, cause in (
        (["Find an invoice"], 2, "a name and a description"),
        (["finder", "Find", "an", "invoice"], 2, "in quotes"),
        (["finder", "Find an invoice", "gone.json"], 2, "gone.json"),
        (["juggler", "Juggle flaming torches"], 2, "tool"),
    ):
        refused = inline("agents", "create", *words, KEYWORD)
        assert (refused.returncode, refused.stdout) == (code, "") and cause in refused.stderr
    assert [agent["name"] for agent in json.loads(inline("agents", "list", "--json").stdout)] == ["finder"]
    assert "No agents" in inline("agents", "list", "--owner=bo").stdout
    for words in (["show", "finder"], ["delete", "finder"], ["run", "finder", "Hello", "servers.json"]):
        assert "There is no agent" in inline("agents", *words, "--owner=bo").stderr
    assert "max_turns" in inline("agents", "show", "finder", "--owner=ana").stdout
    assert inline("agents", "delete", "finder").returncode == 0
    assert inline("agents", "show", "finder").returncode == 1


def test_a_run_pauses_for_approval_and_goes_on(inline, server):
    inline("agents", "create", "payer", "Send a refund", "servers.json", KEYWORD, "--tenant=north")
    asking = ["agents", "run", "payer", "use-send_refund"]
    unserved = inline(*asking)
    assert unserved.returncode == 2 and "billing" in unserved.stderr and inline("runs", "--json").stdout == "[]\n"
    paused = inline(*asking, "servers.json", "--id=r1")
    assert paused.returncode == 4 and "ripstop run servers.json --id r1" in paused.stderr
    inline("approve", json.loads(inline("approvals", "--json").stdout)[0]["id"])
    assert "did send_refund" in inline("run", "servers.json", "--id", "r1").stdout
    alone = json.loads(inline(*asking, "--config=servers.json", "--auto-approve", "--by=ana", "--json").stdout)
    assert (alone["status"], alone["tenant"], len(server.calls)) == ("succeeded", "north", 2)


def test_a_run_that_a_worker_serves_is_followed_without_its_source(inline):
    inline("agents", "create", "payer", "Send a refund", "servers.json", KEYWORD)
    with load(["servers.json"]).worker():
        paused = inline("agents", "run", "payer", "use-send_refund", "--id=r1")
    assert paused.returncode == 4 and "Go on with: ripstop events r1" in paused.stderr


def test_text_from_servers_and_models_stays_text(inline, server):
    server.reply = 200, {"result": "Rain\x1b[2J", "is_error": False}
    for words in (
        ["tools", "--refresh", "--config", "servers.json"],
        ["tools", "--catalogue"],
        ["agents", "create", "seer", "Get the weather forecast \u202e[bold]", KEYWORD],
        ["agents", "show", "seer"],
        ["agents", "list"],
        ["agents", "run", "seer", "use-get_forecast [bold]", "servers.json"],
    ):
        done = inline(*words)
        assert done.returncode == 0 and not {"\x1b", "\u202e"} & set(done.stdout + done.stderr)
        assert "[bold]" in done.stdout or "[2J" in done.stdout
    server.stop()
    down = inline("tools", "--refresh", "--config", "servers.json")
    assert down.returncode == 1 and "rest:billing is down" in down.stdout
