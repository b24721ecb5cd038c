"""DBOS on PostgreSQL. A fan's steps run side by side in one worker, as DBOS does not spread them."""

import asyncio
import json
import sys
import threading
import time
from contextlib import ExitStack
from typing import Any, ClassVar

from dbos import DBOS, DBOSClient, EnqueueOptions, WorkflowHandle

from benchmarks.speed import work
from benchmarks.speed.deployment import Deployment, Options

step = DBOS.step()(work.step)
async_step = DBOS.step()(work.async_step)


@DBOS.workflow(name="chain_sync")
def chain(steps: int, pause: float) -> work.Stamps:
    stamps = [step(pause) for _ in range(steps)]
    return stamps[0], stamps[-1]


@DBOS.workflow(name="chain_async")
async def async_chain(steps: int, pause: float) -> work.Stamps:
    stamps = [await async_step(pause) for _ in range(steps)]
    return stamps[0], stamps[-1]


@DBOS.workflow(name="fan")
async def fan(steps: int, pause: float) -> work.Stamps:
    return min(await asyncio.gather(*(async_step(pause) for _ in range(steps)))), await async_step(0.0)


class Dbos(Deployment):
    """`mode` is sync or async, `poll` the queue's polling interval, and `limit` the most runs in one worker."""

    defaults: ClassVar[Options] = {"mode": "sync", "poll": 0.05, "limit": None}

    def connect(self, stack: ExitStack) -> None:
        self.client = DBOSClient(system_database_url=self.database_url)
        stack.callback(self.client.destroy)

    def run(self, load: work.Load) -> list[work.Stamps]:
        name = "fan" if load.shape == "fan" else f"chain_{self.options['mode']}"
        where: EnqueueOptions = {"queue_name": "bench", "workflow_name": name}
        handles: list[WorkflowHandle[work.Stamps]] = [
            self.client.enqueue(where, load.steps, load.pause) for _ in range(load.runs)
        ]
        return [handle.get_result(polling_interval_sec=0.1) for handle in handles]


def serve(index: int, database_url: str, poll: float, limit: int | None, **_: Any) -> None:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": database_url,
            "executor_id": f"worker-{index}",
            "application_version": "1",
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    DBOS.launch()
    DBOS.register_queue("bench", polling_interval_sec=poll, worker_concurrency=limit)
    time.sleep(1)  # DBOS finds a new queue by polling
    print("ready")
    threading.Event().wait()


if __name__ == "__main__":
    serve(**json.loads(sys.argv[1]))
