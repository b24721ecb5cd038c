"""The commands that show, follow and resolve a step whose outcome is unknown."""

import io
import json
import shlex
import sys
from pathlib import Path

import pytest

from ripstop import App
from ripstop.cli.chat.repl import Chat
from ripstop.cli.follow import follow_to_end
from ripstop.testing import ScriptedModel, call
from tests.support.refunds import Refunds
from tests.support.runs import open_approvals, wait_for_doubt, wait_for_step

LATE_BANK = """
from ripstop import App, NotDone, current_step

app = App()

@app.step(retries=1, backoff=0)
def wire() -> str:
    if current_step().attempt == 1:
        raise ConnectionResetError("hung up \\x1b[2J")
    return "wired"

@wire.reconcile(in_flight="2s")
def find() -> str:
    raise NotDone

@app.workflow
async def transfer(ctx):
    return await ctx.step(wire)

@app.workflow
async def parent(ctx):
    return await ctx.child(transfer)
"""


@pytest.fixture(autouse=True)
def keep_signal_handlers(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)


def test_show_says_what_is_waited_for_and_its_command_ends_the_wait(inline):
    Refunds(app := App(), reconcile=True)
    with app.worker():
        parent = app.client().start("parent", {"order": "lost"}, id="top")
        child = app.client().get(wait_for_step(parent, "pay#1", "waiting").child)
        until = f"{wait_for_doubt(child, 'in_flight').waits_until.astimezone():%Y-%m-%d %H:%M:%S}"
        assert f"waits  for evidence of whether it happened, until {until}" in inline("show", child.id).stdout
        assert json.loads(inline("show", child.id, "--json").stdout)["steps"][0]["doubt"]["waits_for"] == "in_flight"
        shown = inline("show", "top").stdout
        assert f"can still arrive until {until}" in shown and "in_flight=" in shown
        (line,) = [line for line in shown.splitlines() if "--happened" in line]
        assert inline(*shlex.split(line.partition("ripstop ")[2].replace("[JSON]", "007"))).returncode == 0
        assert parent.result(30) == "007"  # read as text, by the step's type


def test_show_offers_no_retry_while_the_call_runs(inline):
    bank = Refunds(app := App(), timeout=0.05)
    with app.worker():
        step = wait_for_doubt(app.client().start("pay", {"order": "slow"}, id="slow"), "call")
        shown = inline("show", "slow").stdout
        bank.gate.set()
    assert f"still running on worker {step.worker}" in shown and "--happened" in shown and "--retry" not in shown


def test_show_tells_of_an_unsure_failure_a_held_call_and_a_restore(inline):
    Refunds(app := App(), effect="idempotent", retries=0)
    with app.worker():
        assert app.client().start("pay", {"order": "lost"}, id="first").wait(30) == "failed"
        app.client().start("pay", {"order": "lost"}, id="second")
        (approval,) = open_approvals(app.client(), 1)
    assert "unsure it may have taken effect" in inline("show", "first").stdout
    assert all(approval.reason in inline(*words).stdout for words in (["show", "second"], ["approvals"]))
    assert inline("db", "restored").returncode == 0
    shown = inline("show", "second").stdout
    assert "Restored 20" in shown and "found to have lost commits by" in shown
    assert "Restored" not in inline("show", "first").stdout


@pytest.mark.parametrize("workflow", ["transfer", "parent"])
def test_run_explains_the_wait_and_sits_it_out(ripstop, workflow):
    Path("bank.py").write_text(LATE_BANK)
    done = ripstop("run", "bank.py", "--workflow", workflow)
    assert (done.returncode, done.stdout) == (0, "wired\n")
    assert done.stderr.count("can still arrive until") == 1 and "\x1b" not in done.stderr


@pytest.mark.parametrize("outage", ["short", "long"])
def test_run_outlasts_a_short_outage_and_says_why_it_leaves_a_long_one(capsys, monkeypatch, outage):
    bank = Refunds(app := App(), reconcile=True, in_flight=0, retries=1, backoff=0)
    bank.down = True

    def tell(line):
        print(line, file=sys.stderr)
        if outage == "short" and "Reconcile failed" in line:
            bank.gate.set()
            bank.down = False

    monkeypatch.setattr("ripstop.cli.follow.tell", tell)
    monkeypatch.setattr("ripstop.cli.unknown_outcomes._PATIENCE", 60 if outage == "short" else 0)
    code = follow_to_end(app, app.client().start("pay", {"order": "lost"}), ["bank.py"], None, None)
    told = capsys.readouterr().err
    assert "Reconcile failed, and a worker asks it again" in told
    assert (code, "still being looked for" in told) == ((0, False) if outage == "short" else (4, True))


@pytest.mark.parametrize("reconcile", [True, False])
def test_chat_explains_the_wait_or_leaves_the_doubt_to_a_person(capsys, monkeypatch, reconcile):
    bank = Refunds(app := App(), reconcile=reconcile, in_flight=2, retries=0)
    agent = app.agent("desk", model=ScriptedModel.model, tools=[bank.step.options(approval=False)])
    monkeypatch.setattr(sys, "stdin", io.StringIO("refund\n"))
    with ScriptedModel([call("refund", {"order": "lost", "amount": 5}), "It did not go through."]):
        code = Chat(app, agent, "ann").converse("monday")
    out, err = capsys.readouterr()
    if reconcile:
        assert (code, out, err.count("can still arrive until")) == (0, "It did not go through.\n", 1)
    else:
        assert (code, out, err.count("Only a person can say")) == (4, "", 1)
