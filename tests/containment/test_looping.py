"""Workflow code that never waits is parked at its deadline, and its thread is taken back."""

import inspect
import signal
import threading
import time
from pathlib import Path

import pytest

from ripstop import App
from ripstop.runtime import watchdog
from ripstop.runtime.deploy_check import check_open_runs
from ripstop.testing import Harness
from tests.containment import harmful
from tests.containment.conftest import sql
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def short_deadline(monkeypatch):
    monkeypatch.setenv("RIPSTOP_ADVANCE_TIMEOUT", "0.5s")


def place_of(function):
    return f"harmful.py, line {inspect.getsourcelines(function)[1] + 1}"


def is_idle(worker):
    """Whether it uses less than a quarter of a core, and no thread of it waits for one."""
    states = []
    for _ in range(20):
        stats = [path.read_text() for path in Path(f"/proc/{worker.pid}/task").glob("*/stat")]
        states.append(any(stat.rpartition(") ")[2][0] == "R" for stat in stats))
        time.sleep(0.02)
    return sum(states) < 5


def app_of(workflow, **settings):
    app = App(**settings)
    app.workflow(workflow)
    return app


def test_each_kind_of_loop_is_parked_with_its_line_and_the_worker_goes_on(either, fleet):
    fleet.start()
    for how in ("spin", "catch", "catch all", "catch twice", "recur", "yield", "doze", "long body"):
        run = either.start("at_once", {"how": how})
        assert run.wait(60) == "stuck"
        place = place_of(harmful.spin) if how.startswith(("spin", "catch")) else "harmful.py, line"
        assert f"without waiting for a step ({place}" in run.needs()
    assert either.start("innocent", {"name": "."}).result(60) == "."
    Path("mended").touch()
    run.resume()
    assert run.result(60) == "done"
    wait_until(lambda: is_idle(fleet.workers[0]))
    assert fleet.workers[0].alive()


def test_it_catches_one_worker_of_three_and_stops_when_terminated(client, fleet, monkeypatch):
    monkeypatch.setenv("RIPSTOP_ADVANCE_TIMEOUT", "1h")
    fleet.start(3)
    run = client.start("later", {"how": "spin"})
    fleet.until(lambda: sql(run, "SELECT takes FROM ripstop_runs")[0]["takes"] >= 3)
    assert len(fleet.harms()) == 1
    run.terminate()
    fleet.until(lambda: all(map(is_idle, fleet.workers)))
    assert not fleet.deaths


def test_terminating_a_run_in_a_long_library_call_does_not_restart_its_worker(client, fleet, monkeypatch):
    monkeypatch.setenv("RIPSTOP_ADVANCE_TIMEOUT", "1h")
    fleet.start()
    run = client.start("at_once", {"how": "nap"})
    fleet.until(fleet.harms)
    run.terminate()
    fleet.until(lambda: "napped" in fleet.workers[0].output())
    assert client.start("innocent", {"name": "."}).result(60) == "."
    assert "should be restarted" not in fleet.workers[0].output() and not fleet.deaths


def test_loops_that_log_leave_the_log_usable(client, fleet):
    fleet.start()
    for _ in range(3):
        runs = [client.start("at_once", {"how": "log"}) for _ in range(2)]
        assert [run.wait(60) for run in runs] == ["stuck"] * 2
    fleet.until(lambda: fleet.workers[0].output().count("without waiting for a step") == 6)
    fleet.until(lambda: is_idle(fleet.workers[0]))
    assert not fleet.deaths


def test_an_interruption_lets_cleanup_run():
    lock, cleaned = threading.Lock(), []

    async def main(ctx):
        try:
            with lock:
                harmful.catch_twice()
        finally:
            cleaned.append(True)

    with Harness(app_of(main)) as harness:
        assert harness.start("main").status() == "stuck"
    assert cleaned and not lock.locked()


def test_the_test_kit_ends_a_loop_inside_a_library():
    async def main(ctx):
        harmful.HARMS["library"]()

    with Harness(app_of(main)) as harness:
        assert "harmful.py, line" in harness.start("main").needs()


def test_a_worker_says_when_loops_hold_all_its_slots(client, fleet, monkeypatch):
    monkeypatch.setenv("RIPSTOP_ADVANCE_TIMEOUT", "2s")
    fleet.options = "--health-file", "health"
    fleet.start()
    runs = [client.start("at_once", {"how": "spin"}) for _ in range(8)]
    fleet.until(lambda: "8 of 8 slots are in workflow code" in Path("health").read_text())
    fleet.until(lambda: {run.status() for run in runs} == {"stuck"})
    fleet.until(lambda: not sql(runs[0], "SELECT id FROM ripstop_runs WHERE advance_crashes > 0"))
    assert "8 of 8 slots are in workflow code" in fleet.workers[0].output() and not fleet.deaths


def test_a_suspect_that_loops_does_not_keep_the_worker_to_itself(client, fleet, monkeypatch):
    monkeypatch.setenv("RIPSTOP_ADVANCE_TIMEOUT", "1h")
    run = client.start("at_once", {"how": "doze"})
    sql(run, "UPDATE ripstop_runs SET advance_crashes = 2")
    fleet.start()
    fleet.until(fleet.harms)
    assert client.start("innocent", {"name": "."}).result(60) == "."
    assert sql(run, "SELECT max(advance_crashes) AS n FROM ripstop_runs") == [{"n": 3}]
    fleet.stop()
    assert sql(run, "SELECT max(advance_crashes) AS n FROM ripstop_runs") == [{"n": 2}]


def test_a_loop_inside_a_library_restarts_one_worker(client, fleet):
    fleet.start(2)
    run = client.start("later", {"how": "library"})
    (dead,) = fleet.until(lambda: fleet.deaths)
    assert "cannot be interrupted" in dead.output()
    assert (run.status(), fleet.harms()) == ("stuck", [str(dead.pid)])


def test_slots_that_sleep_count_as_hung(client, fleet):
    fleet.start()
    first = client.start("at_once", {"how": "sleep"})
    assert first.wait(60) == "stuck" and "harmful.py, line" in first.needs()
    first.resume()  # the thread that sleeps must not keep the run from the others
    fleet.until(lambda: len(fleet.harms()) == 2)
    others = [client.start("at_once", {"how": "sleep"}) for _ in range(3)]
    (dead,) = fleet.until(lambda: fleet.deaths)
    assert "5 of 8 slots" in dead.output()
    assert {run.status() for run in [first, *others]} == {"stuck"}


def test_a_call_that_freezes_python_ends_its_process_and_counts_as_a_crash(client, fleet):
    run = client.start("at_once", {"how": "regex"})
    sql(run, "UPDATE ripstop_runs SET takes = 2, advance_crashes = 2")
    fleet.start()
    fleet.until(lambda: run.status() == "stuck")
    (dead,) = fleet.deaths
    assert dead.wait() == -signal.SIGVTALRM and 'harmful.py", line' in dead.output()


def test_the_test_kit_an_embedded_worker_and_a_deploy_check_report_a_loop(database_url):
    async def main(ctx):
        harmful.catch(BaseException)

    app = app_of(main, database_url=database_url)
    with Harness(app) as harness:
        assert place_of(harmful.spin) in harness.start("main").needs()
    run = app.client().start("main")
    ((_, problem),) = check_open_runs(run._journal, app.registry)
    assert problem.code == "timeout" and place_of(harmful.spin) in problem.message
    with app.worker():
        assert run.wait(60) == "stuck"


def test_a_workflow_that_catches_its_own_closing_does_not_keep_the_thread(caplog):
    async def main(ctx):
        while True:
            try:
                await ctx.sleep("1h")
            except BaseException:
                continue

    with Harness(app_of(main)) as harness:
        assert harness.start("main").status() == "sleeping"
    assert "would not leave memory" in caplog.text and not watchdog.watch_of(threading.get_ident())


def compute(seconds):
    began = time.thread_time()
    while time.thread_time() - began < seconds:
        sum(range(1000))


def test_a_replay_may_take_longer_than_the_deadline():
    async def main(ctx):
        for _ in range(10):
            await ctx.sleep("1s")
            compute(0.1)
        return await ctx.receive("go")

    with Harness(app := app_of(main)) as harness:
        run = harness.start("main")
        harness.skip("1m")
        harness.deploy(app)
        run.signal("go", 7)
        assert run.result() == 7


def test_time_spent_waiting_for_a_core_does_not_count():
    async def main(ctx):
        waiting.set()
        compute(0.25)
        done.set()

    waiting, done = threading.Event(), threading.Event()

    def crowd():
        waiting.wait()
        while not done.is_set():
            sum(range(1000))

    for _ in range(4):
        threading.Thread(target=crowd, daemon=True).start()
    try:
        with Harness(app_of(main)) as harness:
            assert harness.start("main").status() == "succeeded"
    finally:
        done.set()
