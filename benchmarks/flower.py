"""How soon Flower agrees with the journal after each fault, and what that costs, with many runs in PostgreSQL.

Every setting has its default. From the repository's root: python -m benchmarks.flower [RUNS]
"""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import httpx

from benchmarks.speed import seeding
from ripstop import Client
from ripstop_workers.events import run_row_id
from tests.support.processes import Processes
from tests.support.services import Postgres, Redis
from tests.support.waiting import wait_until

APP = Path(__file__).parents[1] / "tests/workers/flower_app.py"
SHARES = {"failing": 0.9, "asking": 0.1}


class Flower:
    def __init__(self, processes: Processes) -> None:
        self.process = processes.start("flower", "--port", 0, env={"FLOWER_UNAUTHENTICATED_API": "true"})
        self.http = httpx.Client(base_url=self.process.wait_for("ready").split()[-1], trust_env=False)

    def has(self, name: str, state: str, count: int = 1) -> bool:
        """From the list, which looks nothing up in the journal."""
        query = {"taskname": name, "state": state, "offset": count - 1, "limit": 1}
        time.sleep(0.05)
        return bool(self.http.get("/api/tasks", params={key: str(it) for key, it in query.items()}).json())

    def is_worker_online(self) -> bool:
        return any(self.http.get("/api/workers?status=1").json().values())

    def cpu_seconds(self) -> float:
        return sum(map(int, Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15])) / 100


def report(what: str, condition: Callable[[], object], since: float | None = None) -> None:
    began = since or time.monotonic()
    wait_until(condition, 120)
    print(f"{what:<60}{time.monotonic() - began:6.2f} s", flush=True)


def measure(processes: Processes, database_url: str, redis: Redis, runs: int) -> None:
    worker, client = processes.worker(APP), Client()
    for workflow, share in SHARES.items():
        client.start(workflow, {}, id=workflow).wait(60)
        seeding.copy_run(database_url, workflow, round(runs * share) - 1)
    paying, sleeping = client.start("paying", {}), client.start("sleeping", {})

    flower, began = Flower(processes), time.monotonic()
    report(
        "Flower starts: a link to an old run", lambda: flower.http.get(f"/task/{run_row_id('failing-7')}").is_success
    )
    report("Flower starts: the newest runs", lambda: flower.has("step pay", "STARTED"), began)
    report("Flower starts: 1,000 waiting runs", lambda: flower.has("question ask", "WAITING", 1000), began)
    began, used, slowest = time.monotonic(), flower.cpu_seconds(), 0.0
    for _ in range(100):
        slowest = max(slowest, flower.http.get("/healthcheck").elapsed.total_seconds())
        time.sleep(0.1)
    share = (flower.cpu_seconds() - used) / (time.monotonic() - began)
    print(f"At rest: {share:.0%} of a core, and the slowest of 100 requests took {slowest * 1000:.0f} ms")

    redis.stop()
    sleeping.cancel()
    sleeping.wait(60)
    report("Redis is down: a run that is cancelled", lambda: flower.has("run sleeping", "CANCELLED"))
    wait_until(lambda: not flower.is_worker_online())
    redis.start()
    report("Redis is back: the worker is online", flower.is_worker_online)

    worker.kill()
    began = time.monotonic()
    report("A worker is killed: it is offline", lambda: not flower.is_worker_online(), began)
    report("A worker is killed: its step is lost", lambda: flower.has("step pay", "LOST"), began)
    processes.worker(APP)
    wait_until(lambda: paying.status() == "in_doubt", 60)
    report("Another has reaped it: the step is in doubt", lambda: flower.has("step pay", "WAITING"))


def main(runs: int = 100_000) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        Postgres() as postgres,
        Redis() as redis,
        Processes(Path(folder)) as processes,
    ):
        os.environ.update(RIPSTOP_DATABASE_URL=(url := postgres.new_database()), RIPSTOP_BROKER_URL=redis.url)
        measure(processes, url, redis, runs)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
