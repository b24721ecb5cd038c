"""Limits and timers on real worker processes, PostgreSQL and Redis."""

import asyncio
from pathlib import Path

from benchmarks import timers
from ripstop import App, Client
from tests.engine import seated_app
from tests.support.bank import lines
from tests.support.waiting import wait_until


def calls():
    """The place, process and number of each call so far."""
    return [tuple(map(int, line.split())) for line in lines("calls")]


def test_a_concurrency_limit_of_3_holds_across_4_workers_under_sigkill(postgres_url, redis_url, processes):
    env = {"RIPSTOP_DATABASE_URL": postgres_url, "RIPSTOP_BROKER_URL": redis_url, "RIPSTOP_LEASE": "3s"}
    client, doomed = Client(postgres_url, redis_url), (12, 35)
    workers = [processes.worker(seated_app.__file__, env=env, ready=False) for _ in range(4)]
    for worker in workers:
        worker.wait_for("ready")
    for number in (*doomed, "all"):
        Path(f"hold-{number}").touch()
    runs = [client.start("batch", {"first": first}) for first in range(0, 60, 10)]
    wait_until(lambda: len(calls()) >= seated_app.LIMIT)  # left to chance, the last seat may never be needed
    Path("hold-all").unlink()

    for number in doomed:
        pid = wait_until(lambda number=number: [pid for _, pid, each in calls() if each == number])[-1]
        next(worker for worker in workers if worker.pid == pid).kill()
        Path(f"hold-{number}").unlink()

    assert [number for run in runs for number in run.result(60)] == list(range(60))
    assert {place for place, _, _ in calls()} == set(range(seated_app.LIMIT))
    assert all(sum(each == number for _, _, each in calls()) >= 2 for number in doomed)


def test_300_timers_due_in_the_same_second_each_fire_once(postgres_url, redis_url, tmp_path):
    measured = timers.measure(300, postgres_url, redis_url, tmp_path)
    assert measured.rung == list(range(300))
    assert measured.first_fired >= 0


def test_two_workers_fire_one_runs_sleeps_in_order(postgres_url):
    app = App(postgres_url)

    @app.workflow
    async def alarms(ctx) -> list[int]:
        rung = []

        async def alarm(number):
            await ctx.sleep(0.5 + number / 100)
            rung.append(number)

        await asyncio.gather(*map(alarm, range(40)))
        return rung

    with app.worker(), app.worker():
        runs = [app.client().start(alarms) for _ in range(20)]
        assert [run.result(60) for run in runs] == [list(range(40))] * 20
