"""`ripstop demo`, as a user runs it."""

import re
import signal

import psutil
import pytest

from ripstop.testing import ScriptedModel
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
        r"approved +POST http://127.0.0.1:\d+/api/approvals/.*: 200",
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


def test_a_model_that_asks_for_no_refund_is_reported(demo):
    with ScriptedModel(["No refunds.\x1b[2J"]) as model:
        process = demo("--model", model.model)
        assert process.wait(170) == 1
    assert "shows 0 payments" in process.output()
    assert "never asked for a valid refund" in process.output()
    assert "\x1b" not in process.output()


def test_a_missing_key_is_one_line(demo):
    process = demo("--model", "openai/gpt-5")
    assert process.wait(170) != 0
    [line] = process.output().splitlines()
    assert "OPENAI_API_KEY" in line


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupted_demo_leaves_nothing_behind(demo, scratch, number):
    process = demo()
    started = children(process, 4)[
        :3
    ]  # the workers and the web hook, once the next command shows that they are started
    process.send(number)

    assert process.wait() != 0
    assert not any(child.is_running() for child in started)
    assert not list(scratch.iterdir())
    assert "Traceback" not in process.output()
