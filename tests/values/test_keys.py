"""A business key is spelled the same for as long as it is kept."""

import enum
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel

from ripstop import App, RunFailed
from ripstop.testing import Harness


class Plan(enum.Enum):
    PRO = "pro"


class Order(BaseModel):
    id: str


class Rush(Order):
    fee: int


@dataclass
class Slip:
    id: str


@dataclass
class Named:
    id: str

    def __str__(self):
        return self.id


def shop(key, found, paid, kind=Any):
    app = App()

    @app.step(effect="read")
    def find() -> dict[str, kind]:
        return found

    @app.step(key=key)
    def charge(x: kind, now) -> str:
        paid.append(x)
        return "paid"

    @app.workflow
    async def main(ctx) -> str:
        return await ctx.step(charge, (await ctx.step(find))["x"], Decimal("1.50"))

    return app


@pytest.mark.parametrize(
    ("kind", "key", "value", "stored"),
    [
        (Any, "c:{x}:{now}", datetime(2030, 1, 1, tzinfo=UTC), "c:2030-01-01T00:00:00Z:1.5"),
        (Any, "c:{x}", Plan.PRO, "c:pro"),
        (Any, "c:{x[a]}", {"a": Decimal("12.50")}, "c:12.50"),
        (Order, "c:{x.id}", Rush(id="7", fee=1), "c:7"),
    ],
)
def test_a_key_that_a_run_of_format_1_used_holds_for_new_runs(kind, key, value, stored, monkeypatch):
    paid = []
    with Harness(shop(key, {"x": value}, paid, kind)) as harness:
        with monkeypatch.context() as patch:
            patch.setattr("ripstop.journal.lifecycle.runs.FORMAT", 1)
            harness.run("main")
        assert harness.client.key(stored).state == "done"
        assert harness.run("main") == harness.run("main") == "paid"
    assert len(paid) == 1


def test_a_waiting_run_of_format_1_does_not_repay_what_a_new_run_has_paid(monkeypatch):
    paid = []
    with Harness(shop("c:{x}", {"x": Plan.PRO}, paid)) as harness:
        with monkeypatch.context() as patch:
            patch.setattr("ripstop.journal.lifecycle.runs.FORMAT", 1)
            old = harness.client.start("main", delay="1h")
        assert harness.run("main") == old.result() == harness.run("main") == "paid"
    assert len(paid) == 1


def test_text_that_format_1_took_for_an_amount_has_the_key_that_it_had(monkeypatch):
    app, paid = App(), []

    @app.step(key="pay:{x}")
    def pay(x: Decimal | str) -> None:
        paid.append(x)

    @app.workflow
    async def main(ctx, x: Decimal | str) -> None:
        await ctx.step(pay, x)

    with Harness(app) as harness:
        with monkeypatch.context() as patch:
            patch.setattr("ripstop.journal.lifecycle.runs.FORMAT", 1)
            harness.run(main, {"x": "10.50"})
        harness.run(main, {"x": "10.50"})
    assert paid == [Decimal("10.50")]


@pytest.mark.parametrize("value", [Order(id="7"), [Slip("7")], {"a", "b"}])
def test_a_key_is_not_made_of_text_that_may_change(value):
    paid = []
    with Harness(shop("c:{x}", {"x": value}, paid)) as harness, pytest.raises(RunFailed, match="Name the ids in it"):
        harness.run("main")
    assert not paid


def test_an_object_with_text_of_its_own_makes_a_key():
    with Harness(shop("c:{x}", {"x": Named("7")}, [], Named)) as harness:
        harness.run("main")
        assert harness.client.key("c:7").state == "done"


def test_a_changed_default_does_not_hide_a_conflict():
    def code(default):
        app = App()

        @app.step(key="pay:{order}")
        def pay(order: str, currency: str = default) -> str:
            return currency

        @app.workflow
        async def main(ctx) -> str:
            return await ctx.step(pay, "81", default)

        return app

    with Harness(code("USD")) as harness:
        harness.run("main")
        harness.deploy(code("EUR"))
        with pytest.raises(RunFailed, match="KeyConflict"):
            harness.run("main")
