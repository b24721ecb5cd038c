"""An amount keeps its digits and equals its other spellings. Text is never compared as a number."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict, Field

from ripstop import App, Approval, Conflict, RunFailed
from ripstop.testing import Harness, call

LONG = "12345678901234567.890"


@dataclass
class Credit:
    amount: Decimal


@dataclass
class Debit:
    amount: Decimal


def shop(kind, **options):
    app, paid = App(), []

    @app.step(**options)
    def pay(order: str, x: kind, currency: str = "EUR") -> str:
        paid.append(x)
        return "paid"

    @app.workflow
    async def main(ctx, x: kind) -> str:
        return await ctx.step(pay, "81", x)

    app.agent("clerk", tools=[pay])
    return app, paid


@pytest.mark.parametrize(
    ("kind", "first", "second", "same"),
    [
        (str, "2030.1", "2030.10", False),
        (Any, "500", 500, False),
        (dict[str, str], {"v": "3.0"}, {"v": "3"}, False),
        (Credit | Debit, Credit(Decimal(5)), Debit(Decimal(5)), False),
        (Decimal, Decimal(LONG), Decimal("12345678901234567.891"), False),
        (Decimal, Decimal("500.00"), Decimal("5E+2"), True),
        (Decimal, Decimal("500.00"), "500.00", True),
        (Credit, Credit(Decimal("5.50")), Credit(Decimal("5.5")), True),
    ],
)
def test_a_key_and_a_runs_id_know_the_same_call(kind, first, second, same):
    app, paid = shop(kind, key="pay:{order}")
    with Harness(app) as harness:
        harness.run("main", {"x": first}, id="one")
        if same:
            assert harness.run("main", {"x": second}, id="one") == harness.run("main", {"x": second}) == "paid"
        else:
            with pytest.raises(Conflict, match="other inputs"):
                harness.start("main", {"x": second}, id="one")
            with pytest.raises(RunFailed, match="KeyConflict"):
                harness.run("main", {"x": second})
    assert paid == [first]


@pytest.mark.parametrize(("kind", "same"), [(Decimal, True), (str, False)])
def test_a_key_knows_an_edited_amount_in_another_spelling(kind, same):
    app, paid = shop(kind, key="pay:{order}", approval=Approval(editable=["x"]))
    with Harness(app) as harness:
        run = harness.start("main", {"x": "9"})
        harness.client.approve(harness.client.approvals()[0].id, by="ana", edit={"x": "4.10"})
        run.result()
        assert harness.start("main", {"x": "4.1"}).status() == ("succeeded" if same else "failed")
    assert list(map(str, paid)) == ["4.10"]


def test_replay_tells_two_texts_apart():
    def code(version):
        app = App()
        ship = app.step(name="ship")(lambda version: None)

        @app.workflow
        async def main(ctx):
            await ctx.step(ship, version)
            await ctx.sleep("1h")

        return app

    with Harness(code("3.1")) as harness:
        run = harness.start("main")
        harness.deploy(code("3.10"))
        harness.skip("1h")
        assert run.status() == "stuck"


def written(x):
    """A call as a model writes it, since json.dumps would round the number."""
    return call("pay", f'{{"order": "81", "x": {x}}}')


@pytest.mark.parametrize(
    ("kind", "calls", "expected"),
    [
        (str, ['"2030.1"', '"2030.10"'], ["2030.1", "2030.10"]),
        (Decimal, ["40.10", '"40.1"', "4.01e1"], [Decimal("40.10")]),
        (Decimal, [LONG, "12345678901234567.891"], [Decimal(LONG), Decimal("12345678901234567.891")]),
        (list[Credit], [f'[{{"amount": {LONG}}}]'], [[Credit(Decimal(LONG))]]),
        (float, [LONG, "1.50"], [1.5]),
    ],
)
def test_a_tool_gets_what_the_model_wrote_once(kind, calls, expected):
    app, paid = shop(kind)
    with Harness(app, model=[*map(written, calls), "Done"]) as harness:
        harness.run("clerk", {"prompt": "Pay"})
    assert repr(paid) == repr(expected)


@pytest.mark.parametrize("strict", [False, True])
def test_an_agents_answer_keeps_every_digit(strict):
    class Quote(BaseModel):
        model_config = ConfigDict(strict=strict)
        amount: Decimal
        extra: Any = None

    app = App()
    clerk = app.agent("clerk", output=Quote)
    with Harness(app, model=[f'{{"amount": {LONG}, "extra": [1.50]}}']) as harness:
        quote = harness.run(clerk, {"prompt": "How much?"})
    assert (str(quote.amount), repr(quote.extra)) == (LONG, "[1.5]")


class Payout(BaseModel):
    on: date = Field(default_factory=date.today)


def test_a_model_that_spells_out_a_default_makes_the_same_call():
    app, paid = App(), []

    @app.step
    def pay(payout: Payout, currency: str = Field("EUR")) -> None:
        paid.append(payout)

    spelled_out = {"payout": {"on": date.today().isoformat()}, "currency": "EUR"}
    app.agent("clerk", tools=[pay])
    with Harness(app, model=[call("pay", {"payout": {}}), call("pay", spelled_out), "Done"]) as harness:
        harness.run("clerk", {"prompt": "Pay"})
    assert len(paid) == 1
