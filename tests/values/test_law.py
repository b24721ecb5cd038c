"""Whatever goes in comes out equal and of the same type: random nested types, through a journal."""

import asyncio

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

from ripstop import App
from ripstop.kernel.shapes import Packed, Shape, unchecked
from ripstop.testing import Harness
from tests.support.waiting import wait_until
from tests.values.strategies import described, typed_values


def seeded(examples):
    def decorate(test):
        limits = settings(
            max_examples=examples,
            deadline=None,
            database=None,
            phases=[Phase.generate],  # a class made at random does not shrink
            suppress_health_check=list(HealthCheck),
        )
        return seed(18)(limits(given(case=typed_values())(test)))

    return decorate


def relay(kind, seen, name="relay", app=None):
    """A workflow that passes its input through every way in and out, and notes what it is at each."""
    app = app or App()

    @app.step(name=f"{name}.echo", key=name)
    def echo(x: kind) -> kind:
        seen.append(("argument", described(x)))
        return x

    @app.workflow(name=f"{name}.child")
    async def child(ctx, x: kind) -> kind:
        return x

    @app.workflow(name=name)
    async def main(ctx, x: kind) -> kind:
        result = await ctx.step(echo, x)
        by_key, of_child = await asyncio.gather(ctx.step(echo, result), ctx.child(child, {"x": result}))
        signal = await ctx.receive("value", schema=kind)
        ways = {"input": x, "result": result, "key": by_key, "child": of_child, "signal": signal}
        seen.extend((way, described(value)) for way, value in ways.items())
        await ctx.receive("end")
        return result

    return app, main


def assert_unchanged(seen, value, replays):
    ways = ["argument", *["input", "result", "key", "child", "signal"] * replays]
    assert seen == [(way, described(value)) for way in ways]


@seeded(300)
def test_a_value_comes_back_from_its_stored_text(case):
    kind, value = case
    shape = Shape(kind)
    for text in (shape.pack(value).text(10**6), unchecked(value, "The value", 10**6).text(10**6)):
        assert described(shape.unpack(Packed.of(text), from_outside=True)) == described(value)


@seeded(60)
def test_a_value_is_the_same_by_every_way_warm_and_cold(case):
    (kind, value), seen = case, []
    app, main = relay(kind, seen)
    with Harness(app) as harness:
        run = harness.client.start(main, {"x": value})
        run.signal("value", value)
        harness.work()
        assert_unchanged(seen, value, replays=1)
        harness.deploy(app)
        run.signal("end")
        assert described(run.result()) == described(value)
        assert_unchanged(seen, value, replays=2)


@pytest.mark.parametrize("encrypted", [False, True])
def test_values_pass_through_real_workers_and_both_databases(database_url, encrypted, monkeypatch):
    cases = []
    seeded(12)(lambda case: cases.append(case))()
    if encrypted:
        monkeypatch.setenv("RIPSTOP_ENCRYPTION_KEYS", "A" * 43 + "=")
    app, seens = App(database_url=database_url), [[] for _ in cases]
    mains = [relay(kind, seens[n], f"relay{n}", app)[1] for n, (kind, _) in enumerate(cases)]
    runs = [app.client().start(main, {"x": value}) for main, (_, value) in zip(mains, cases, strict=True)]
    for run, (_, value) in zip(runs, cases, strict=True):
        run.signal("value", value)
    with app.worker():
        wait_until(lambda: all(len(seen) >= 6 for seen in seens))
    with app.worker():
        for run, seen, (_, value) in zip(runs, seens, cases, strict=True):
            run.signal("end")
            assert described(run.result(30)) == described(value)
            assert len(seen) >= 11 and all(each == described(value) for _, each in seen)
