"""Plain Celery chains and chords on Redis. It keeps no journal, so it shows what the messages alone cost."""

import json
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, ClassVar

from celery import Celery, chain, chord, signals

from benchmarks.speed import work
from benchmarks.speed.deployment import Deployment, Options


def step(earlier: work.Stamps | None, pause: float) -> work.Stamps:
    now = work.step(pause)
    return earlier[0] if earlier else now, now


def join(branches: list[work.Stamps]) -> work.Stamps:
    return min(branches)[0], work.step(0.0)


def make_app(redis_url: str) -> Any:
    app = Celery("bench", broker=redis_url, backend=redis_url)
    for function in (step, join):
        app.task(name=function.__name__, shared=False)(function)
    return app


class PlainCelery(Deployment):
    """`pool` and `slots` are the worker's pool and concurrency."""

    defaults: ClassVar[Options] = {"pool": "prefork", "slots": 2}
    by_workload: ClassVar[Mapping[str, Options]] = {"slow": {"pool": "threads", "slots": 250}}

    def connect(self, stack: ExitStack) -> None:
        self.app = stack.enter_context(make_app(self.redis.url))

    def run(self, load: work.Load) -> list[work.Stamps]:
        self.app.set_current()
        results = [self.app.AsyncResult(self._submit(load).id) for _ in range(load.runs)]
        return [result.get(timeout=600) for result in results]

    def _submit(self, load: work.Load) -> Any:
        task = self.app.tasks["step"]
        if load.shape == "fan":
            return chord([task.s(None, load.pause) for _ in range(load.steps)])(self.app.tasks["join"].s())
        links = [task.s(None, load.pause), *(task.s(load.pause) for _ in range(load.steps - 1))]
        return chain(*(link.set(ignore_result=True) for link in links[:-1]), links[-1])()


def serve(index: int, redis_url: str, pool: str, slots: int, **_: Any) -> None:
    signals.worker_ready.connect(lambda **_: print("ready", file=sys.__stdout__), weak=False)
    options = f"--hostname=worker-{index} --pool={pool} --concurrency={slots} --without-mingle --without-gossip"
    make_app(redis_url).worker_main(["--quiet", "worker", "--loglevel=ERROR", *options.split()])


if __name__ == "__main__":
    serve(**json.loads(sys.argv[1]))
