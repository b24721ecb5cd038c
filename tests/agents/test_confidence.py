import json

import pytest
from pydantic import BaseModel

from ripstop import Approval, Confidence, RunFailed, UsageError
from ripstop.testing import Harness, approve, call, reject

BAR = Confidence(at_least=0.8, role="lead")
PROMPT = {"prompt": "Order 81 broke."}


class Ruling(BaseModel):
    choice: str
    confidence: float | None = None


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(app, paid):
    @app.step(approval=Approval(when=lambda amount: amount > 200, role="manager"))
    def refund(amount: int) -> str:
        paid.append(amount)
        return "paid"

    return refund


def test_only_an_answer_that_states_enough_goes_on_alone(app, harness):
    sure = ["Confidence: 0.8", "**Confidence:** 95%.", "confidence = 0,9\r\n", "Confidence: 1"]
    unsure = ["Confidence: 0.79", "Confidence: high", "Confidence: 90", "Confidence: nan", "Confidence: 150%", "Bye"]
    agent, lines = app.agent("desk", confidence=BAR), iter(sure + unsure)
    h = harness(lambda *_, **__: f"Refund it.\n\n{next(lines)}")
    assert [h.run(agent, PROMPT) for _ in sure] == ["Refund it."] * len(sure)
    assert [h.start(agent, PROMPT).status() for _ in unsure] == ["paused"] * len(unsure)
    assert {each.role for each in h.client.approvals()} == {"lead"}


def test_a_person_may_correct_or_reject_an_unsure_answer(app):
    agent = app.agent("desk", confidence=BAR, output_jq="ascii_upcase")
    decisions = {"confirm_answer": [approve(edit={"answer": "Replace it."}), reject("No")]}
    with Harness(app, model=["Refund it.\nConfidence: 0.3"], decisions=decisions) as h:
        assert h.run(agent, PROMPT) == "REPLACE IT."
        with pytest.raises(RunFailed, match="Rejected"):
            h.run(agent, PROMPT)


@pytest.mark.parametrize(
    ("arguments", "role"),
    [
        ({"amount": 5, "stated_confidence": 0.9}, None),
        ({"amount": 5, "stated_confidence": 0.5}, "lead"),
        ({"amount": 5, "stated_confidence": True}, "lead"),
        ({"amount": 5}, "lead"),
        ({"amount": 500, "stated_confidence": 1}, "manager"),
        ({"amount": 500, "stated_confidence": 0.1}, "manager"),
    ],
)
def test_an_unsure_call_is_held_and_a_sure_one_keeps_its_own_rule(app, harness, refund, paid, arguments, role):
    h = harness([call("refund", arguments), "Done.\nConfidence: 1"])
    h.start(app.agent("desk", tools=[refund], confidence=BAR), PROMPT)
    held = [(each.role, each.arguments) for each in h.client.approvals()]
    assert (held, paid) == (([(role, {"amount": arguments["amount"]})], []) if role else ([], [5]))
    assert "stated_confidence" in h.model_requests[0]["tools"][0]["function"]["parameters"]["required"]


def test_a_waiting_answer_keeps_its_bar_through_a_deploy(app, new_app, harness):
    h = harness([json.dumps({"choice": "refund"})])
    run = h.start(app.agent("desk", output=Ruling, confidence=BAR), PROMPT)
    (later := new_app()).agent("desk", output=Ruling)
    h.deploy(later)
    [held] = h.client.approvals()
    assert held.reason == "The agent stated no usable confidence, and needs 0.8 to go on alone."
    h.client.approve(held.id, by="lead", edit={"answer": {"choice": "replace"}})
    assert run.result() == Ruling(choice="replace")


def test_wrong_definitions_are_named(app, harness):
    with pytest.raises(UsageError, match="from 0 to 1"):
        Confidence(at_least=80)
    with pytest.raises(RunFailed, match="a field confidence"):
        harness(["1"]).run(app.agent("desk", output=int, confidence=BAR), PROMPT)


@pytest.mark.parametrize(
    ("bar", "amount", "expected"),
    [
        (BAR, 500, ("manager", ["amount"])),
        (BAR, 5, ("lead", [])),
        (Confidence(at_least=0.8), 5, ("manager", [])),
    ],
)
def test_an_unsure_call_needs_as_many_approvers_as_its_rule_asks(app, harness, bar, amount, expected):
    terms = {"role": "manager", "approvers": 2, "summary": "Refund {amount}", "editable": "amount"}

    @app.step(approval=Approval(when=lambda amount: amount > 200, **terms))
    def refund(amount: int) -> None:
        """Pay money back."""

    h = harness([call("refund", {"amount": amount, "stated_confidence": 0.1})])
    h.start(app.agent("desk", tools=[refund], confidence=bar), PROMPT)
    (held,) = h.client.approvals()
    assert (held.role, held.editable) == expected
    assert (held.approvers, held.summary, held.description) == (2, f"Refund {amount}", "Pay money back.")


def test_an_unsure_second_call_keeps_the_rule_and_the_model_hears_of_an_earlier_approvers_edit(app, harness):
    @app.step(approval=Approval(when=lambda amount: amount > 200, role="manager", approvers=2, editable="amount"))
    def refund(amount: int) -> int:
        return amount

    seen, first = [], approve(by=["ann", "bob"], edit={"amount": 3})
    script = [call("refund", {"amount": 5, "stated_confidence": 1}), call("refund", {"amount": 6}), "Ok\nConfidence: 1"]
    h = harness(script, decisions=lambda it: seen.append(it) or first)
    h.run(app.agent("desk", tools=[refund], confidence=BAR), PROMPT)
    assert [(it.role, it.approvers) for it in seen] == [("manager", 2)]
    assert h.model_requests[-1]["messages"][-1]["content"].endswith('before the call: {"amount": 3}\n3')
