import asyncio
from datetime import timedelta

import pytest

from ripstop import App, InvalidValue, UsageError
from ripstop.testing import Harness, Unscripted, approve, crash_everywhere, expire, send


@pytest.fixture
def app():
    app = App()

    @app.workflow
    async def listen(ctx, times: int = 1, timeout: str | None = None):
        heard, began = [], ctx.now()
        for _ in range(times):
            try:
                value = await ctx.receive("paid", timeout=timeout)
            except TimeoutError:
                value = "timeout"
            heard.append([value, (ctx.now() - began) // timedelta(hours=1)])
        return heard

    @app.workflow
    async def race(ctx):
        waits = [ctx.receive("paid"), ctx.receive("cancelled")]
        done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return [wait.result() for wait in waits if wait in done]

    @app.workflow
    async def parent(ctx):
        return await ctx.child(listen)

    @app.workflow
    async def total(ctx, so_far: int = 0):
        if (amount := await ctx.receive("paid")) is None:
            return so_far
        ctx.continue_as_new({"so_far": so_far + amount})

    return app


@pytest.mark.parametrize(
    ("script", "heard"),
    [
        ([send([1, 2]), send({"a": 1}, after="2h"), send(after="1h")], [[[1, 2], 0], [{"a": 1}, 2], [None, 3]]),
        ([expire(), send(1), send(2)], [["timeout", 24], [1, 24], [2, 24]]),
        ([send(1, after="30h"), send(2)], [["timeout", 24], [1, 30], [2, 30]]),
        (send(1), [[1, 0], ["timeout", 24], ["timeout", 48]]),
    ],
    ids=["in order", "one is left out", "a late one is kept", "each is sent once"],
)
def test_values_order_and_delays(ripstop_harness, app, script, heard):
    assert ripstop_harness(app, signals={"paid": script}).run("listen", {"times": 3, "timeout": "1d"}) == heard


def test_by_key_or_by_function(ripstop_harness, app):
    by_key = ripstop_harness(app, signals={"paid#1": send("first"), "paid": send("any")})
    assert by_key.run("listen", {"times": 2}) == [["first", 0], ["any", 0]]
    by_function = ripstop_harness(app, signals=lambda step: send(step.key))
    assert by_function.run("listen", {"times": 2}) == [["paid#1", 0], ["paid#2", 0]]


def test_the_earlier_signal_wins_a_race_and_the_other_is_dropped(ripstop_harness, app):
    harness = ripstop_harness(app, signals={"paid": send("yes", after="2h"), "cancelled": send("no", after="1h")})
    assert harness.run("race") == ["no"]
    harness.skip("1d")


def test_children_and_later_generations_get_them(ripstop_harness, app):
    assert ripstop_harness(app, signals={"paid": send(5)}).run("parent") == [[5, 0]]
    assert ripstop_harness(app, signals={"paid": [send(1), send(2), send()]}).run("total") == 3


def test_an_unscripted_signal_fails_clearly_and_can_be_sent_by_hand(ripstop_harness, app):
    run = ripstop_harness(app, signals={"payed": send()}).start("listen")
    with pytest.raises(Unscripted, match=r"signal 'paid' at step paid#1.*signals=\{'paid': send\(value\)\}.*: payed"):
        run.result()
    run.signal("paid", 7)
    assert run.result() == [[7, 0]]
    with pytest.raises(Unscripted, match="paid#2, and the script has only 1"):
        ripstop_harness(app, signals={"paid": send()}).run("listen", {"times": 2})
    with pytest.raises(Unscripted, match="signal 'paid'"):
        ripstop_harness(app).run("parent")


def test_a_schedule_does_not_hide_an_unscripted_signal(ripstop_harness, app):
    @app.workflow
    async def report(ctx):
        pass

    app.schedule("hourly", report, cron="@hourly")
    with pytest.raises(Unscripted, match="signal 'paid'"):
        ripstop_harness(app, max_jobs=200).run("listen")


@pytest.mark.parametrize("signals", [{"paid": 5}, {"paid": [approve()]}, [send()], lambda step: 5])
def test_a_script_that_is_not_one_is_refused(ripstop_harness, app, signals):
    with pytest.raises(UsageError, match=r"send\(value\)"):
        ripstop_harness(app, signals=signals).run("listen")


def test_signals_keep_their_times_wherever_the_worker_dies(app):
    statuses = crash_everywhere(
        app,
        "listen",
        {"times": 2, "timeout": "3s"},
        signals={"paid": [send(1, after="2s"), send(2)]},
        reset=list,
        check=lambda run: run.result() == [[1, 0], [2, 0]],
    )
    assert len(statuses) > 5 and set(statuses.values()) == {"succeeded"}


def test_a_scripted_signal_that_does_not_fit_is_refused(app):
    @app.workflow
    async def count(ctx):
        return await ctx.receive("paid", schema=int)

    with Harness(app, signals={"paid": send("much")}) as harness, pytest.raises(InvalidValue, match="signal paid"):
        harness.run(count)
