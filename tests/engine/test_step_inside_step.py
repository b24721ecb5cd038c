"""A step's key and approval cannot be skipped by calling it from another step."""

import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

from ripstop import App, OutcomeUnknown
from ripstop.errors import UsageError
from ripstop.testing import call, tool_results

REFUSED = "refund was called from inside the step outer, where its {} would not apply. Call it from the workflow"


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


@pytest.mark.parametrize("warm", [True, False])
def test_a_shared_pool_works_for_whoever_submits(inside, declare, paid, shared_pool, warm):
    refund = declare(approval=True)
    if warm:
        shared_pool.submit(int).result()
    assert REFUSED.format("approval") in inside(lambda: shared_pool.submit(refund).result())
    assert paid == []
    assert shared_pool.submit(refund, order="82").result() == refund() == in_thread(refund) == "receipt"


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
