"""What the gates count, and from when they time it."""

from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, Field

from ripstop import App, Approval, Rejected
from ripstop.journal.db.transactions import Transaction, transaction
from ripstop.testing import Harness

app = App()


class Line(BaseModel):
    price: Decimal
    gift: bool = False


def _is_known(code):
    assert code != "lost"
    return code


EDITABLE = ["amount", "code", "lines"]
Code = Annotated[str, AfterValidator(_is_known)]


@app.step(key="pay:{order}", approval=Approval(editable=EDITABLE, approvers=lambda order: 1 + (order == "big")))
def pay(order: str, amount: Decimal, code: Code, lines: list[Line]) -> str:
    return str(amount)


@app.step(approval=Approval(editable=["code"]))
def send(code: Code) -> None: ...


@app.workflow
async def order(ctx, order: str = "1") -> str:
    try:
        return await ctx.step(pay, order, Decimal(10), "7", [Line(price=Decimal("2.5"))])
    except Rejected:
        return "rejected"


@app.workflow
async def parcel(ctx) -> None:
    await ctx.step(send, "7")


@pytest.fixture
def harness(console):
    console.harness.deploy(app)
    return console.harness


def approve(harness, run, by="ann", **how):
    harness.client.approve(run.steps()[0].approval, by=by, **how)


def test_a_wait_for_a_key_is_no_time_to_decide_and_a_reused_decision_is_none(console, harness):
    first, second, third = (harness.start(order) for _ in range(3))
    harness.skip(3600)
    harness.client.reject(first.steps()[0].approval, by="ann")
    harness.skip(20)
    approve(harness, second)
    assert third.result() == "10"
    assert "pay 2 50% 0 1 0 0 30 min 10 s" in console.logged_in()("/gates").text


def test_a_call_that_is_held_again_is_timed_from_then(console, harness):
    run = harness.start(parcel)
    harness.skip(3600)
    approve(harness, run, edit={"code": "lost"})
    harness.work()
    harness.skip(5)
    approve(harness, run)
    assert "send 1 100% 0 0 0 0 5.0 s" in console.logged_in()("/gates").text


@pytest.mark.parametrize(
    ("edit", "kept"),
    [
        ({"amount": "10.00", "code": "7", "lines": [{"price": "2.50"}]}, None),
        ({"amount": Decimal("1E+1"), "lines": [Line(price=Decimal("2.500"))]}, None),
        ({"amount": 10, "code": "7.0"}, {"code": "7.0"}),
        ({"lines": [{"price": "2.5", "gift": True}]}, {"lines": [{"price": "2.5", "gift": True}]}),
    ],
)
def test_only_what_changes_the_call_is_an_edit(console, harness, edit, kept):
    run = harness.start(order)
    for _ in range(2):  # a decision may be repeated
        approve(harness, run, edit=edit)
    assert run.result() == "10" and run.steps()[0].decision.get("edit") == kept
    assert next(each.data.get("edit") for each in run.events() if each.type == "decision") == kept
    assert f"pay 1 100% {int(bool(kept))} 0" in console.logged_in()("/gates").text


class Gift(Line): ...


class Patch(BaseModel):
    email: str | None = None
    cost: int = Field(0, exclude=True)


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        (Any, {"a": [1]}, {"a": [True]}),
        (Decimal | str, "10", Decimal(10)),
        (Any | Decimal, "007", "7"),
        (dict[str, Decimal] | dict[str, str], {"a": "007"}, {"a": "7"}),
        (list[Line | Gift], [Line(price=1), Gift(price=1)], [Gift(price=1), Line(price=1)]),
        (Patch, Patch(), Patch(email=None)),
        (Patch, Patch(cost=1), Patch(cost=2)),
    ],
)
def test_an_edit_that_looks_like_the_call_still_reaches_the_step(kind, old, new):
    own, got = App(), []

    def shown(value):
        return repr(value), getattr(value, "model_fields_set", None)

    @own.step(approval=Approval(editable=["value"]))
    def use(value: kind) -> None:
        got.append(shown(value))

    @own.workflow
    async def using(ctx) -> None:
        await ctx.step(use, old)

    with Harness(own) as harness:
        approve(harness, run := harness.start(using), edit={"value": new})
        run.result()
        assert "edit" in run.steps()[0].decision and got != [shown(old)]


def test_an_edit_that_is_undone_is_none(harness):
    run = harness.start(order, {"order": "big"})
    for by, edit in (("ann", {"amount": "9"}), ("bo", {"amount": "10.0"}), ("ann", None)):
        approve(harness, run, by, edit=edit)
        harness.work()
    assert run.result() == "10" and "edit" not in run.steps()[0].decision


def test_a_stored_edit_that_changed_nothing_is_not_counted(console, harness):
    approve(harness, run := harness.start(order), edit={"amount": "9.00"})
    run.result()
    as_format_1 = "UPDATE ripstop_steps SET decision = replace(decision, '9.00', '10.00')"
    transaction(Transaction.run)(console.journal, as_format_1)
    assert "pay 1 100% 0 0" in console.logged_in()("/gates").text
