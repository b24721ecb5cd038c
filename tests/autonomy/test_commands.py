"""The ladders and replay commands, and the console's page."""

import json
import sqlite3
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from ripstop.agents import model_calls
from ripstop.cli import main
from ripstop.cli import replay as replaying
from ripstop.cli.sources import load
from ripstop.testing import answer
from tests.web.console.visiting import Console

PYTHON = """
from ripstop import App, Ladder, Rung
app = App()
ladder = Ladder(
    [
        Rung("watch", "blind"),
        Rung("act", "autonomous", climb="history.count >= 3 and history.rate(agrees) == 100%",
             slip="history.last(5).count(reversed) >= 1"),
    ],
    automatic=True,
)
refund = app.decision(
    "Refund", agent=app.agent("Triager", instructions="PROMPT"), choices=["approve", "reject"], ladder=ladder,
    group_by="tier", remember=["reason"], dangerous=[("approve", "reject")], on_change="test it on past cases",
)

@app.workflow(name="Triage")
async def triage(ctx, tier: str, reason: str):
    return (await ctx.decide(refund, tier=tier, reason=reason)).choice
"""
LOOM = """
agent Triager { system: "PROMPT" }
ladder Steps {
    rung watch { mode: blind }
    rung act {
        mode: autonomous
        climb when history.count >= 3 and history.rate(agrees) == 100%
        slip to watch when history.last(5).count(reversed) >= 1
    }
    climbing is automatic
}
decision Refund {
    proposed by: Triager
    choices: approve, reject
    group cases by: tier
    remember: tier: text, reason: text
    dangerous mistake: propose approve, person decides reject
    ask: support
    ladder: Steps
    when the agent changes: test it on past cases
}
workflow Triage(tier, reason) { decide Refund -> verdict }
"""
CASE = {"tier": "<b>gold</b>", "reason": "say-reject"}
GROUP = ("--group", CASE["tier"])


@pytest.fixture
def ripstop(capsys, monkeypatch):
    monkeypatch.setattr(replaying, "reserve_stdout", lambda: sys.stdout)
    monkeypatch.setattr(replaying, "log_to_stderr", lambda **_: None)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        out, err = capsys.readouterr()
        return SimpleNamespace(code=exit.value.code, out=out, err=err)

    return run


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("RIPSTOP_LEDGER_KEY", "k" * 32)
    monkeypatch.setenv("RIPSTOP_MODEL", "openai/scripted")
    monkeypatch.setenv("OPENAI_API_KEY", "no-key-is-needed")

    def save(name, prompt, text=None):
        (path := tmp_path / name).write_text(
            (text or (LOOM if name.endswith("m") else PYTHON)).replace("PROMPT", prompt)
        )
        return str(path)

    return save


@pytest.fixture
def opened(harness, write, monkeypatch):
    """A desk that has had so many blind cases, on the journal that the commands read."""

    def open(name="desk.py", cases=3):
        desk = harness(load([write(name, "Judge.")]), decisions={"Refund": answer("reject")}, now=datetime.now(UTC))
        for number in range(cases):
            desk.run("Triage", CASE, id=f"t{number}")
        monkeypatch.setenv("RIPSTOP_DATABASE_URL", desk._journal.database.url)
        return desk

    return open


def tamper(desk):
    with sqlite3.connect(desk._journal.database.url.removeprefix("sqlite:///")) as database:
        database.execute("UPDATE ripstop_ledger SET run = 'other' WHERE number = 1")


def test_ladders_tells_what_the_next_rung_needs_and_takes_a_reversal(opened, ripstop):
    desk = opened(cases=2)
    shown = ripstop("ladders").out
    assert "watch (blind)" in shown and "not met  history.count >= 3 (now 2)" in shown
    assert "2 of 2 agree (100%, at least 34.2% by the 95% Wilson bound)" in shown
    desk.run("Triage", CASE)
    assert json.loads(ripstop("ladders", "--decision", "Refund", "--json").out)[0]["rung"] == "act"
    assert ripstop("ladders", "reverse", "Refund", "t1").code == 0
    assert "watch (blind)" in ripstop("ladders").out
    assert "reject (reversed)" in ripstop("ladders", "cases", "Refund", *GROUP).out
    assert "Refund" in ripstop("ladders", "--decision", "refund").err
    assert ripstop("ladders", "--tenant", "other", "--json").out == "[]\n"


def test_a_broken_seal_is_loud_until_the_group_is_reset(opened, ripstop, write):
    desk = opened()
    assert ripstop("ladders", "verify").code == 0
    tamper(desk)
    for ran in (ripstop("ladders", "verify"), ripstop("ladders")):
        assert ran.code == 1 and "BROKEN SEAL" in ran.out and "entry 1 was changed" in ran.out
    assert "cannot be trusted" in Console(desk._journal, desk).logged_in()("/ladders").text
    assert "cannot be trusted" in ripstop("replay", "--decision", "Refund", "--candidate", write("new.py", "New.")).err
    assert ripstop("ladders", "reset", "Refund", *GROUP).code == ripstop("ladders").code == 0


def test_the_page_shows_a_tenant_its_own_groups_as_text(opened):
    desk = opened(cases=2)
    console = Console(desk._journal, desk)
    console.start("Triage", CASE | {"tier": "theirs"}, tenant="acme")
    everything, theirs = console.logged_in()("/ladders"), console.logged_in("acme-lead", tenant="acme")("/ladders")
    assert "Refund · <b>gold</b> watch · blind" in everything.text and "history.count >= 3 2 not met" in everything.text
    assert "theirs" in theirs.text and "gold" not in theirs.text


def test_the_page_shows_an_approver_only_a_group_whose_climb_waits_for_them(harness, write):
    source = write("desk.py", "Judge.", PYTHON.replace("automatic=True", 'approver="lead"'))
    desk = harness(load([source]), decisions={"Refund": answer("reject")}, now=datetime.now(UTC))
    for tier in ("gold", "gold", "gold", "silver"):
        desk.run("Triage", CASE | {"tier": tier})
    console = Console(desk._journal, desk)
    lead, other = (console.logged_in(roles=[role], scope="decide")("/ladders").text for role in ("lead", "clerk"))
    assert "gold" in lead and "silver" not in lead and "No climb waits for your roles" in other


@pytest.mark.parametrize("kind", ["py", "loom"])
def test_a_candidate_starts_on_the_rung_that_past_cases_earn(opened, ripstop, write, kind):
    desk, candidate = opened(f"desk.{kind}"), write(f"new.{kind}", "Judge with care.")
    replay = ("replay", write(f"deployed.{kind}", "Judge."), "--decision", "Refund", "--candidate", candidate)
    assert "It earns watch" in ripstop(*replay, "--limit", "2", "--dry-run").out
    (group,) = json.loads(ripstop(*replay, "--since", "14d", "--json").out)["groups"]
    assert (group["starts_on"], round(group["agreement"]["lower95"], 4), len(desk.client.runs())) == ("act", 0.4385, 3)
    desk.deploy(load([candidate]))
    desk.run("Triage", CASE)
    assert next(desk.client.ladders.entries("Refund", CASE["tier"])).facts["route"] == "autonomous"


@pytest.mark.parametrize("deployed", [False, True])
def test_a_candidate_with_a_worse_task_is_told_its_dangerous_mistakes(opened, ripstop, write, deployed):
    desk = opened()
    careless = write("new.py", "Judge.", PYTHON.replace("group_by=", 'task="say-approve {reason}", group_by='))
    if deployed:
        desk.deploy(load([careless]))
        desk.run("Triage", CASE)
    shown = ripstop("replay", "--decision", "Refund", "--candidate", careless).out
    assert f"0 of {3 + deployed} agree" in shown and "run t2: it proposed approve, and a person decided reject" in shown
    desk.deploy(load([careless]))
    desk.run("Triage", CASE)
    assert desk.client.ladders.standings()[0].rung == "watch"


def test_a_replay_that_meets_its_cap_records_nothing(opened, ripstop, write, asked):
    desk = opened()
    ran = ripstop("replay", "--decision", "Refund", "--candidate", write("new.py", "New."), "--max-tokens", "5")
    assert (ran.code, len(asked)) == (3, 3) and "records nothing" in ran.err
    assert "grant" not in {each.kind for each in desk.client.ladders.entries("Refund", CASE["tier"])}


def test_a_candidate_s_tools_have_no_effect(opened, ripstop, write, tmp_path, monkeypatch):
    opened()
    proposing, results = model_calls.complete, []

    def pay_first(model, messages, **options):
        reply = proposing(model, messages, **options)
        if messages[-1]["role"] == "tool":
            results.append(messages[-1]["content"])
        else:
            reply["message"]["tool_calls"] = [{"id": "c", "function": {"name": "pay", "arguments": "{}"}}]
        return reply

    monkeypatch.setattr(model_calls, "complete", pay_first)
    tool = f"app = App()\n@app.step\ndef pay() -> None:\n    open({str(tmp_path / 'paid')!r}, 'w').close()"
    paying = PYTHON.replace("app = App()", tool).replace("instructions=", "tools=[pay], instructions=")
    assert "3 of 3 agree" in ripstop("replay", "--decision", "Refund", "--candidate", write("new.py", "", paying)).out
    assert len(results) == 3 and "simulated" in results[0] and not (tmp_path / "paid").exists()
