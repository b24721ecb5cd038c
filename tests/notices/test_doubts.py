"""People hear of doubt only when it lasts or needs them, and always of a duplicate."""

import threading

from ripstop import App, current_step
from ripstop.cli import timeline
from ripstop.runtime.heartbeat import Heartbeat
from tests.support.refunds import Refunds
from tests.support.runs import wait_for_doubt
from tests.support.waiting import wait_until
from tests.web.console.visiting import Console

WAITS = "SELECT due_at - {now} AS wait FROM ripstop_deliveries WHERE event = 'in_doubt'"
TIME_PASSES = "UPDATE ripstop_deliveries SET due_at = due_at - 300"


def test_doubt_that_ends_by_itself_is_never_announced(database_url, receiver, sql):
    bank = Refunds(app := App(database_url, **receiver.settings), reconcile=True, in_flight=0, retries=1)
    bank.down = True
    with app.worker():
        wait_for_doubt(run := app.client().start("pay", {"order": "lost"}), "recovery")
        assert 240 < sql(app, WAITS)[0].wait <= 300
        bank.gate.set()
        bank.down = False
        assert run.result(30) == "re_1"
        sql(app, TIME_PASSES)
        wait_until(lambda: not sql(app, WAITS))
    assert receiver.types() == ["succeeded"]


def test_doubt_ends_with_its_notice_once_reconcile_answers_again(database_url, receiver, sql):
    bank = Refunds(app := App(database_url, **receiver.settings), reconcile=True)
    bank.down = True
    with app.worker():
        wait_for_doubt(run := app.client().start("pay", {"order": "lost"}), "recovery")
        bank.down = False
        wait_for_doubt(run, "in_flight")
        assert (run.status(), sql(app, WAITS)) == ("running", [])


def test_doubt_that_lasts_is_announced_once(database_url, receiver, sql):
    Refunds(app := App(database_url, **receiver.settings), reconcile=True).down = True
    with app.worker():
        first = wait_for_doubt(run := app.client().start("pay", {"order": "lost"}), "recovery")
        assert receiver.types() == []
        sql(app, TIME_PASSES)
        assert receiver.types(1) == ["in_doubt"]
        wait_until(lambda: (until := run.steps()[0].waits_until) and until != first.waits_until)
    assert (receiver.types(), sql(app, WAITS)) == (["in_doubt"], [])


def test_doubt_is_announced_as_soon_as_only_a_person_can_help(database_url, receiver, sql):
    app, gate = App(database_url, **receiver.settings), threading.Event()

    @app.step(timeout=0.05)
    def wire():
        gate.wait(30)
        raise ConnectionResetError

    @app.workflow
    async def transfer(ctx):
        await ctx.step(wire)

    with app.worker():
        wait_for_doubt(run := app.client().start(transfer), "call")
        waits = sql(app, WAITS)
        gate.set()
        assert waits[0].wait > 240 and receiver.types(1) == ["in_doubt"]
        assert run.steps()[0].doubt.waits_for == "person"


def test_a_duplicate_is_told_everywhere(database_url, receivers, monkeypatch):
    hook, chat = receivers(), receivers()
    app = App(database_url, lease=0.5, notify_urls=chat.apprise_url, **hook.settings)
    frozen, thaw, ledger, due, held = threading.Event(), threading.Event(), [], Heartbeat._due, Heartbeat.held
    monkeypatch.setattr(Heartbeat, "_due", lambda self: [] if frozen.is_set() else due(self))
    monkeypatch.setattr(Heartbeat, "held", lambda self: set() if frozen.is_set() else held(self))

    @app.step
    def wire():
        if current_step().attempt == 1:
            frozen.set()
            thaw.wait(30)
        ledger.append(current_step().attempt)

    @app.workflow
    async def transfer(ctx):
        await ctx.step(wire)

    with app.worker():
        wait_for_doubt(run := (client := app.client(tenant="acme")).start(transfer, id="twice"), "person")
        assert "ripstop_duplicates 0.0" in client.metrics()
        run.resolve("wire", retry=True)
        run.result(30)
        thaw.set()
        wait_until(lambda: "duplicate" in hook.types())
    assert ledger == [2, 1]
    assert [each["data"]["step"] for each in hook.hooks() if each["type"] == "run.duplicate"] == ["wire#1"]
    assert "transfer may have done wire twice" in [message["title"] for message in chat.messages()]
    assert "ripstop_duplicates 1.0" in client.metrics()
    assert "ripstop_duplicates 0.0" in app.client(tenant="bolt").metrics()

    (record,) = [each for each in client.export() if each["record"] == "duplicate"]
    assert (record["step"], record["attempt"], record["details"]) == ("wire#1", 1, {"run": "twice", "step": "wire#1"})
    shown = "\n".join(line.plain for line in timeline.lines(run.info(), run.steps(), run.events()))
    assert "DUPLICATE: attempt 1 took effect, and step wire#1 of run twice made the call again" in shown
    assert "wire#1 may have happened twice" in Console(client._connection.journal).logged_in()("/runs/twice").text
