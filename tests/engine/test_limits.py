import asyncio
import threading
import time
from collections import Counter

import pytest

from ripstop import App, Client, NotDone, UsageError, current_step
from tests.support.waiting import wait_until


def test_a_concurrency_limit_holds_per_key_across_workers_and_retries(app, client):
    running, peaks, lock = Counter(), Counter(), threading.Lock()

    @app.step(concurrency=2, concurrency_key="{account}", retries=1, backoff=0.01)
    def post(account: str, n: int) -> int:
        with lock:
            running[account] += 1
            peaks[account] = max(peaks[account], running[account])
        wait_until(lambda: peaks[account] >= 2)
        time.sleep(0.01)
        with lock:
            running[account] -= 1
        if n == 0 and current_step().attempt == 1:
            raise NotDone
        return n

    @app.workflow
    async def main(ctx):
        return sum(await asyncio.gather(*(ctx.step(post, account, n) for account in "ab" for n in range(4))))

    with app.worker(), app.worker():
        assert [run.result(60) for run in [client.start(main) for _ in range(3)]] == [12] * 3
    assert peaks == {"a": 2, "b": 2}


def test_steps_that_wait_for_a_limit_occupy_no_slot_and_other_tenants_pass(app, database_url, gate):
    @app.step(concurrency=1, concurrency_key="{tenant}")
    def post(slowly: bool):
        if slowly:
            gate.wait()

    @app.workflow
    async def main(ctx, slowly: bool):
        await ctx.step(post, slowly)

    with app.worker(concurrency=2):
        busy = [Client(database_url, tenant="a").start(main, {"slowly": True}) for _ in range(4)]
        waiting = lambda: [run for run in busy if [step.waits_for for step in run.steps()] == ["seat"]]  # noqa: E731
        wait_until(lambda: len(waiting()) == 3)
        assert Client(database_url, tenant="b").start(main, {"slowly": False}).wait(30) == "succeeded"
        waiting()[0].cancel()
        gate.set()
        assert Counter(run.wait(30) for run in busy) == {"succeeded": 3, "cancelled": 1}


def test_a_rate_limit_holds_in_every_window_across_workers(app, client):
    @app.step(rate="3/200ms")
    def call(): ...

    @app.workflow
    async def main(ctx):
        await asyncio.gather(*(ctx.step(call) for _ in range(5)))

    with app.worker(), app.worker():
        runs = [client.start(main) for _ in range(2)]
        assert [run.wait(30) for run in runs] == ["succeeded"] * 2
    steps = [step for run in runs for step in run.steps()]
    began = min(step.created_at for step in steps)
    starts = sorted((step.started_at - began).total_seconds() for step in steps)
    assert all(start >= 0.2 * (n // 3) for n, start in enumerate(starts))
    assert {step.attempts for step in steps} == {1}


def test_steps_go_to_the_workers_of_their_queue(app, client):
    @app.step(queue="gpu")
    def render() -> str:
        return "image"

    @app.workflow
    async def main(ctx):
        return await ctx.step(render)

    with app.worker(queues=["default"]):
        run = client.start(main)
        wait_until(run.steps)
        with pytest.raises(TimeoutError):
            run.wait(0.3)
        with app.worker(queues=["gpu"]):
            assert run.result(30) == "image"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": "fast"}, '"10/s"'),
        ({"rate": "10/5"}, '"10/s"'),
        ({"concurrency": 0}, "1 or more"),
        ({"rate_key": "{n}"}, "no rate="),
    ],
)
def test_a_bad_limit_is_refused_where_it_is_declared(options, message):
    with pytest.raises(UsageError, match=message):
        App().step(name="call", **options)(lambda n: n)


def test_cancelled_steps_give_up_their_turns_at_a_rate(app, client):
    @app.step(rate="1/500ms")
    def call(): ...

    @app.workflow
    async def main(ctx, calls: int):
        await asyncio.gather(*(ctx.step(call) for _ in range(calls)))

    with app.worker():
        crowd = client.start(main, {"calls": 80})
        wait_until(lambda: {step.waits_for or step.status for step in crowd.steps()} == {"succeeded", "rate"})
        crowd.cancel()
        assert client.start(main, {"calls": 2}).wait(30) == "succeeded"
