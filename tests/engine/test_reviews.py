"""What a person gives, and only the user's own types can refuse, never fails a run."""

from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, AwareDatetime, BaseModel, StringConstraints, WithJsonSchema

from ripstop import Approval, Conflict, InvalidValue
from ripstop.kernel.shapes import Shape
from tests.support.runs import open_approvals, step_named, wait_for_doubt
from tests.support.waiting import wait_until


def is_receipt(text):
    if not text.startswith("re_"):
        raise ValueError("a receipt begins with re_")
    return text


Receipt = Annotated[str, AfterValidator(is_receipt)]


def no_odd_thousands(amount):
    return amount + 1000 if amount // 1000 % 2 else amount


class Transfer(BaseModel):
    amount: Annotated[Decimal, AfterValidator(no_odd_thousands)]
    currency: str = "EUR"


@pytest.mark.parametrize(
    ("type", "is_bare"),
    [
        *((each, True) for each in (str, int, bool, Decimal, None, Literal["post", "courier"])),
        *((each, False) for each in (Receipt, AwareDatetime, list[str], Transfer)),
        (Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)], False),
        (Annotated[int, WithJsonSchema({})], False),
    ],
)
def test_only_a_bare_type_needs_no_worker(type, is_bare):
    assert Shape(type).declared.is_bare is is_bare


def test_an_answer_that_a_validator_refuses_opens_the_question_again(app, client):
    @app.workflow
    async def main(ctx):
        return await ctx.ask("Which receipt?", schema=Receipt)

    with app.worker():
        run = client.start(main)
        (question,) = open_approvals(client, 1)
    client.answer(question.id, "81", by="ann")
    assert client.approval(question.id).in_review
    with app.worker():
        (again,) = open_approvals(client, 1)
        assert (again.id, again.decision, run.status()) == (question.id, None, "paused")
        assert "a receipt begins with re_" in again.problem
        client.answer(question.id, "re_81", by="ann")
        assert run.result(30) == "re_81"


@pytest.fixture
def in_doubt(app, client):
    """A run whose payment is in doubt, with no worker running."""

    @app.step(key="pay:{order}", approval=Approval(when=lambda order: False, role="manager"))
    def pay(order: int) -> Receipt:
        raise TimeoutError

    @app.workflow
    async def main(ctx):
        return await ctx.step(pay, 81)

    with app.worker():
        run = client.start(main)
        assert run.wait(30) == "in_doubt"
    return run


def test_a_result_that_does_not_fit_leaves_the_step_in_doubt_and_its_key_whole(app, client, in_doubt):
    for missing in ({"happened": True}, {"result": None}):
        with pytest.raises(InvalidValue, match="pay returns a result"):
            in_doubt.resolve("pay", **missing)
    in_doubt.resolve("pay", result="81", by="ann")
    with app.worker():
        step = wait_for_doubt(in_doubt, "person")
        assert "ann says that it happened, but the result is refused" in step.error
        assert (step.decision, step.result, in_doubt.status()) == (None, None, "in_doubt")
        in_doubt.resolve("pay", result="re_81", by="ann")
        assert in_doubt.result(30) == client.start("main").result(30) == "re_81"


def test_a_second_word_that_differs_is_refused_and_not_dropped(in_doubt):
    first = {"result": "re_81", "by": "ann", "comment": "Seen at the bank", "attempt": 1}
    for repeat in ({}, {}, {"comment": None}):
        in_doubt.resolve("pay#1", **first | repeat)
    for other in ({"result": "re_82"}, {"comment": "Twice"}, {"by": "bob"}):
        with pytest.raises(Conflict, match=r"ann said that it happened, with the result 're_81'.*not stored"):
            in_doubt.resolve("pay#1", **first | other)


def test_that_it_happened_holds_when_the_run_is_terminated_before_its_review(client, in_doubt):
    in_doubt.resolve("pay", result="re_81")
    in_doubt.terminate()
    assert (step_named(in_doubt, "pay#1").status, client.key("pay:81").state) == ("succeeded", "done")


def test_a_cancelled_run_still_hears_that_it_happened(app, client, in_doubt):
    in_doubt.resolve("pay", result="re_81")
    in_doubt.cancel()
    with app.worker():
        wait_until(lambda: in_doubt.info().ended_at)
    assert (step_named(in_doubt, "pay#1").result, client.key("pay:81").state) == ("re_81", "done")


@pytest.fixture
def transfer(app, client):
    """Starts a transfer of 8,000 yen that needs so many approvers. Gives its run and its approval's id."""

    def start(approvers):
        @app.step(approval=Approval(approvers=approvers, editable=["order", "receipt"]))
        def send(order: Transfer, receipt: Receipt) -> str:
            return f"{order.amount} {order.currency} {receipt}"

        @app.workflow
        async def main(ctx):
            return await ctx.step(send, Transfer(amount=8000, currency="JPY"), "re_1")

        with app.worker():
            run = client.start(main)
            return run, open_approvals(client, 1)[0].id

    return start


def reviewed(client, id):
    return wait_until(lambda: not (approval := client.approval(id)).in_review and approval.open and approval)


@pytest.mark.parametrize("approvers", [2, lambda: 2])
def test_the_next_approver_must_have_seen_the_defaults_that_an_edit_brings(app, client, transfer, approvers):
    run, id = transfer(approvers)
    client.approve(id, by="ann", edit={"order": {"amount": "6000"}})
    client.approve(id, by="bob")
    with app.worker():
        whole = reviewed(client, id)
        assert (whole.arguments["order"], whole.approved_by) == ({"amount": "6000", "currency": "EUR"}, ["ann"])
        client.approve(id, by="ann", edit={"order": {"amount": "6000"}})  # a repeat is no new edit
        client.approve(id, by="bob", revision=whole.revision)
        assert run.result(30) == "6000 EUR re_1"
    told = [each for each in client.export(run.id) if each["record"] in ("partial_approval", "recount", "decision")]
    assert [each["record"] for each in told] == ["partial_approval", "partial_approval", "recount", "decision"]
    assert told[2]["details"]["voids"] == ["bob"]


@pytest.mark.parametrize("approvers", [1, 2])
def test_a_validator_cannot_change_an_amount_inside_an_edit(app, client, transfer, approvers):
    _, id = transfer(approvers)
    client.approve(id, by="ann", edit={"order": {"amount": "1200", "currency": "JPY"}})
    with app.worker():
        again = reviewed(client, id)
    assert "the code turns order" in again.problem
    assert (again.arguments["order"]["amount"], again.approved_by) == ("8000", [])


@pytest.mark.parametrize("approvers", [2, lambda: 2])
def test_a_refused_edit_leaves_the_one_before_it(app, client, transfer, approvers):
    run, id = transfer(approvers)
    client.approve(id, by="ann", edit={"order": {"amount": "600", "currency": "JPY"}})
    client.approve(id, by="bob", edit={"receipt": "2"})
    with app.worker():
        again = reviewed(client, id)
        assert "a receipt begins with re_" in again.problem
        assert (again.arguments["order"]["amount"], again.edited_by, again.approved_by) == ("600", "ann", [])
        for _ in range(2):
            client.approve(id, by="bob", edit={"receipt": "re_2"})
        client.approve(id, by="ann")
        assert run.result(30) == "600 JPY re_2"


def test_an_editor_has_not_approved_the_defaults_of_an_earlier_edit(app, client, transfer):
    _, id = transfer(lambda receipt: 1 if receipt == "re_2" else 2)
    client.approve(id, by="ann", edit={"order": {"amount": "6000"}})
    client.approve(id, by="bob", edit={"receipt": "re_2"})
    with app.worker():
        whole = reviewed(client, id)
    assert (whole.arguments["order"]["currency"], whole.approvers, whole.approved_by) == ("EUR", 1, [])


def test_an_edit_may_come_back_in_another_order(app, client):
    @app.step(approval=Approval(editable="amounts"))
    def split(amounts: set[float]) -> float:
        return sum(amounts)

    @app.workflow
    async def main(ctx):
        return await ctx.step(split, {1.0})

    with app.worker():
        run = client.start(main)
        client.approve(open_approvals(client, 1)[0].id, by="ann", edit={"amounts": [30, 2, 10]})
        assert run.result(30) == 42
