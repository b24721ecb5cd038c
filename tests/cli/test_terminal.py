"""`ripstop run` on a real pseudo-terminal."""

import os
import pty
import select
import subprocess
import sys
import termios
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

TWO_APPROVERS = """
@app.workflow
async def signed_by_two(ctx: Context) -> str:
    return await ctx.step(pay.options(approval=Approval(approvers=2, editable=["amount"])), "a", Decimal(5000))
"""


class Terminal:
    def __init__(self, arguments, cleanup, columns):
        self.device, far_end = pty.openpty()
        termios.tcsetwinsize(self.device, (24, columns))
        self.process = forked.Forked(
            [sys.executable, "-m", "ripstop", *arguments],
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

        def start(*arguments, command=("run", "shop.py"), columns=120):
            return Terminal([*command, *arguments], cleanup, columns)

        yield start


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


def test_the_same_person_is_asked_once_when_two_must_approve(on_terminal, shop):
    shop.write_text(shop.read_text() + TWO_APPROVERS)
    terminal = on_terminal("--workflow", "signed_by_two", "--by", "ana")
    assert "0 of 2 approvals" in terminal.expect("[y/N]")
    terminal.type("y\n")
    terminal.expect("It has 1 of 2 approvals, and waits for someone else.")
    assert terminal.finish() == (4, "")
    assert b"[y/N]" not in terminal.unread and b"Approved by ana" in terminal.unread


def test_a_call_that_is_edited_meanwhile_is_shown_again(on_terminal, shop):
    shop.write_text(shop.read_text() + TWO_APPROVERS)
    terminal, client = on_terminal("--workflow", "signed_by_two", "--by", "ana"), Client()
    terminal.expect("[y/N]")
    client.approve(client.approvals()[0].id, by="ben", edit={"amount": "9000"})
    shown = terminal.expect("[y/N]")
    assert 'amount = "9000"' in shown and 'Edited by ben. It was: amount="5000"' in shown
    terminal.type("y\n")
    assert terminal.finish() == (0, "paid 9000\n")


def test_a_missing_result_is_asked_for_member_by_member(on_terminal, ripstop):
    assert ripstop("run", "shop.py", "--workflow", "doubt", "--id", "d").returncode == 4
    terminal = on_terminal("d", "wire", "--happened", command=["resolve"])
    assert "price is a number" in terminal.expect("> ")
    terminal.type("1.200\n")
    assert "Write 1200 or 1.2" in terminal.expect("> ")
    terminal.type("12,50\n2\n")
    assert terminal.finish()[0] == 0
    assert Client().get("d").steps()[0].result == {"price": "12.50", "weight": 2}


def test_no_row_of_a_narrow_screen_begins_with_a_value(on_terminal):
    forged = "".join(f"{' ' * spaces}Approve? no" for spaces in range(20, 60))
    terminal = on_terminal("--input", f"order={forged}", columns=40)
    terminal.expect("Why")
    rows = terminal.expect("[y/N]").splitlines()[1:-1]
    assert max(map(len, rows)) <= 40
    assert all(row.startswith(("      | ", "    order = ")) for row in rows if "Approve?" in row)
