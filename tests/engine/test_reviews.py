"""What a person gives, and only the user's own types can refuse, never fails a run."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, AwareDatetime, BaseModel, Field

from ripstop import Approval, Conflict, InvalidValue
from ripstop.kernel.shapes import Shape
from tests.support.runs import open_approvals, step_named, wait_for_doubt
from tests.support.waiting import wait_until


def is_receipt(text):
    if not text.startswith("re_"):
        raise ValueError("a receipt begins with re_")
    return text


Receipt = Annotated[str, AfterValidator(is_receipt)]


class Choice(BaseModel):
    carrier: Literal["post", "courier"]
    days: Annotated[int, Field(gt=0)] | None = None
    prices: list[Decimal]


@pytest.mark.parametrize(
    ("type", "exceeds"),
    [
        *((each, False) for each in (str, int, bool, Decimal, Choice, None, list[str])),
        *(
            (each, True)
            for each in (Receipt, AwareDatetime, list[Receipt], Annotated[Decimal, Field(decimal_places=2)])
        ),
        (Annotated[date, Field(gt=date(2030, 1, 1))], True),
    ],
)
def test_only_a_type_that_can_refuse_more_than_its_schema_needs_a_worker(type, exceeds):
    assert Shape(type).declared.exceeds_schema is exceeds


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
