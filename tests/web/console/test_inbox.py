"""Deciding, with no script."""

from decimal import Decimal

import pytest

from ripstop.errors import InvalidValue
from ripstop.journal.db.transactions import Journal
from ripstop.web.console import fields
from tests.web.console import shop


def decision_of(run):
    return run.steps()[-1].decision


def test_a_call_comes_with_its_conversation_cost_and_deadline(console):
    run = console.start(shop.ticket, {"text": "It came <b>broken</b>."})
    page = console.logged_in()("/").open()
    for part in ("amount 480.00", "It came <b>broken</b>.", "Espresso machine", "a full refund is due", "expires in"):
        assert part in page.text
    assert f"{run.info().usage.tokens} tokens" in page.text and "left out" not in page.text
    assert "Approved with changes by approver" in page.press("approve", {"field.0": "99"}).text
    console.catch_up()
    transcript = console.logged_in("erin")(f"/runs/{run.id}").text.partition("Transcript")[2]
    assert '"amount": "99"' in transcript and "The refund is on its way." in transcript


@pytest.mark.parametrize("note", ["", " two\nlines\n", "\nafter a break", "CR\r\nLF", "a\u202eb\0", '"<&amp;>'])
def test_an_edit_holds_only_what_was_changed(console, note):
    untouched, edited = (console.start(shop.payout, {"note": note}) for _ in range(2))
    console.logged_in()("/").press("approve").press("approve", {"field.0": "12345678901234567.10"})
    assert "edit" not in decision_of(untouched)
    assert decision_of(edited)["edit"] == {"amount": "12345678901234567.10"}
    console.catch_up()
    assert sorted(shop.paid) == [("81", Decimal("500.10"), note), ("81", Decimal("12345678901234567.10"), note)]


def test_hidden_characters_are_marked_and_markup_is_text(console):
    console.start(shop.payout, {"note": "é\u202e\U000e0041<script>x()</script>"})
    page = console.logged_in()("/").open()
    assert "é<mark>\\u202e\\udb40\\udc41</mark>&lt;script&gt;" in page.response.text
    assert "holds hidden characters" in page.text and "\u202e" not in page.response.text
    assert [given.keys() for tag, given in page.tags if tag == "script"] == [{"src", "defer"}] * 3


def test_long_arguments_are_approved_only_where_they_are_whole(console):
    run = console.start(shop.payout, {"note": "x" * 30_000 + "END"})
    visit = console.logged_in()
    assert "read it alone" in visit("/").text and "END" not in visit("/").text
    page = visit(f"/approvals/{run.steps()[0].approval}")
    assert "x" * 30_000 + "END" in page.text and page.offers("approve")


def test_a_refused_edit_keeps_what_was_typed_and_the_loser_is_told_who_won(console):
    run = console.start(shop.payout)
    late = console.logged_in("erin")("/").open()
    page = console.logged_in()("/").press("approve", {"field.0": "1,000", "comment": "Agreed"})
    assert page.status == 422 and "amount" in page.text and run.status() == "paused"
    assert "1,000" in page.forms[-1]["fields"].values()
    page.press("approve", {"field.0": "150,50"})
    assert (decision_of(run)["edit"], decision_of(run)["comment"]) == ({"amount": "150.50"}, "Agreed")
    page = late.press("reject")
    assert page.status == 409 and "approver chose to approve" in page.text


def test_a_question_is_answered_in_a_form_made_from_its_schema(console):
    run = console.start(shop.ship)
    page = console.logged_in()("/").press("answer", {"field.0": "courier"})
    assert page.status == 422 and "Insured is empty" in page.text
    assert page.response.text.partition('class="reasons"')[2].partition("</ul>")[0].count("<li>") == 2
    page.press("answer", {"field.1": "no", "field.2": "19.90", "field.3": '["glass"]'})
    console.catch_up()
    assert run.result() == {"carrier": "courier", "insured": False, "value": "19.90", "tags": ["glass"]}


@pytest.mark.parametrize(
    ("schema", "typed", "value"),
    [
        ({"type": "string"}, "null", "null"),
        ({"type": "boolean"}, "yes", True),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "", None),
        ({"type": "array"}, "[1]", [1]),
        ({}, '"any"', "any"),
    ],
)
def test_an_answer_of_each_kind(schema, typed, value):
    assert fields.answer_from(schema, {"field.a.0": typed}, "a") == value


def test_an_answer_that_is_not_json_is_refused():
    with pytest.raises(InvalidValue, match="Your answer is not JSON"):
        fields.answer_from({"type": "array"}, {"field.a.0": "[1"}, "a")


def test_a_budget_is_topped_up(console):
    run = console.start(shop.thrifty)
    page = console.logged_in()("/").open()
    assert "Budget top-up" in page.text and "Approving adds: calls 1" in page.text
    page.press("approve", {"field.0": "5"})
    assert [step.result for step in run.steps() if step.name == "top_up"] == [{"calls": 5}]


def test_a_step_in_doubt_is_resolved_for_the_attempt_that_was_shown(console):
    run = console.start(shop.transfer)
    old, visit = console.logged_in("erin")("/").open(), console.logged_in()
    assert "The bank did not answer" in old.text
    erins = old.press("retry")
    visit("/").press("retry").confirm("retry")
    console.catch_up()
    assert old.press("retry").status == erins.confirm("retry").status == 409
    page = visit("/").press("happened", {"field.0": ""})
    assert page.status == 422 and "The result is empty" in page.text
    page = page.press("happened", {"field.0": "sent"})
    assert "Attempt 2 had an unknown outcome" in page.text and "approver found that it happened" in page.text
    console.catch_up()
    assert run.result() == "sent"


def test_a_result_is_read_as_the_type_that_the_step_returns(console):
    run = console.start(shop.transfer)
    console.logged_in()("/").press("happened", {"field.0": "2030.10"})
    console.catch_up()
    assert run.result() == "2030.10"


def test_the_inbox_costs_no_query_for_each_row(console, monkeypatch):
    visit, trips, persist = console.logged_in(), [], Journal.persist
    monkeypatch.setattr(Journal, "persist", lambda *given: trips.append(1) or persist(*given))

    def trips_for(path):
        trips.clear()
        visit(path)
        return len(trips)

    console.start(shop.payout, id="p-0")
    few = trips_for("/"), trips_for("/runs")
    for n in range(1, 23):
        console.start(shop.payout, id=f"p-{n}")
    assert (trips_for("/"), trips_for("/runs")) == few


def test_a_decided_page_opens_with_its_outcome(console):
    (step,) = console.start("payout").steps()
    visit = console.logged_in()
    visit("/").press("approve", {"field.0": "99"})
    text = visit(f"/approvals/{step.approval}").text
    assert text.index("Approved with changes by approver") < text.index("500.10")
