"""What an execution holds, by tracemalloc, against what it says. The garbage collector is off, since it may be late."""

import asyncio
import gc
import json
import tracemalloc
from contextlib import suppress

import pytest
from pydantic import BaseModel

from ripstop import App, Context
from ripstop.errors import StepFailed
from ripstop.kernel import footprint
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import Settlement, Start, error_text
from tests.support.memory import traced_bytes

LARGE = 200_000
TEXT = json.dumps("x" * LARGE)
RECORDS = json.dumps([{"id": 1000 + n, "name": f"n{n}"} for n in range(400)], separators=(",", ":"))
RATES = {f"sku{n}": n for n in range(50_000)}
app = App()


class Record(BaseModel):
    id: int
    name: str


@app.step
def pay(): ...


@app.step
def refused(): ...


@app.step
def find() -> list[Record]: ...


@pytest.fixture(autouse=True)
def traced():
    gc.disable()
    tracemalloc.start()
    yield
    tracemalloc.stop()
    gc.enable()


def driven(workflow, result, inputs="{}"):
    """An execution whose steps have all settled, and which has been sized after each, as the cache does."""
    execution = Execution(workflow, Start("r", "seed", inputs[:-1] + "}", 0.0, 10 * LARGE), Context)
    execution.feed(-1, (), ())
    keys = []
    while keys := keys + [each.key for each in execution.pending().commands if each.handler]:
        execution.stored()
        key, seq = keys.pop(0), execution.fed + 1
        outcome = ("failed", 0.0, None, error_text("No", "no", body=result)) if "refused" in key else None
        execution.feed(seq - 1, (), [Settlement(seq, key, "step", *(outcome or ("succeeded", 0.0, result)))])
        execution.size()
    execution.stored()
    return execution


def measured(function, result=TEXT, inputs="{}", closed=False):
    """The bytes that an execution holds, and its estimate."""
    workflow = App().workflow(function)
    driven(workflow, result, inputs).close()  # fills the caches that all executions share
    # Other threads may allocate during one look.
    return min(_one_look(workflow, result, inputs, closed) for _ in range(2))


def _one_look(workflow, result, inputs, closed):
    before = traced_bytes()
    execution = driven(workflow, result, inputs)
    estimate = execution.size()
    if closed:
        execution.close()
    held = traced_bytes() - before
    execution.close()
    return held, estimate


async def drops_each(ctx):
    for _ in range(20):
        await ctx.step(pay)
    await ctx.sleep(1)


async def drops_a_gather(ctx):
    await asyncio.gather(*[ctx.step(pay) for _ in range(20)])
    await ctx.sleep(1)


async def drops_a_gather_of_tasks(ctx):
    async def branch():
        return await ctx.step(pay)

    await asyncio.gather(*[branch() for _ in range(20)])
    await ctx.sleep(1)


async def drops_what_it_read_late(ctx):
    for _ in range(20):
        first = ctx.step(pay)
        await ctx.step(pay)
        await first
    del first
    await ctx.sleep(1)


async def drops_failures(ctx):
    for _ in range(20):
        with suppress(StepFailed):
            await ctx.step(refused)
    await ctx.sleep(1)


@pytest.mark.parametrize(
    "function", [drops_each, drops_a_gather, drops_a_gather_of_tasks, drops_what_it_read_late, drops_failures]
)
def test_results_that_the_workflow_has_dropped_are_not_kept(function):
    held, _ = measured(function)
    assert held < 2 * LARGE


def test_results_that_the_workflow_has_dropped_are_not_counted():
    _, estimate = measured(drops_each)
    assert estimate < LARGE / 4


def test_an_input_that_the_workflow_has_dropped_is_not_kept():
    async def main(ctx, document: str):
        del document
        await ctx.sleep(1)

    assert max(measured(main, inputs=f'{{"document":{TEXT}}}')) < LARGE / 4


async def waits(ctx):
    await ctx.sleep(1)


async def waits_in_tasks(ctx):
    await asyncio.gather(*[waits(ctx) for _ in range(200)])


async def keeps(ctx):
    results = [await ctx.step(pay) for _ in range(5)]
    await ctx.sleep(1)
    return results


async def keeps_models(ctx):
    results = [await ctx.step(find) for _ in range(2)]
    await ctx.sleep(1)
    return results


async def keeps_in_a_gather(ctx):
    await asyncio.gather(ctx.step(pay), ctx.step(pay), ctx.sleep(1))


async def keeps_in_a_gather_of_tasks(ctx):
    await asyncio.gather(ctx.step(pay), ctx.step(pay), waits(ctx))


async def has_returned(ctx):
    return await ctx.step(pay)


@pytest.mark.parametrize(
    ("function", "result"),
    [
        (waits, TEXT),
        (waits_in_tasks, TEXT),
        (keeps, TEXT),
        (keeps, json.dumps("x" * LARGE + "\N{GRINNING FACE}", ensure_ascii=False)),
        (keeps, RECORDS),
        (keeps, json.dumps({f"key {n}": n for n in range(1000)})),
        (keeps_models, RECORDS),
        (keeps_in_a_gather, TEXT),
    ],
    ids=["nothing", "tasks", "text", "wide text", "records", "keys", "models", "gather"],
)
def test_the_estimate_is_near_what_is_held(function, result):
    held, estimate = measured(function, result)
    assert 0.7 * held < estimate < 2 * held


@pytest.mark.parametrize("function", [keeps, keeps_in_a_gather, keeps_in_a_gather_of_tasks, has_returned])
def test_closing_frees_the_results_at_once(function):
    held, _ = measured(function, closed=True)
    assert held < LARGE / 4


@pytest.mark.parametrize("steps", [100, 1000])
def test_a_run_that_keeps_every_result_is_not_measured_at_every_step(steps, monkeypatch):
    async def main(ctx):
        results = [await ctx.step(pay) for _ in range(steps)]
        await ctx.sleep(1)
        return results

    walked, size_of = [], footprint._size_of
    monkeypatch.setattr(footprint, "_size_of", lambda *args, **kw: walked.append(size_of(*args, **kw)) or walked[-1])
    execution = driven(App().workflow(main), json.dumps("x" * 1000))
    assert 0 < sum(walked) < 3 * execution.size()


def test_measuring_runs_none_of_the_workflows_code():
    calls = []

    class Document(str):
        def __sizeof__(self):
            calls.append(self)
            return 0

    async def main(ctx):
        document = Document(await ctx.step(pay))
        await ctx.sleep(1)
        return document

    assert LARGE < driven(App().workflow(main), TEXT).size() < 2 * LARGE
    assert calls == []


def test_a_global_that_a_local_refers_to_is_not_counted():
    async def main(ctx):
        rates = RATES
        await drops_each(ctx)
        return rates

    assert driven(App().workflow(main), TEXT).size() < LARGE / 4


def test_a_container_over_the_limit_is_not_listed():
    tracemalloc.reset_peak()
    assert footprint._size_of([RATES], limit=1000) == 1000
    assert tracemalloc.get_traced_memory()[1] < LARGE / 4
