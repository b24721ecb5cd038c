"""Replies that are wrapped in words, broken, or in a loop."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel, field_validator

from ripstop import Approval, InvalidValue, NotDone, RunFailed
from ripstop.agents.output import Output, find_json
from ripstop.testing import call, calls, tool_results

GO = {"prompt": "Go"}
PRICE = Output({"type": "object", "required": ["price"]}, "quoter")


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{"price": 1}\r\n',
        'Sure [1]: {"price": 1}. Anything else?',
        'As in {"price": 2}:\n```JSON\n{"price": 1}\n```',
        '```python\nprint("{")\n```\n```json\n{"price": 1}\n```',
        'For {item}, {"note": "} ```", "price": 1}',
    ],
)
def test_json_is_found_among_words(text):
    assert json.loads(text[slice(*find_json(text, PRICE.check))])["price"] == 1


@pytest.mark.parametrize(
    "text",
    [
        '{"old": {"price": 1}, "pri',
        '{old: {"price": 1}}',
        '{"price": 1} or {"price": 2}',
        '{"price": NaN}',
        "[" * 99_999,
    ],
    ids=["cut", "malformed", "two", "nan", "deep"],
)
def test_a_piece_of_a_broken_answer_is_no_answer(text):
    with pytest.raises(InvalidValue):
        find_json(text, PRICE.check)


@pytest.mark.parametrize("per_call", [False, True])
def test_a_types_own_validators_are_heard(app, harness, per_call):
    class Quote(BaseModel):
        price: int

        @field_validator("price")
        @classmethod
        def even(cls, price):
            if price % 2:
                raise ValueError("must be even")
            return price

    agent = app.agent("quoter", output=None if per_call else Quote)

    @app.workflow
    async def quote(ctx) -> int:
        return (await ctx.agent(agent, "Go", output=Quote if per_call else None)).price

    test = harness(['{"price": 3}', 'Then {"price": "4"}.'])
    assert test.run(quote) == 4
    assert "must be even" in test.model_requests[-1]["messages"][-1]["content"]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(app, paid):
    @app.step
    def pay(amount: Decimal, currency: str = "EUR") -> str:
        if amount == 13 and 0 not in paid:
            paid.append(0)
            raise NotDone("declined")
        paid.append(amount)
        return f"receipt {len(paid)}"

    return pay


def test_the_same_call_has_its_effect_once_however_it_is_spelled(app, harness, pay, paid):
    forty = call("pay", {"amount": 40})
    again = call("pay", {"currency": "EUR", "amount": "40.00"})
    test = harness([calls(forty, forty), call("pay", {"amount": 41}), again, "Done"])
    test.run(app.agent("desk", tools=[pay]), GO)
    assert paid == [40, 41]
    first, twin, _, repeat = tool_results(test.model_requests[-1]["messages"])
    assert first == "receipt 1" and twin == repeat and "not made again" in repeat and repeat.endswith(first)


def test_a_call_is_repeated_after_a_failure_or_where_that_is_allowed(app, harness, pay, paid):
    test = harness([*[call("pay", {"amount": 13})] * 3, "Done"])
    test.run(app.agent("desk", tools=[pay]), GO)
    assert paid == [0, 13]
    test.run(app.agent("meter", tools=[pay], repeatable=["pay"]), GO)
    assert paid == [0, 13, 13, 13, 13]
    with pytest.raises(RunFailed, match="Did you mean 'pay'"):
        test.run(app.agent("wrong", tools=[pay], repeatable=["pays"]), GO)


def test_a_call_as_the_approver_edited_it_is_not_made_again(app, harness, pay, paid):
    agent = app.agent("desk", tools=[pay.options(approval=Approval(editable=["amount"]))])
    test = harness([call("pay", {"amount": 500}), call("pay", {"amount": 50}), "Done"])
    run = test.start(agent, GO)
    test.work()
    test.client.approve(test.client.approvals()[0].id, by="manager", edit={"amount": "50"})
    assert (run.result(), paid) == ("Done", [50])
