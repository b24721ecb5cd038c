"""A step's key and approval cannot be skipped by calling it from another step."""

import asyncio
import multiprocessing
import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing.pool import ThreadPool

import pytest

from ripstop import App, OutcomeUnknown
from ripstop.errors import UsageError
from ripstop.testing import Harness, call, tool_results

REFUSED = ", where its {} would not apply. Call it from the workflow"


@pytest.fixture
def paid():
    return []


@pytest.fixture
def app():
    return App()


@pytest.fixture
def declare(app, paid):
    def refund(order: str = "81") -> str:
        paid.append(order)
        return "receipt"

    return lambda **options: app.step(**options)(refund)


@pytest.fixture
def inside(app, ripstop_harness):
    """Runs a function in a step, and gives its result or what it raised."""

    def run(function):
        @app.step
        def outer() -> str:
            return attempt(function)

        return run_step(ripstop_harness, app, outer)

    return run


@pytest.fixture
def shared_pool():
    with ThreadPoolExecutor(1) as pool:
        yield pool


def attempt(function):
    try:
        return function()
    except UsageError as error:
        return str(error)


def run_step(harness, app, step):
    @app.workflow
    async def flow(ctx):
        return await ctx.step(step)

    return harness(app).run(flow)


def in_thread(function, make=threading.Thread):
    outcome = Future()
    make(target=lambda: outcome.set_result(attempt(function))).start()
    return outcome.result(60)


def in_pool(function):
    with ThreadPoolExecutor() as pool:
        return next(pool.map(function, ["81"]))


def in_older_pool(function):
    with ThreadPool(1) as pool:
        return pool.apply(function)


ROUTES = {
    "directly": lambda refund: refund(),
    "variant": lambda refund: refund.options(retries=2)(),
    "variant without its approval": lambda refund: refund.options(approval=None)(),
    "thread": in_thread,
    "timer": lambda refund: in_thread(refund, lambda target: threading.Timer(0, target)),
    "thread of a thread": lambda refund: in_thread(lambda: in_thread(refund)),
    "pool": in_pool,
    "thread of a pool": lambda refund: in_pool(lambda _: in_thread(refund)),
    "multiprocessing's pool": in_older_pool,
    "loop of its own": lambda refund: asyncio.run(asyncio.to_thread(refund)),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("guard", [{"key": "refund:{order}"}, {"approval": True}], ids=str)
def test_a_guarded_step_raises_inside_a_step(inside, declare, paid, guard, route):
    refund = declare(**guard)
    assert REFUSED.format(*guard) in inside(lambda: ROUTES[route](refund))
    assert paid == []


def test_so_does_a_variant_that_adds_an_approval(inside, declare, paid):
    assert REFUSED.format("approval") in inside(declare().options(approval=True))
    assert paid == []


def test_a_step_with_no_guard_is_a_plain_function(inside, declare):
    assert inside(declare(retries=3)) == "receipt"


def test_the_error_names_the_outer_step(inside, declare):
    assert "refund was called from inside the step outer, where" in inside(declare(approval=True))


@pytest.mark.parametrize("warm", [True, False])
def test_a_shared_pool(inside, declare, paid, shared_pool, warm):
    refund = declare(approval=True)
    if warm:
        shared_pool.submit(int).result()
    assert REFUSED.format("approval") in inside(lambda: shared_pool.submit(refund).result())
    assert paid == []


def test_a_shared_pool_of_multiprocessing(inside, declare, paid):
    refund = declare(approval=True)
    with ThreadPool(1) as pool:
        assert REFUSED.format("approval") in inside(lambda: pool.apply(refund))
    assert paid == []


def test_a_queue_that_is_served_after_the_step_has_ended(inside, declare, paid, shared_pool):
    refund, orders, go = declare(approval=True), queue.Queue(), threading.Event()
    served = shared_pool.submit(lambda: go.wait(60) and attempt(lambda: refund(orders.get(timeout=60))))
    inside(lambda: orders.put("81") or "queued")
    go.set()
    assert REFUSED.format("approval") in served.result()
    assert paid == []


def test_a_thread_that_outlives_the_worker(app, declare, paid, shared_pool):
    refund, go, later = declare(approval=True), threading.Event(), []

    @app.step
    def outer() -> None:
        later.append(shared_pool.submit(lambda: go.wait(60) and attempt(refund)))

    with ExitStack() as made:
        run_step(lambda app: made.enter_context(Harness(app)), app, outer)
    go.set()
    assert REFUSED.format("approval") in later[0].result()
    assert paid == []


PROGRAM = """
import multiprocessing, subprocess, sys, threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from ripstop import App
from ripstop.errors import UsageError

app = App()

@app.step(approval=True)
def refund() -> str:
    return "paid"

def attempt():
    try:
        return refund()
    except UsageError:
        return "refused"

def in_new(pool):
    with pool:
        return pool.submit(attempt).result()

def processes():
    return ProcessPoolExecutor(1, multiprocessing.get_context(sys.argv[1]))

@app.step
def outer() -> str:
    command = [sys.executable, "-c", "import shop; print(shop.attempt())"]
    return " ".join([early.submit(attempt).result(), in_new(processes()), subprocess.check_output(command, text=True)])

@app.workflow
async def flow(ctx):
    return await ctx.step(outer)

def beside_a_worker():
    with app.worker():
        print(app.client().start(flow).result(), attempt(), own.submit(attempt).result())

if __name__ == "__main__":
    with processes() as early, ThreadPoolExecutor(1) as own:
        print(early.submit(attempt).result(), own.submit(attempt).result())
        (starter := threading.Thread(target=beside_a_worker)).start()
        starter.join()
        print(early.submit(attempt).result(), in_new(processes()), in_new(ThreadPoolExecutor()))
"""


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_other_processes_and_threads_refuse_only_while_there_is_a_worker(tmp_path, method):
    (tmp_path / "shop.py").write_text(PROGRAM)
    environment = {name: value for name, value in os.environ.items() if "RIPSTOP_" not in name}
    said = subprocess.check_output([sys.executable, "shop.py", method], cwd=tmp_path, env=environment, text=True)
    before, in_a_step, beside_it, after = (line.split() for line in said.splitlines())
    assert (before, in_a_step, beside_it, after) == (["paid"] * 2, ["refused"] * 3, ["paid", "refused"], ["paid"] * 3)


def test_the_main_thread_calls_it_while_a_step_runs(app, declare):
    refund, running, called = declare(approval=True), threading.Event(), threading.Event()

    @app.step
    def outer() -> bool:
        running.set()
        return called.wait(60)

    @app.workflow
    async def flow(ctx):
        return await ctx.step(outer)

    with app.worker():
        run = app.client().start(flow)
        assert running.wait(60)
        assert refund() == "receipt"
        called.set()
        assert run.result()


def test_an_async_step_its_tasks_and_its_executor(app, ripstop_harness, paid):
    @app.step(key="refund")
    async def refund() -> None:
        paid.append(1)

    async def pay():
        await refund()

    @app.step
    async def outer() -> list[str]:
        ways = [pay(), asyncio.to_thread(refund), asyncio.get_running_loop().run_in_executor(None, refund)]
        return [str(error) for error in await asyncio.gather(*ways, return_exceptions=True)]

    assert [REFUSED.format("key") in error for error in run_step(ripstop_harness, app, outer)] == [True] * 3
    assert paid == []
    asyncio.run(refund())
    assert paid == [1]


def test_a_reconcile_function(app, ripstop_harness, declare, paid):
    refund = declare(key="refund:{order}")

    @app.step
    def outer() -> str:
        raise OutcomeUnknown

    outer.reconcile(lambda: attempt(refund))
    assert REFUSED.format("key") in run_step(ripstop_harness, app, outer)
    assert paid == []


def test_a_tool(app, ripstop_harness, declare, paid):
    refund = declare(approval=True)

    @app.step
    def outer() -> str:
        """Refund and mail."""
        return refund()

    def model(messages):
        return str(results[0]) if (results := tool_results(messages)) else call("outer", {})

    agent = app.agent("desk", model="openai/gpt-5", tools=[outer])
    assert REFUSED.format("approval") in ripstop_harness(app, model=model).run(agent, {"prompt": "Refund 81."})
    assert paid == []
