"""asyncio's combinators give one order: the first time, on replay, and in another process."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ripstop.kernel.context import Context
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import Start
from ripstop.kernel.workflows import Workflow
from tests.kernel import combinators

# A random workflow may be cancelled before it has started all that it made.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
SEEDS = range(int(os.environ.get("RIPSTOP_TEST_ORDER_SEEDS", "150")))


def ending_of(function, format=2):
    execution = Execution(Workflow(function), Start("r", "seed", "{}", 0.0, 1000, format=format), Context)
    execution.feed(-1, (), ())
    return execution.pending().ending


def test_random_nests_of_combinators_replay_in_one_order():
    histories, outcomes = map(list, zip(*map(combinators.play, SEEDS), strict=True))
    assert sum(len(trace) for trace, _ in outcomes) > 10 * len(SEEDS)
    for history, outcome in zip(histories, outcomes, strict=True):
        assert combinators.replay(*history) == outcome, f"seed {history[0]}"
    for hash_seed, allocator in (("1", "malloc"), ("2", "pymalloc")):
        elsewhere = subprocess.run(
            [sys.executable, "-m", combinators.__name__],
            input=json.dumps(histories),
            env=os.environ | {"PYTHONHASHSEED": hash_seed, "PYTHONMALLOC": allocator},
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
            check=False,
        )
        assert elsewhere.returncode == 0, elsewhere.stderr[-2000:]
        assert json.loads(elsewhere.stdout) == outcomes


def test_coroutines_start_in_the_order_given_and_sets_keep_the_order_of_creation():
    async def main(ctx):
        started = []

        async def note(n):
            started.append(n)
            return n

        for each in asyncio.as_completed([note(n) for n in range(40)]):
            await each
        done, _ = await asyncio.wait([asyncio.gather(note(n)) for n in range(40)])
        return [started[:40], [each.result()[0] for each in done], [done.pop().result()[0] for _ in range(40)]]

    assert json.loads(ending_of(main).result) == [list(range(40))] * 3


def test_any_awaitable_keeps_its_place():
    async def main(ctx):
        async def count(n):
            yield n

        counters = [count(n) for n in range(20)]
        return [await each for each in asyncio.as_completed([anext(each) for each in counters])]

    assert json.loads(ending_of(main).result) == list(range(20))


def test_a_set_that_has_no_order_is_refused():
    async def main(ctx):
        for each in asyncio.as_completed({asyncio.sleep(0), asyncio.sleep(0)}):
            await each

    assert "Give asyncio.wait and asyncio.as_completed a list" in ending_of(main).error


def test_a_run_of_format_1_and_any_other_loop_keep_asyncios_own_sets_and_gathers():
    async def main(ctx):
        done, _ = await asyncio.wait([both := asyncio.gather(asyncio.sleep(0))])
        return [type(done).__name__, type(both).__name__]

    assert json.loads(ending_of(main, format=1).result) == asyncio.run(main(None)) == ["set", "_GatheringFuture"]
