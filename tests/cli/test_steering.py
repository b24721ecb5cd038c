"""The commands that act on a run without its code."""

import asyncio
import io
import json
import sys
from decimal import Decimal

import pytest

from ripstop import App, OutcomeUnknown
from tests.cli.test_run import pasted
from tests.support.runs import wait_for_status
from tests.support.waiting import wait_until

ON_OTHER_QUEUES = """
@app.workflow
async def inner(ctx: Context) -> str:
    await ctx.step(chatter.options(queue="disk"))
    return await ctx.ask("Well?")

@app.workflow
async def routed(ctx: Context) -> str:
    await ctx.step(chatter.options(queue="gpu"))
    return await ctx.child(inner)
"""


@pytest.fixture
def app():
    return App()


def test_a_run_is_started_signalled_listed_and_followed(app, inline):
    @app.workflow
    async def main(ctx, order: str, amount: Decimal, count: int, tags: list[str], rush: bool):
        return [order, str(amount), count, tags, rush, *[await ctx.receive("go") for _ in range(4)]]

    inputs = [f"--input={each}" for each in ("order=007", "amount=12.50", "count=3", 'tags=["a"]', "rush=true")]
    assert inline("start", "main", *inputs, "--id", "r", "--label", "team=red", "--deadline", "1h").stdout == "r\n"
    inline("start", "main", "--id", "later", "--delay", "2 days")
    assert "Delayed  until" in (shown := inline("show", "later").stdout) and "No worker" not in shown
    assert [run["id"] for run in json.loads(inline("runs", "--label", "team=red", "--json").stdout)] == ["r"]
    assert "Sent" in inline("signal", "r", "go", "-5", "--id", "one").stdout
    assert "already" in inline("signal", "r", "go", "9", "--id", "one").stdout
    assert inline("signal", "r", "go", "{oops").returncode == inline("signal", "r", "go", "--idd").returncode == 2
    for value in ("some text", '{"a": 0.5, "b": 0.12345678901234567890}'):
        inline("signal", "r", "go", value)
    run = app.client().get("r")
    with app.worker():
        wait_until(lambda: len(run.steps()) == 4)
        shown = inline("show", "r").stdout
        assert "waits  for the signal go" in shown and "team=red" in shown
        inline(*pasted(shown, "signal")[:-1])
        events = [json.loads(line) for line in inline("events", "r", "--json").stdout.splitlines()]
    signals = [-5, "some text", {"a": 0.5, "b": "0.12345678901234567890"}, None]
    assert events[-1]["data"]["result"] == ["007", "12.50", 3, ["a"], True, *signals]
    (last,) = inline("events", "r", "--after", events[-2]["cursor"]).stdout.splitlines()
    assert "run_ended" in last
    assert inline("signal", "r", "go").returncode == inline("signal", "nobody", "go").returncode == 1


@pytest.mark.parametrize("words", [["cancel"], ["cancel", "--terminate"], ["terminate"]])
def test_stopping_is_shown_with_the_family(app, inline, words):
    @app.workflow
    async def nap(ctx):
        await ctx.sleep("1h")

    @app.workflow
    async def main(ctx):
        await asyncio.gather(ctx.child(nap), ctx.sleep("1h"))

    with app.worker():
        run = app.client().start(main, id="top")
        wait_for_status(run, "sleeping")
        (child,) = json.loads(inline("runs", "--parent", "top", "--json").stdout)
        shown = inline("show", "top").stdout
        assert f"for its child run {child['id']}" in shown and "for its timer, until" in shown
        assert "Parent   top" in inline("show", child["id"]).stdout
        assert inline(*words, "top", "--reason", "wrong order", "--by", "operator").returncode == 0
        assert run.wait(30) == "cancelled"
    verb = "asked to cancel" if words == ["cancel"] else "terminated"
    assert f'{verb} by operator: "wrong order"' in inline("show", "top").stdout


def test_a_fork_asks_before_it_repeats_an_effect(app, inline, monkeypatch):
    @app.step
    def pay(amount: int): ...

    @app.workflow
    async def main(ctx):
        await ctx.step(pay, 5)

    app.run(main, id="paid")
    refused = inline("fork", "paid", "pay")
    assert refused.returncode == 1 and "pay#1  amount=5" in refused.stderr and "--yes" in refused.stderr
    assert inline("fork", "paid", "pay", "--yes", "--id", "again").stdout == "again\n"
    assert "from step pay#1 of run paid, repeating pay#1" in inline("show", "again").stdout
    assert "again is another fork" in inline("fork", "paid", "pay").stderr
    app.run(main, id="again")
    for typed, code in [("\n", 1), ("", 1), ("Y\n", 0)]:
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        for stream in (sys.stdin, sys.stderr):
            monkeypatch.setattr(stream, "isatty", lambda: True)
        assert inline("fork", "paid", "pay").returncode == code
    assert len(app.client().runs()) == 3


def test_a_stale_retry_does_not_land_on_a_later_attempt(app, inline):
    @app.step
    def wire():
        raise OutcomeUnknown("no reply")

    @app.workflow
    async def main(ctx):
        await ctx.step(wire)

    with app.worker():
        run = app.client().start(main, id="w")
        run.wait(30)
        retry = [*pasted(inline("show", "w").stdout, "resolve")[:-2], "--retry"]
        assert inline(*retry, "--by", "first").returncode == 0
        wait_until(lambda: "--attempt 2" in (run.needs() or ""))
        stale = inline(*retry, "--by", "second")
    assert stale.returncode == 1 and "no longer in doubt" in stale.stderr
    assert [(step.status, step.attempts) for step in run.steps()] == [("in_doubt", 2)]


def test_run_serves_every_queue_of_its_family_and_tells_what_a_child_needs(app, inline, processes, shop):
    shop.write_text(shop.read_text() + ON_OTHER_QUEUES)
    options = ["--queue", "eu", "--label", "a=b", "--delay", "10ms"]
    process = processes.start("run", "shop.py", "--workflow", "routed", *options, ready=False)
    process.wait_for("VALUE")
    inline(*pasted(process.output(), "answer")[:-1], "done")
    assert process.wait() == 0
    (run,) = app.client().runs(workflow="routed")
    assert (run.queue, run.labels, run.result) == ("eu", {"a": "b"}, "done")


def test_a_parent_tells_what_its_descendants_need(app, inline, monkeypatch, caplog):
    monkeypatch.setattr("ripstop.client.run._FIRST_LOOK", 0.01)
    monkeypatch.setattr("ripstop.cli.show._MOST_DESCENDANTS", 1)

    @app.workflow
    async def nest(ctx, depth: int, width: int = 1):
        if not depth:
            return await ctx.ask("Pay?")
        return await asyncio.gather(*(ctx.child(nest, {"depth": depth - 1}) for _ in range(width)))

    client = app.client()
    with app.worker():
        run = client.start(nest, {"depth": 2, "width": 2}, id="batch")
        wait_until(lambda: len(client.runs("paused")) == 2)
        with pytest.raises(TimeoutError, match=r"batch is still sleeping\. Run nest-\w+ waits for a decision"):
            run.result(0.2)
        assert caplog.messages.count(run.needs()) == 1
        for more in (True, False):
            shown = inline("show", "batch").stdout
            assert ("More runs below" in shown) == more
            inline(*pasted(shown, "answer")[:-1], "yes")
            wait_until(lambda more=more: len(client.runs("paused")) == more)
        assert run.result(30) == [["yes"], ["yes"]]
    assert run.needs() is None


def test_a_signal_is_read_as_the_type_that_its_receive_wants(app, inline):
    typed = [(str, "81"), (str, '"81"'), (str, "[a] b"), (int | str, "81"), (str | None, "null"), (Decimal, "12.50")]

    @app.workflow
    async def main(ctx):
        return [await ctx.receive("n", schema=int), *[repr(await ctx.receive("go", schema=each)) for each, _ in typed]]

    run = app.client().start(main, id="r")
    inline("signal", "r", "n", "early")
    with app.worker():
        wait_until(lambda: len(run.steps()) == 2)
        shown = inline("show", "r").stdout
        assert "does not fit, and was set aside: the value is 'early', which is not a number" in shown
        refused = inline("signal", "r", "n", "late")
        assert refused.returncode == 2 and "which is not a number" in refused.stderr
        inline("signal", "r", "n", "5")
        for count, (_, text) in enumerate(typed, start=3):
            wait_until(lambda count=count: len(run.steps()) == count)
            assert inline("signal", "r", "go", text).returncode == 0
        assert run.result(30) == [5, "'81'", "'81'", "'[a] b'", "'81'", "None", "Decimal('12.50')"]


def test_a_number_that_was_typed_before_its_receive_began_may_still_be_text(app, inline):
    @app.workflow
    async def main(ctx):
        return [await ctx.receive("go", schema=each) for each in (str, int, None)]

    run = app.client().start(main, id="r")
    for text in ("2030.10", "81", "81"):
        inline("signal", "r", "go", text)
    with app.worker():
        assert run.result(30) == ["2030.10", 81, 81]


def test_a_priority_is_given_and_shown(inline, ripstop):
    assert (
        json.loads(inline("start", "main", "--id", "r", "--priority", " HIGH", "--json").stdout)["priority"] == "high"
    )
    assert "Priority high" in inline("show", "r").stdout
    made = inline("schedules", "create", "nightly", "main", "--every", "1d", "--priority", "low", "--json")
    assert json.loads(made.stdout)["priority"] == "low"
    for refused in (inline("start", "main", "--priority", "urgent"), ripstop("run", "shop.py", "--priority", "1")):
        assert refused.returncode == 2 and "high, normal, low" in refused.stderr


def test_a_run_that_waits_for_a_seat_says_so(app, inline):
    @app.workflow(concurrency=1)
    async def main(ctx):
        await ctx.receive("go")

    with app.worker():
        wait_for_status(app.client().start(main, id="first"), "sleeping")
        second = app.client().start(main, id="second")
        wait_until(lambda: second.info().waits_for)
    shown = inline("show", "second").stdout
    assert "waits for a seat" in shown and "behind first" in shown and "No worker" not in shown
    assert json.loads(inline("show", "second", "--json").stdout)["waits_for"] == "seat"
    with pytest.raises(TimeoutError, match=r"queued\. Run second waits for a seat"):
        second.wait(0)
