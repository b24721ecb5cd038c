import json
import urllib.parse
import urllib.request

import pytest

from ripstop.errors import UsageError
from ripstop.runtime.dispatch import Bulletin, Hint
from ripstop_workers import connect, run_flower
from ripstop_workers.events import run_row_id
from tests.support.waiting import wait_until

FLOWER = """
import sys
from ripstop.settings import Settings
from ripstop_workers import run_flower
run_flower(Settings("", sys.argv[1]), port=0)
"""


@pytest.mark.parametrize("settings", ["redis"], indirect=True)
def test_a_flower_that_comes_late_shows_waiting_runs_and_new_steps(settings, start_worker, processes, redis):
    worker = start_worker()
    worker.waiting = [Bulletin("run-1", "ticket", "paused", "approval of refund")]
    flower = processes.python("-c", FLOWER, settings.broker_url, env={"FLOWER_UNAUTHENTICATED_API": "true"})
    address = flower.wait_for("ready").split()[-1]
    assert address.startswith("http://127.0.0.1:")
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def rows(run):
        with browser.open(f"{address}/api/tasks?{urllib.parse.urlencode({'search': f'kwargs:run={run}'})}") as answer:
            return {row["name"]: row for row in json.load(answer).values()}

    waiting = wait_until(lambda: rows("run-1"))["run ticket"]
    assert (waiting["state"], waiting["result"]) == ("WAITING", "paused: approval of refund")

    hints = [
        Hint("run-2", "lookup#1", "tool", "lookup", "default"),
        Hint("run-1", None, "workflow", "ticket", "default"),
        Hint("run-1", "model#1", "model", "openai/gpt-5", "default"),
    ]
    wait_until(lambda: connect(settings).publish(hints))
    connect(settings).announce(Bulletin("run-1", "ticket", "succeeded"))
    wait_until(lambda: [row["state"] for row in rows("run-1").values()] == ["SUCCESS"] * 3)
    assert set(rows("run-1")) == {"run ticket", "advance ticket", "model openai/gpt-5"}
    assert rows("run-1")["advance ticket"]["parent_id"] == run_row_id("run-1")

    redis.stop()
    worker.waiting = [Bulletin("run-3", "ticket", "in_doubt", "outcome of refund")]
    redis.start()
    assert wait_until(lambda: rows("run-3"))["run ticket"]["state"] == "WAITING"
    assert flower.terminate() == 0


@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_without_a_broker_it_says_what_to_set(settings):
    with pytest.raises(UsageError, match="RIPSTOP_BROKER_URL"):
        run_flower(settings)
