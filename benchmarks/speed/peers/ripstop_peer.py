"""ripstop: `ripstop worker` processes on PostgreSQL and Redis."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import ClassVar

from benchmarks.speed import flows
from benchmarks.speed.deployment import Deployment, Options
from benchmarks.speed.work import Load, Stamps
from ripstop import Client
from ripstop.journal.db.schema import open_database
from tests.support.processes import Process

PATIENCE = 600


class Ripstop(Deployment):
    """Options other than `slots` are ripstop's settings."""

    defaults: ClassVar[Options] = {"slots": 32}
    by_workload: ClassVar[Mapping[str, Options]] = {"slow": {"slots": 250}, "soak": {"slots": 250}}

    def prepare(self) -> None:
        open_database(self.database_url)  # as `ripstop db upgrade` does, so that no worker loads Alembic

    def start_worker(self, index: int) -> Process:
        settings = {"database_url": self.workers_url, "broker_url": self.redis.url, **self.options}
        slots = settings.pop("slots")
        env = {f"RIPSTOP_{name.upper()}": str(value) for name, value in settings.items()}
        return self.processes.worker(flows.__name__, "--concurrency", slots, env=env, ready=False)

    def connect(self, stack: ExitStack) -> None:
        self.client = Client(self.database_url, self.redis.url)

    def run(self, load: Load) -> list[Stamps]:
        return run_through(self.client, load)


def run_through(client: Client, load: Load) -> list[Stamps]:
    inputs = {"steps": load.steps, "pause": load.pause, "variant": load.variant}
    runs = [client.start(load.shape, inputs) for _ in range(load.runs)]
    return [run.result(PATIENCE) for run in runs]
