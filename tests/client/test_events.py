import asyncio
import threading
from collections import Counter

import pytest

from ripstop import App, InvalidValue, NotDone, OutcomeUnknown, current_step
from ripstop.journal.db.transactions import Transaction
from ripstop.testing import Harness
from tests.support.runs import wait_for_step


def durable(events):
    return [(event.type, event.step, event.data) for event in events if event.type != "status_changed"]


def tally(events):
    return Counter(map(repr, durable(events)))


def test_resuming_from_any_cursor_loses_and_repeats_nothing(app, client):
    gate = threading.Event()

    @app.step(retries=1, backoff=0.01)
    def flaky() -> int:
        if current_step().attempt == 1:
            raise NotDone
        gate.wait(30)
        return 1

    @app.step(key="pay", approval=True)
    def pay() -> str:
        raise OutcomeUnknown("no reply")

    @app.workflow
    async def main(ctx):
        return await asyncio.gather(ctx.step(flaky), ctx.step(pay), ctx.step(pay), ctx.receive("go"))

    live = []
    with app.worker():
        run = client.start(main)
        for event in run.events(timeout=30):
            live.append(event)
            if event.type == "approval_requested":
                client.approve(event.data["approval"], by="manager")
            elif event.type == "attempt" and event.step == "pay#1":
                run.resolve("pay#1", happened="paid")
                run.signal("go", 7)
            elif event.type == "step_started" and event.data["attempt"] == 2:
                gate.set()

    def story(step):
        return " ".join(event.type.removeprefix("step_") for event in live if event.step == step)

    assert story("flaky#1") == "issued started attempt started settled"
    assert story("pay#1") == "issued approval_requested decision started attempt resolution settled"
    assert story("pay#2") == "issued reused settled"
    assert live[0].type == "run_started" and live[-1]["data"]["result"] == [1, "paid", "paid", 7]
    assert live[-1].as_json().keys() == {"type", "time", "step", "data", "cursor"}
    late = list(run.events())
    assert tally(late) == tally(live)
    for n, event in enumerate(live, start=1):
        assert tally(run.events(event.cursor)) == tally(live[n:])
    for n, event in enumerate(late, start=1):
        assert list(run.events(event.cursor)) == late[n:]


def test_an_approval_that_first_waited_for_its_key_is_told_when_it_is_asked_for(app, client):
    @app.step(key="pay", approval=True)
    def pay(): ...

    @app.workflow
    async def main(ctx):
        await ctx.step(pay)

    with app.worker():
        first = client.start(main)
        first.wait(30)
        second = client.start(main)
        wait_for_step(second, "pay#1", "waiting")
        before = list(second.events(follow=False))
        assert "approval_requested" not in [event.type for event in before]
        first.cancel()
        assert next(second.events(before[-1].cursor, timeout=30)).type == "approval_requested"


def test_a_long_run_is_paged_in_order_and_a_poll_reads_only_what_is_new(monkeypatch):
    app = App()

    @app.step
    def work(): ...

    @app.workflow
    async def main(ctx):
        for _ in range(210):
            await ctx.step(work)

    with Harness(app) as harness:
        run = harness.start(main)
        events = [event for event in run.events() if event.type != "status_changed"]
        assert [event.type for event in events[1:-1]] == ["step_issued", "step_started", "step_settled"] * 210
        rows, read = [], Transaction.all
        monkeypatch.setattr(Transaction, "all", lambda *a, **k: (found := read(*a, **k), rows.extend(found))[0])
        assert list(run.events(events[-1].cursor)) == []
        assert len(rows) == 1 and len(events[-1].cursor) < 100


def test_a_timeout_and_a_wrong_cursor_are_told(client):
    run, other = client.start("unserved"), client.start("unserved")
    (started,) = run.events(follow=False)
    with pytest.raises(TimeoutError):
        list(run.events(started.cursor, timeout=0.05))
    with pytest.raises(InvalidValue, match="another run"):
        next(other.events(started.cursor))
    for cursor in ("", "12", "caf\u00e9", started.cursor[:20]):
        with pytest.raises(InvalidValue, match="not a cursor"):
            next(run.events(cursor))
