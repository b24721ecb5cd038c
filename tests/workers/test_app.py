"""The Celery layer under the real runtime."""

import signal
from pathlib import Path

import pytest

from ripstop import App, Client
from tests.support.waiting import wait_until

WORKER = """
import os, time
from pathlib import Path
from ripstop import App
from ripstop.runtime import heartbeat
from ripstop_workers import run_worker

heartbeat._STUCK_AFTER = 0.1
app = App()

@app.step(timeout=os.environ.get("STEP_TIMEOUT", "5m"))
def slow() -> str:
    Path("began").touch()
    while not Path("go").exists():
        time.sleep(0.01)
    return "finished"

@app.workflow
async def job(ctx) -> str:
    return await ctx.step(slow)

run_worker(app.registry, app.settings, 1, ["default"], lambda name: print(name, "ready"))
"""


def counter(settings, **more):
    app = App(settings.database_url, settings.broker_url, **more)

    @app.step(effect="read")
    def add_one(number: int) -> int:
        return number + 1

    @app.workflow
    async def count(ctx) -> int:
        number = 0
        for _ in range(3):
            number = await ctx.step(add_one, number)
        return number

    return app


@pytest.mark.parametrize("hand_over", [True, False])
def test_every_step_of_a_run_is_a_celery_task(settings, monitor, hand_over):
    assert counter(settings, hand_over=hand_over).run("count") == 3

    def succeeded():
        return [row.name for row in list(monitor.tasks.values()) if row.state == "SUCCESS"]

    wait_until(lambda: succeeded().count("step add_one") == 3)


def test_workers_can_be_started_repeatedly_and_side_by_side(settings):
    app = counter(settings)
    for _ in range(2):
        with app.worker(), app.worker():
            runs = [app.client().start("count", {}) for _ in range(5)]
            assert [run.result(30) for run in runs] == [3] * 5


@pytest.mark.parametrize("settings", ["redis"], indirect=True)
def test_a_run_finishes_while_redis_is_down(settings, redis):
    redis.stop()
    assert counter(settings).run("count") == 3


@pytest.fixture
def busy_worker(settings, processes):
    def start(**env):
        urls = {"RIPSTOP_DATABASE_URL": settings.database_url, "RIPSTOP_BROKER_URL": settings.broker_url or ""}
        run = Client(settings.database_url, settings.broker_url).start("job", {})
        worker = processes.python("-c", WORKER, env=urls | env)
        worker.wait_for("ready")
        wait_until(Path("began").exists)
        return worker, run

    return start


@pytest.mark.parametrize("settings", ["redis"], indirect=True)
def test_sigterm_lets_a_running_step_finish(busy_worker):
    worker, run = busy_worker()
    worker.send(signal.SIGTERM)
    worker.wait_for("Stopping")
    Path("go").touch()
    assert worker.wait() == 0
    assert [step.status for step in run.steps()] == ["succeeded"]


@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_a_stuck_step_does_not_keep_the_process_alive(busy_worker):
    worker, _ = busy_worker(RIPSTOP_DRAIN="0.1s")
    assert worker.terminate(20) == 0
    assert "unfinished" in worker.output()


@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_a_second_signal_exits_at_once(busy_worker):
    worker, _ = busy_worker(RIPSTOP_DRAIN="10m")
    worker.send(signal.SIGINT)
    worker.wait_for("Stopping")
    assert worker.terminate(20) == 128 + signal.SIGTERM


@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_a_worker_whose_slots_are_stuck_exits_to_be_restarted(busy_worker):
    worker, _ = busy_worker(STEP_TIMEOUT="0.2s", RIPSTOP_LEASE="0.5s", RIPSTOP_DRAIN="0.1s")
    assert worker.wait(30) == 1
    assert "slots are stuck" in worker.output()
