"""`ripstop chat`, against a scripted model."""

import os
import pty
import select
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from ripstop import Client
from ripstop.testing import ScriptedModel, call, http_error
from tests.support import forked
from tests.support.waiting import wait_until

DESK = '''
from ripstop import App, Approval

app = App()

@app.step
def note(text: str) -> str:
    """Write a note."""
    with open("effects", "a") as effects:
        print("note", text, file=effects)
    return "noted"

@app.step(approval=Approval())
def pay(amount: int) -> str:
    """Pay."""
    with open("effects", "a") as effects:
        print("pay", amount, file=effects)
    return "paid"

app.agent("desk", tools=[note, pay])
'''
COMMAND = [sys.executable, "-m", "ripstop", "chat", "desk.py", "--model", ScriptedModel.model, "--session", "ann"]


def script(messages):
    prompts, last = [each["content"] for each in messages if each["role"] == "user"], messages[-1]["content"]
    if last == "fail":
        return http_error(400, "No such thing.")
    if last == "refund":
        return call("note", {"text": "asked"})
    if "noted" in last:
        return call("pay", {"amount": 12})
    return f"Heard {'+'.join(prompts)} \x1b[2J."


@pytest.fixture
def model(shop):
    Path("desk.py").write_text(DESK)
    with ScriptedModel(script, usd_per_million=(100, 100)) as scripted:
        yield scripted


class Terminal:
    def __init__(self, cleanup):
        self.device, far_end = pty.openpty()
        self.process = cleanup.enter_context(forked.Forked(COMMAND, stdin=far_end, stdout=far_end, stderr=far_end))
        for step in (lambda: os.close(self.device), lambda: os.close(far_end), self.process.kill):
            cleanup.callback(step)
        cleanup.callback(lambda: print(self.unread.decode()))
        self.unread = b""

    def expect(self, text, then=""):
        """What was shown since the last call, up to `text`. It types `then`."""
        wait_until(lambda: text.encode() in self._shown(), 90)
        before, _, self.unread = self.unread.partition(text.encode())
        os.write(self.device, then.encode())
        return before.decode()

    def _shown(self):
        while select.select([self.device], [], [], 0)[0]:
            self.unread += os.read(self.device, 4096)
        return self.unread


def test_a_turn_is_cancelled_and_a_killed_one_is_resumed(model, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    with ExitStack() as cleanup:
        chat = Terminal(cleanup)
        chat.expect("you> ", then="hello\n")
        shown = chat.expect("you> ", then="refund\n")
        assert shown.count("Heard hello \\u001b[2J.") == 1 and "\x1b[2J" not in shown
        assert "[no tools | " in shown and "1 model call" in shown and "$0." in shown
        assert "amount = 12" in chat.expect("Approve? [y/N] ")
        chat.process.send_signal(signal.SIGINT)
        assert "The turn was cancelled." in chat.expect("you> ", then="refund\n")
        chat.expect("Approve? [y/N] ")
        chat.process.kill()
        asked = len(model.requests)

        chat = Terminal(cleanup)
        assert "Resuming the open turn: refund" in chat.expect("Approve? [y/N] ", then="y\n")
        shown = chat.expect("you> ", then="\x04")
        assert "<- pay succeeded" in shown and "Heard hello+" in shown and "[tools: note, pay | " in shown
        assert chat.process.wait(60) == 0
    assert len(model.requests) == asked + 1 and model.requests[-1]["stream"]
    assert Path("effects").read_text().splitlines() == ["note asked", "note asked", "pay 12"]
    assert [run.status for run in Client().runs()] == ["succeeded", "cancelled", "succeeded"]


def test_piped_lines_are_prompts_and_decisions(model, inline):
    typed = "\ufeffone\r\n\r\nfail\r\nrefund\r\nwhy\r\n/NEW\r\ntwo\r\nrefund\r\n"
    done = forked.run(COMMAND, input=typed, encoding="utf-8")
    first, rejected, afresh = done.stdout.splitlines()
    assert (first, afresh) == ("Heard one \\u001b[2J.", "Heard two \\u001b[2J.") and "+refund" in rejected
    assert "No such thing." in done.stderr and "ripstop approve" in done.stderr and done.returncode == 4
    assert "pay" not in Path("effects").read_text()

    assert "ann" in inline("sessions").stdout
    assert "  assistant  Heard one \\u001b[2J." in inline("sessions", "show", "ann").stdout
    assert inline("sessions", "clear", Client().sessions(after="ann")[0].name).returncode == 1
    assert inline("sessions", "clear", "ann").returncode == 0
    assert "no session 'ann'" in inline("sessions", "show", "ann").stderr


def test_a_call_that_needs_two_approvers_is_put_to_each_person_once(model, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    Path("desk.py").write_text(DESK.replace("Approval()", 'Approval(approvers=2, editable=["amount"])'))
    piped = forked.run(COMMAND, input="refund\ny\ny\n", encoding="utf-8")
    assert piped.returncode == 4 and piped.stderr.count("[y/N]") == 1 and "1 of 2 approvals" in piped.stderr
    with ExitStack() as cleanup:
        chat = Terminal(cleanup)
        assert "[y/N]" not in chat.expect("ripstop reject")
        Client().approve(Client().approvals()[0].id, by="ben", edit={"amount": 5})
        assert "amount = 5" in chat.expect("Approve? [y/N] ", then="y\n")
        assert "<- pay succeeded" in chat.expect("you> ", then="\x04")
    assert Path("effects").read_text().splitlines() == ["note asked", "pay 5"]


def test_with_no_model_it_says_how_to_name_one(inline):
    refused = inline("chat")
    assert refused.returncode == 2 and "--model" in refused.stderr
