"""`ripstop demo`, as a user runs it."""

import re
import signal

import psutil
import pytest

from ripstop.cli import main
from ripstop_workflows import bank
from ripstop_workflows.demo.stage import DemoFailed
from ripstop_workflows.demo.story import judge
from tests.support.waiting import wait_until


@pytest.fixture
def scratch(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    return folder


@pytest.fixture
def demo(processes, scratch):
    return lambda *arguments, **env: processes.start(
        "demo", *arguments, env={"TMPDIR": str(scratch), **env}, ready=False
    )


def children(process, count):
    parent = psutil.Process(process.pid)
    return wait_until(lambda: len(found := parent.children()) >= count and found, timeout=60)


def test_a_killed_worker_is_recovered_with_one_payment(demo, scratch, tmp_path):
    own_journal = tmp_path / "own.db"
    process = demo(RIPSTOP_DATABASE_URL=f"sqlite:///{own_journal}", RIPSTOP_BROKER_URL="not a broker")
    started = children(process, 3)

    assert process.wait(170) == 0
    story = [
        "model is scripted",
        r"lookup_order\(.*espresso machine",
        r"paused +refund\(",
        r"approved +POST /api/approvals/.*: 200",
        "died of signal 9",
        "recovered",
        r"refunded \$349.00",
        "ripstop show ticket-81.*succeeded",
        r"shows 1 payment\.\n  \$349.00 for order 81, reference \S+\n$",
    ]
    assert re.search(".*".join(story), process.output(), re.DOTALL)
    assert not any(child.is_running() for child in started)
    assert not own_journal.exists()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("payments", "asked", "killed", "complaint"),
    [
        (0, False, False, "never asked for a valid refund"),
        (0, True, False, "shows 0 payments"),
        (2, True, True, "shows 2 payments"),
        (1, True, False, "No worker died"),
    ],
)
def test_any_other_ending_is_a_failure(payments, asked, killed, complaint):
    ledger = [bank.Payment(order_id="81", amount=349, reference="same")] * payments
    with pytest.raises(DemoFailed, match=complaint):
        judge(ledger, asked=asked, killed=killed)


def test_a_missing_key_is_one_line(capsys):
    with pytest.raises(SystemExit) as ending:
        main(["demo", "--model", "openai/gpt-5"])
    printed = capsys.readouterr()
    [line] = (printed.out + printed.err).splitlines()
    assert "OPENAI_API_KEY" in line
    assert ending.value.code == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupted_demo_leaves_nothing_behind(demo, scratch, number):
    process = demo()
    wait_until(lambda: list(scratch.glob("*/journal.db")), timeout=60)
    started = children(process, 3)
    process.send(number)

    assert process.wait() != 0
    assert psutil.wait_procs(started, timeout=5)[1] == []
    assert not list(scratch.iterdir())
    assert "Traceback" not in process.output()
