"""The worker processes, each with links of its own to the servers, and each replaced when it is killed."""

import math
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import NamedTuple

from tests.support.processes import Process, Processes
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

_WORKERS = 4
_SLOTS = 8
_LEAST_AWAKE = 2  # one to strike, and one to take over
_LINKED = "RIPSTOP_DATABASE_URL", "RIPSTOP_BROKER_URL"


class Links(NamedTuple):
    database: Proxy
    broker: Proxy


class Fleet:
    """The links stay open until `stack` closes, since a fault on one may outlast its worker."""

    def __init__(self, stack: ExitStack, processes: Processes, env: Mapping[str, str], lease: float) -> None:
        self._stack, self.processes, self._env, self._lease = stack, processes, env, lease
        self.links: dict[int, Links] = {}
        self._workers: dict[int, Process] = {}
        self._ready: set[int] = set()
        self._thawed_at: dict[int, float] = {}  # infinite while frozen
        for _ in range(_WORKERS):
            self._start()

    def awake(self) -> set[int]:
        """The workers that are ready and not frozen."""
        for pid, worker in list(self._workers.items()):
            if pid not in self._ready and " is ready" in worker.output():
                self._ready.add(pid)
            if worker.alive():
                continue
            if pid in self._ready or "Error: Cannot use the database" not in worker.output():
                raise RuntimeError(f"Worker {pid} exited by itself, with {worker.wait()}:\n{worker.output()[-3000:]}")
            self.kill(pid)  # it started during an outage, and a supervisor would start it again
        return {pid for pid in self._ready & self._workers.keys() if self._thawed_at.get(pid) != math.inf}

    def lost_claims(self) -> list[str]:
        """What workers have logged on finding that the journal lacks a claim that they had committed."""
        lines = (line for process in self.processes.started for line in process.output().splitlines())
        return [line for line in lines if "a step that this worker had claimed is missing" in line]

    def wait_for_spare(self) -> None:
        wait_until(lambda: len(self.awake()) >= _LEAST_AWAKE, 120)

    def kill(self, pid: int) -> None:
        self._workers[pid].kill()
        del self._workers[pid]
        self._start()

    def freeze(self, pid: int, seconds: float) -> None:
        worker = self._workers[pid]

        def thaw() -> None:
            worker.resume()
            self._thawed_at[pid] = time.monotonic()

        self._thawed_at[pid] = math.inf
        worker.stop()
        threading.Timer(seconds, thaw).start()

    def may_still_act(self, pid: int) -> bool:
        """Whether the worker is frozen, or woke so lately that a call from before may be unfinished."""
        return pid in self._workers and time.monotonic() < self._thawed_at.get(pid, -math.inf) + self._lease

    def _start(self) -> None:
        links = Links(*(self._stack.enter_context(Proxy(self._env[name])) for name in _LINKED))
        env = {**self._env, **{name: link.url for name, link in zip(_LINKED, links, strict=True)}}
        worker = self.processes.worker("benchmarks.chaos.flows", "--concurrency", _SLOTS, env=env, ready=False)
        self._workers[worker.pid], self.links[worker.pid] = worker, links
