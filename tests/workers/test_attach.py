"""ripstop inside a team's own `celery worker`."""

from pathlib import Path

import pytest
from celery import Celery

from ripstop import Client
from tests.support.bank import lines, note
from tests.support.waiting import wait_until

PROJECT = """
import os
from celery import Celery
from tests.support.bank import app as bank, note

app = Celery("proj", broker=os.environ["THEIR_BROKER"])

@app.task(name="greet")
def greet(name):
    note("greeted", name)

bank.attach(app)
"""


@pytest.fixture
def celery_worker(processes, postgres_url, redis_url):
    Path("proj.py").write_text(PROJECT)
    env = {"RIPSTOP_DATABASE_URL": postgres_url, "RIPSTOP_BROKER_URL": redis_url, "RIPSTOP_LEASE": "1s"}
    env["PYTHONPATH"] = str(Path(__file__).parents[2])

    def start(*options, broker=redis_url):
        command = "-m", "celery", "-A", "proj", "worker", "--without-mingle", "-c", "2", *options
        return processes.python(*command, env=env | {"THEIR_BROKER": broker})

    return start


@pytest.mark.parametrize("options", ["--max-tasks-per-child=3", "--pool=threads", "--pool=solo --queues=celery"])
def test_their_task_and_a_run_share_a_worker(celery_worker, postgres_url, redis_url, options):
    worker, client = celery_worker(*options.split()), Client(postgres_url, redis_url)
    with Celery(broker=redis_url, set_as_current=False) as theirs:
        theirs.send_task("greet", ["team"])
    fault = "after" if "child" in options else "none"  # SIGKILL, just after the payment
    assert client.start("call", {"step": "pay", "arguments": {"fault": fault}, "after": 0.1}).result(45) == "receipt"
    assert (len(lines("ledger")), len(lines("killed"))) == (1, fault == "after")
    assert wait_until(lambda: lines("greeted")) == ["team"]

    slow = client.start("call", {"step": "pay_blind", "arguments": {"fault": "hang"}})
    wait_until(lambda: len(lines("ledger")) == 2)
    worker.popen.terminate()
    if "solo" not in options:
        worker.wait_for("Warm shutdown")
    note("go", 1)
    assert worker.wait() == 0
    assert [step.status for step in slow.steps()] == ["succeeded"]


def test_another_broker_is_refused(celery_worker, redis_url):
    worker = celery_worker(broker=f"{redis_url.rpartition('/')[0]}/7")
    assert worker.wait() != 0
    assert "must be one Redis database" in worker.output()
