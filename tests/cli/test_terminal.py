"""`ripstop run` on a real pseudo-terminal."""

import os
import pty
import select
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from ripstop import Client
from tests.support import forked
from tests.support.waiting import wait_until

TWO_PAYMENTS = """
@app.workflow
async def twice(ctx: Context) -> list[str]:
    return [await ctx.step(pay, "a", Decimal(1)), await ctx.step(pay, "b", Decimal(2))]
"""


class Terminal:
    def __init__(self, arguments, cleanup):
        self.device, far_end = pty.openpty()
        self.process = forked.Forked(
            [sys.executable, "-m", "ripstop", "run", "shop.py", *arguments],
            stdin=far_end,
            stdout=subprocess.PIPE,
            stderr=far_end,
            env={**os.environ, "TERM": "xterm"},
        )
        cleanup.enter_context(self.process)
        for step in (lambda: os.close(self.device), lambda: os.close(far_end), self.process.kill):
            cleanup.callback(step)
        self.unread = b""

    def expect(self, text):
        """What was shown since the last call, up to `text`."""
        wait_until(lambda: text.encode() in self._shown(), 60)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def type(self, text):
        os.write(self.device, text.encode())

    def finish(self):
        wait_until(lambda: (self._shown(), self.process.poll())[1] is not None, 60)
        return self.process.returncode, self.process.stdout.read().decode()

    def _shown(self):
        while select.select([self.device], [], [], 0)[0]:
            self.unread += os.read(self.device, 65536)
        return self.unread


@pytest.fixture
def on_terminal():
    with ExitStack() as cleanup:
        yield lambda *arguments: Terminal(arguments, cleanup)


def test_y_approves_the_arguments_shown(on_terminal):
    terminal = on_terminal("--input", "amount=12.50")
    assert 'amount = "12.50"' in terminal.expect("[y/N]")
    terminal.type("maybe\n")
    terminal.expect("[y/N]")
    terminal.type(" Y\n")
    assert terminal.finish() == (0, "paid 12.50\n")


@pytest.mark.parametrize(("keys", "code", "status"), [("\n", 1, "failed"), ("\x04", 4, "paused")])
def test_enter_rejects_and_ctrl_d_leaves_it_open(on_terminal, keys, code, status):
    terminal = on_terminal("--id", "r")
    terminal.expect("[y/N]")
    terminal.type(keys)
    assert terminal.finish() == (code, "")
    assert Client().get("r").status() == status and not Path("ledger").exists()


def test_a_refused_answer_is_asked_again(on_terminal):
    terminal = on_terminal("--workflow", "survey")
    assert "How many?" in terminal.expect("Answer: ")
    terminal.type("several\n")
    assert "which is not a number" in terminal.expect("Answer: ")
    terminal.type("7\n")
    assert terminal.finish() == (0, "7\n")


def test_a_decision_made_elsewhere_drops_what_was_being_typed(on_terminal, shop):
    shop.write_text(shop.read_text() + TWO_PAYMENTS)
    terminal, client = on_terminal("--workflow", "twice"), Client()
    terminal.expect("[y/N]")
    terminal.type("y")
    client.approve(client.approvals()[0].id, by="manager")
    assert "manager chose to approve" in terminal.expect("[y/N]")
    terminal.type("\n")
    assert terminal.finish() == (1, "")
    assert Path("ledger").read_text() == "1\n"
