"""Which of a model's calls count as one that it has made before."""

from datetime import date
from decimal import Decimal

import pytest

from ripstop import App, NotDone
from ripstop.testing import Harness, call
from ripstop.tools import Http
from tests.support.loopback import Network

GO = {"prompt": "Go"}


def test_a_payment_is_not_made_again_in_another_spelling(app, harness):
    paid = []

    @app.step
    def pay(amount: Decimal, on: date, urgent: bool) -> None:
        paid.append(amount)

    first = {"amount": 40, "on": "2030-01-01", "urgent": True}
    others = [{}, {"amount": " 40"}, {"amount": "4e1"}, {"on": "2030-01-01T00:00:00"}, {"urgent": 1}]
    desk = app.agent("desk", tools=[pay])
    harness([*(call("pay", first | other) for other in [*others, {"amount": 41}]), "Done"]).run(desk, GO)
    assert paid == [40, 41]


@pytest.mark.parametrize(("format", "times"), [(2, 2), (1, 1)])
def test_a_call_that_reconcile_finds_was_not_done_may_be_made_again(app, harness, monkeypatch, format, times):
    monkeypatch.setattr("ripstop.journal.lifecycle.runs.FORMAT", format)
    tries = []

    @app.step
    def pay() -> str:
        tries.append(1)
        if len(tries) == 1:
            raise TimeoutError
        return "paid"

    @pay.reconcile
    def find() -> str:
        raise NotDone

    desk = app.agent("desk", tools=[pay])
    harness([call("pay"), call("pay"), "Done"]).run(desk, GO)
    assert len(tries) == times


def test_http_reads_again_and_writes_once(app, harness, monkeypatch):
    site = (network := Network(monkeypatch)).site()
    shop = Http("shop", site.url, methods="GET, POST", unattended=True, allow_http=True, allow_private="127.0.0.1")
    read, write = {"path": "/orders"}, {"method": "POST", "path": "/refunds", "body": {"amount": 40}}
    respelled = {"method": "post", "path": "refunds", "query": {}, "body": '{"amount": 40.0}'}
    desk = app.agent("desk", tools=[shop])
    try:
        harness([*(call("shop", each) for each in (read, write, read, respelled)), "Done"]).run(desk, GO)
    finally:
        network.close()
    assert [request.path for request in site.requests] == ["/orders", "/refunds", "/orders"]


@pytest.mark.parametrize(("before", "after", "times"), [("once", "read", 1), ("read", "once", 2)])
def test_a_deploy_that_changes_an_effect_does_not_change_which_calls_were_made(before, after, times):
    touched = []

    def deploy(effect):
        app = App()

        @app.step(effect=effect)
        def touch() -> None:
            touched.append(effect)

        @app.step(approval=True)
        def finish() -> None: ...

        app.agent("desk", tools=[touch, finish])
        return app

    with Harness(deploy(before), model=[call("touch"), call("touch"), call("finish"), "Done"]) as harness:
        run = harness.start("desk", GO)
        harness.deploy(deploy(after))
        harness.client.approve(harness.client.approvals()[0].id, by="manager")
        assert run.result() == "Done"
    assert touched == [before] * times
