"""The refund desk's own rules, and its bank."""

from decimal import Decimal

import pytest

from ripstop import App
from ripstop.testing import ScriptedModel, call, tool_results
from ripstop_workflows import bank, refund_desk


@pytest.fixture
def ask_for(monkeypatch):
    """Run a ticket whose model asks for this refund, and give what the model was told."""
    monkeypatch.setenv("RIPSTOP_MODEL", ScriptedModel.model)
    app = App()  # the desk's own App would keep the first test's journal
    app.registry.include(refund_desk.app.registry)

    def ask(order_id, amount):
        with ScriptedModel([call("refund", {"order_id": order_id, "amount": amount}), "Done."]) as model:
            app.run(refund_desk.ticket, {"text": "It came broken."})
        return tool_results(model.requests[-1]["messages"])[0]

    return ask


def test_the_bank_deduplicates_nothing():
    for _ in range(2):
        bank.pay("81", Decimal(5), reference="same")
    assert len(bank.payments()) == 2
    assert bank.find("same").amount == 5
    assert bank.find("other") is None


def test_a_second_ticket_for_an_order_is_not_paid_again(ask_for):
    first, second = ask_for("82", "19.50"), ask_for("82", "19.50")
    [payment] = bank.payments()
    assert payment.reference in first
    assert payment.reference in second


def test_no_more_is_refunded_than_was_paid(ask_for):
    assert "at most 19.50" in ask_for("82", "150")
    assert bank.payments() == []
