"""Counting, filtering and deciding many at once, with no script."""

import re
from types import SimpleNamespace

import pytest

from ripstop.errors import DatabaseUnavailable
from ripstop.web import actions
from ripstop.web.console import totals, waiting
from tests.web.console import payables


def invoice(desk, payee, amount="20", *, id=None, tenant=None, **more):
    return desk.start(payables.invoice, {"payee": payee, "amount": amount, **more}, id=id, tenant=tenant)


def review(page, verdict="approve"):
    return page.press(f"{verdict}_selected", page.picks)


def test_counts_are_true_and_every_page_is_reached(desk):
    desk.start(payables.month_end, {"size": 130})
    visit = desk.logged_in()
    first = visit("/")
    second = visit(next(given["href"] for _, given in first.tags if given.get("rel") == "next"))
    assert "130 waiting for you" in first.text and "101 to 130 of 130" in second.text
    assert "On this page 14,960.00 EUR total of 100 calls to pay" in first.text
    assert re.findall(r"Supplier (\d+)", first.text + second.text) == [f"{n:03}" for n in range(130)]
    assert "page=2" in str(second.press("approve").response.url) and "of 129" in visit("/?page=99").text


def test_past_its_limit_the_inbox_says_how_many_it_has_not_read(desk, monkeypatch):
    monkeypatch.setattr(waiting, "MOST", 3)
    desk.start(payables.month_end, {"size": 5})
    assert "2 newer ones are not counted" in desk.logged_in()("/").text


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("", 6),
        ("kind=question", 1),
        ("kind=in+doubt", 2),
        ("tool=pay", 3),
        ("workflow=invoice&tenant=north", 1),
        ("role=manager", 3),
        ("run=q4", 1),
        ("q=ACME", 2),
        ("q=acme&kind=approval", 1),
        ("q=müller+%2299", 0),
        ("q=müller+99.5", 1),
        ("q=%22best%22", 1),
        ("q=which+account", 1),
        ("q=payee", 0),
        ("q=amount", 0),
        ("q=%00&tool=%00", 0),
    ],
)
def test_filters(desk, query, rows):
    desk.start(payables.quarter_end, id="q4")
    invoice(desk, "MÜLLER", "99.50", tenant="north")
    invoice(desk, 'The "Best"')
    desk.start(payables.onboard)
    desk.start(payables.remit)
    page = desk.logged_in()(f"/?{query}")
    assert len(page.rows) == rows and "6 waiting for you" in page.text


def test_each_choice_is_counted_under_the_other_filters(desk):
    desk.start(payables.month_end, {"size": 2})
    invoice(desk, "Acme")
    desk.start(payables.onboard)
    text = desk.logged_in()("/?workflow=invoice").text
    assert "invoice (1) month_end (2) onboard (1)" in text and "question (1)" not in text


def sums(*calls):
    found = totals.of(SimpleNamespace(name=name, arguments=given, amounts=["amount"]) for name, given in calls)
    return [(total.tool, total.units, total.figure, total.unsummed) for total in found.sums]


def test_totals_are_exact_and_keep_tools_and_currencies_apart():
    assert sums(("a", {"amount": 0.1}), ("a", {"amount": "0.2"}), ("b", {"amount": 1})) == [
        ("a", {}, "0.3", 0),
        ("b", {}, "1", 0),
    ]
    assert sums(("a", {"amount": "1" + "0" * 39}), ("a", {"amount": "0.01"}))[0][2] == "1" + ",000" * 13 + ".01"
    for name in ("currency", "toCurrency", "ccy", "unit"):
        assert len(sums(*(("a", {"amount": 1, name: code}) for code in ("EUR", "JPY", "EUR")))) == 2
    assert len(sums(*(("a", {"amount": 1, "account": {"currency": code}}) for code in ("EUR", "JPY")))) == 2
    assert sums(*(("a", {"amount": it}) for it in (5, None, True, "NaN", "1e999999", "x"))) == [("a", {}, "5", 5)]


def test_amounts_inside_arguments_are_summed_each_in_its_own_currency():
    lines = [{"amount": n, "currency": code, "price_id": "7"} for n, code in [(1, "EUR"), (2, "JPY"), (4, "EUR")]]
    assert [figure for _, _, figure, _ in sums(("a", {"lines": lines}))] == ["5", "2"]
    assert sums(("a", {"amount": {"value": "1000", "currency": "EUR"}})) == [
        ("a", {"amount.currency": "EUR"}, "1,000", 0)
    ]


def test_totals_name_their_argument_and_count_what_is_in_none(desk):
    desk.start(payables.mixed)
    desk.start(payables.onboard)
    inbox = desk.logged_in()("/")
    for page in (inbox, review(inbox, "reject")):
        assert "100,000 money.amount EUR total of 2 calls to abroad" in page.text and "Wire 50,000 EUR" in page.text
        assert "12,345 amount_cents currency EUR total" in page.text and "1 of these is in no total" in page.text


@pytest.mark.parametrize(
    ("amount", "figure"),
    [("1499.00", "1,499.00"), ("1E+3", "1,000"), ("1" + "0" * 30 + ".005", "1" + ",000" * 10 + ".005")],
)
def test_an_amount_is_grouped_exactly_and_found_as_it_is_shown(desk, amount, figure):
    invoice(desk, "123456", amount)
    assert f"Pay {figure} EUR to 123456" in desk.logged_in()(f"/?q={figure}").text


def test_a_confirmation_lists_every_argument_and_decides_only_what_it_lists(desk):
    invoice(desk, "Acme", reference="R" * 500)
    invoice(desk, "N" * 300, "30", currency="USD")
    page = review(desk.logged_in()("/"))
    late = invoice(desk, "Late")
    assert "R" * 500 in page.text and "N" * 300 in page.text and "Send money from" in page.text
    assert "20 EUR total" in page.text and "30 USD total" in page.text and not payables.paid
    outcome = page.press("approve", {"comment": "June"})
    assert "You approved 2" in outcome.text and outcome.forms[1:] == []
    assert "You approved 2" in page.press("approve", {"comment": "June"}).text
    desk.catch_up()
    assert len(payables.paid) == 2 and late.status() == "paused"


def test_what_must_be_read_alone_is_left_out_of_an_approval_but_may_be_rejected(desk):
    invoice(desk, "Acme")
    invoice(desk, "Evil\u202e")
    invoice(desk, "Long", reference="x" * 2000)
    desk.start(payables.onboard)
    visit = desk.logged_in()
    page = review(inbox := visit("/"))
    assert "Approve this one?" in page.text and "3 left out" in page.text
    assert all(why in page.text for why in ("hidden characters", "too long", "needs an answer"))
    assert "You approved 1 of 4" in page.press("approve", inbox.picks).text
    assert "You rejected 3" in review(visit("/"), "reject").press("reject").text
    desk.catch_up()
    assert payables.paid == [("Acme", "20")] and not desk.harness.client.approvals()


def test_a_call_that_was_rejected_before_must_be_read_alone(desk):
    desk.start(payables.insist)
    visit = desk.logged_in()
    visit("/").press("reject")
    desk.catch_up()
    page = review(visit("/"))
    assert "It must be read on its own page" in page.text and not page.offers("approve")


def test_each_call_of_a_selection_has_its_own_outcome(desk):
    for payee, amount in [("Plain", "20"), ("Taken", "20"), ("Edited", "9000"), ("Large", "9000")]:
        invoice(desk, payee, amount)
    _, taken, edited, _ = (client := desk.harness.client).approvals()
    page = review(inbox := desk.logged_in()("/"))
    client.reject(taken.id, by="omar")
    client.approve(edited.id, by="omar", edit={"amount": "9500"})
    desk.catch_up()
    again = review(inbox).text
    assert "2 left out" in again and "edited after you selected it" in again
    text = page.press("approve", {"comment": "All checked"}).text
    for words in (
        "You approved 2 of 4",
        "not approve these 2 calls",
        "omar chose to reject",
        "edited by omar",
        "All checked",
        "1 of 2 approvals",
    ):
        assert words in text
    desk.catch_up()
    assert payables.paid == [("Plain", "20")] and client.approval(edited.id).approved_by == ["omar"]


def test_a_selection_that_an_outage_cuts_short_can_be_sent_again(desk, monkeypatch):
    desk.start(payables.month_end, {"size": 3})
    page, decide, second = review(desk.logged_in()("/")), actions.decide, desk.harness.client.approvals()[1]

    def away_at_the_second(client, bearer, id, *given, **named):
        if id == second.id:
            raise DatabaseUnavailable("It is away.")
        return decide(client, bearer, id, *given, **named)

    with monkeypatch.context() as patch:
        patch.setattr(actions, "decide", away_at_the_second)
        assert "Some of the selection may be decided" in page.press("approve").text
    assert "You approved 3" in page.press("approve").text
    desk.catch_up()
    assert len(payables.paid) == 3


def test_ones_own_run_and_what_one_has_approved_wait_for_someone_else(desk):
    desk.harness.client.start(payables.invoice, {"payee": "Mine", "amount": "20"}, by="Approver")
    invoice(desk, "Large", "9000")
    visit = desk.logged_in()
    assert "1 of 2 approvals, by approver. It waits for another person" in visit("/").press("approve").text
    assert "0 waiting for you · 2 for someone else" in visit("/").text
    others = visit("/?others=1")
    assert len(others.rows) == 2 and not others.picks and "You have approved it" in others.text
    assert not others.open(0).offers("approve")
    erins = desk.logged_in("erin")("/")
    assert "Approved by approver" in review(erins).text
    others.forms[-1]["buttons"]["approve"] = "decision"
    others.press("approve", erins.picks)
    desk.catch_up()
    assert not payables.paid


def test_a_selection_shows_nothing_of_another_role_or_tenant(desk):
    invoice(desk, "Secret", tenant="north")
    picks = desk.logged_in()("/").picks
    desk.start(payables.onboard, tenant="south")
    for visit in (desk.logged_in("clerk", roles=()), desk.logged_in("sam", tenant="south")):
        page = visit("/").press("reject_selected", picks)
        assert page.status == 404 and "Secret" not in page.text
    assert visit("/").press("approve_selected").status == 422
    assert visit("/").press("approve_selected", {"pick.\0": ""}).status == 404
