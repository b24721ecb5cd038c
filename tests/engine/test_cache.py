"""A worker's cache of executions: what it holds, and how many rows a replay must then read."""

import asyncio
import tracemalloc
from collections import Counter

import pytest

from ripstop import App
from ripstop.journal.reads import replay
from ripstop.testing import Harness
from tests.support.memory import traced_bytes

KB = 1024
WAITING_RUN = 13_400  # the estimated bytes of a run of `listens`


@pytest.fixture
def rows(monkeypatch):
    """The rows of history that were read, by run."""
    read, read_history = Counter(), replay.read_history

    def counting(journal, head, *after):
        issued, settlements = read_history(journal, head, *after)
        read[head.id] += len(issued) + len(settlements)
        return issued, settlements

    monkeypatch.setattr(replay, "read_history", counting)
    return read


def harness(cache_size):
    app = App(cache_size=cache_size, hand_over=False)

    @app.step(effect="read")
    def fetch(size: int) -> str:
        return "x" * size

    @app.workflow
    async def listens(ctx, size: int = 0):
        document = await ctx.step(fetch, size)
        while await ctx.receive("go"):
            pass
        return len(document)

    @app.workflow
    async def works(ctx, steps: int, size: int, keeps: bool = False, rests: bool = False):
        kept = []
        for _ in range(steps):
            kept.append((await ctx.step(fetch, size))[: size if keeps else 0])
            if rests:
                await ctx.sleep(1)
        return len(kept)

    @app.workflow
    async def fans_out(ctx, timers: int):
        await asyncio.gather(*[ctx.sleep(10 + n) for n in range(timers)])

    return Harness(app)


def misses_in_rotation(test, runs, rows):
    """The share of wakes that need a replay, when each run is woken once."""
    rows.clear()
    for run in runs:
        run.signal("go", True)
        test.work()
    return sum(rows[run.id] > 1 for run in runs) / len(runs)


@pytest.mark.parametrize("count", [6, 60])
def test_paused_runs_hold_no_more_than_the_cache_size(count):
    with harness(1024 * KB) as test:
        test.start("listens")
        tracemalloc.start()
        try:
            runs = [test.start("listens", {"size": 200 * KB}) for _ in range(count)]
            held = traced_bytes()
        finally:
            tracemalloc.stop()
        for run in runs:
            run.signal("go", False)
        assert {run.result() for run in runs} == {200 * KB}
    assert held < 2048 * KB


@pytest.mark.parametrize(("count", "most_misses"), [(57, 0), (63, 0.2), (75, 0.55)])
def test_a_few_runs_too_many_cost_a_few_replays(count, most_misses, rows):
    with harness(60 * WAITING_RUN) as test:
        runs = [test.start("listens") for _ in range(count)]
        misses = [misses_in_rotation(test, runs, rows) for _ in range(3)]
    assert max(misses) <= most_misses
    assert any(misses) == (count > 60)


@pytest.mark.parametrize("rests", [False, True])
def test_long_runs_that_drop_their_results_are_never_replayed(rests, rows):
    with harness(512 * KB) as test:
        runs = [test.client.start("works", {"steps": 30, "size": 50 * KB, "rests": rests}) for _ in range(8)]
        assert [run.result() for run in runs] == [30] * 8
    assert max(rows.values()) <= 30 * rests  # a timer's settlement is read


@pytest.mark.parametrize("rests", [False, True])
def test_a_run_larger_than_the_cache_is_never_replayed(rests, rows):
    with harness(256 * KB) as test:
        assert test.run("works", {"steps": 100, "size": 20 * KB, "keeps": True, "rests": rests}) == 100
    assert rows.total() <= 100 * rests


def test_four_runs_larger_than_the_cache_do_not_evict_each_other(rows):
    with harness(256 * KB) as test:
        for _ in range(4):
            test.start("fans_out", {"timers": 150})
        rows.clear()
        test.skip(14.5)
    assert rows.total() == 4 * 5  # the timers that fired


def test_open_steps_count_in_the_cost_of_a_replay(rows):
    with harness(3000 * KB) as test:
        wide = [test.start("fans_out", {"timers": 200}) for _ in range(3)]
        for _ in range(20):
            test.start("listens", {"size": 40 * KB})
        cache = test._worker.advancer.cache
        odds = {run: cache._odds(entry) for run, entry in cache._idle.items()}
    assert max(odds.pop(run.id) for run in wide) < min(odds.values())


def test_the_default_size_holds_thirty_runs_of_500_parallel_steps():
    with harness(None) as test:
        test.start("fans_out", {"timers": 500})
        assert 30 * test._worker.advancer.cache.size < App().settings.cache_size / 2


def test_waiting_runs_make_way_for_those_with_a_step_in_flight(rows):
    with harness(40 * WAITING_RUN) as test:
        for _ in range(40):
            test.start("listens")
        busy = [test.client.start("works", {"steps": 20, "size": 0}) for _ in range(20)]
        test.work()
    assert sum(rows[run.id] > 0 for run in busy) <= 3


def test_runs_that_ended_elsewhere_give_up_their_room(rows):
    with harness(30 * WAITING_RUN) as test:
        ended = [test.client.start("works", {"steps": 1, "size": 0}) for _ in range(30)]
        for _ in ended:  # each is cached with its step in flight
            test._turn()
        worker, test._worker = test._worker, test._new_worker(test._registry)
        test.work()
        test._worker.stop()
        test._worker = worker
        assert {run.status() for run in ended} == {"succeeded"}
        assert worker.advancer.cache.size > 25 * WAITING_RUN

        runs = [test.start("listens") for _ in range(25)]
        misses = [misses_in_rotation(test, runs, rows) for _ in range(15)]
    assert misses[0] > 0.5
    assert misses[-1] < 0.1
