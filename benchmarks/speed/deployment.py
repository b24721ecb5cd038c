"""One engine's workers, with a database and a Redis server of their own."""

import json
import os
import signal
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self

import psycopg

from benchmarks.speed.link import Link
from benchmarks.speed.work import Load, Stamps, Variant
from tests.support.processes import Process, Processes
from tests.support.services import Postgres, Redis

Options = Mapping[str, Any]


class Deployment(ABC):
    """Its workers are frozen except inside `awake`, so that one engine's polling is never another's noise."""

    defaults: ClassVar[Options] = {}
    by_workload: ClassVar[Mapping[str, Options]] = {}  # where other options serve a workload better

    def __init__(self, postgres: Postgres, workers: int, options: Options, round_trip: float = 0.0) -> None:
        """With `round_trip`, the workers reach PostgreSQL over a link that adds that many seconds."""
        self.postgres, self.worker_count, self.options = postgres, workers, options
        self.workers: list[Process] = []
        self._round_trip = round_trip

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ripstop-bench-")))
            self.database_url = self.postgres.new_database()
            stack.callback(self._drop_database)
            self.redis = stack.enter_context(Redis())
            self.processes = stack.enter_context(Processes(self.folder))
            self.link = Link(self.processes, self.database_url, self._round_trip) if self._round_trip else None
            self.workers_url = self.link.url if self.link else self.database_url
            self.prepare()
            self.renew_workers()
            self.connect(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        if isinstance(error, Exception):
            for worker in self.workers:
                error.add_note(f"A worker of {type(self).__name__} said:\n{worker.output()[-3000:]}")
        self._stack.close()

    @contextmanager
    def awake(self, variant: Variant = "bare") -> Iterator[None]:
        """Thaw the workers, and warm them up."""
        with self.thawed():
            self.run(Load(runs=4 * self.worker_count, steps=3, variant=variant))
            yield

    @contextmanager
    def thawed(self) -> Iterator[None]:
        self._signal(signal.SIGCONT)
        yield
        self._signal(signal.SIGSTOP)

    def renew_workers(self) -> None:
        for worker in self.workers:
            worker.close()
        self.workers = [self.start_worker(index) for index in range(self.worker_count)]
        for worker in self.workers:
            worker.wait_for("ready", 120)
        self._signal(signal.SIGSTOP)

    def prepare(self) -> None:  # noqa: B027
        """Whatever must be done before the workers start."""

    def start_worker(self, index: int) -> Process:
        """Run the engine's module, whose `serve` takes these keywords."""
        given = {"index": index, "database_url": self.workers_url, "redis_url": self.redis.url, **self.options}
        return self.processes.python("-m", type(self).__module__, json.dumps(given))

    @abstractmethod
    def connect(self, stack: ExitStack) -> None:
        """Make the client, once the workers are ready."""

    @abstractmethod
    def run(self, load: Load) -> list[Stamps]:
        """Submit every run, then wait for them all."""

    def _signal(self, number: signal.Signals) -> None:
        for worker in self.workers:
            os.killpg(worker.pid, number)

    def _drop_database(self) -> None:
        # Ctrl-C reaches the server too, which may be gone by now.
        with suppress(psycopg.OperationalError):
            self.postgres.drop_database(self.database_url)
