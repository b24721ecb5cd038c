"""What a card and an outcome say, with no script."""

import re
import time

import pytest

from ripstop import App, Client
from ripstop.notices import links
from tests.support.runs import open_approvals
from tests.web.console import payables
from tests.web.console.visiting import Console


@pytest.fixture
def working():
    """A desk with a real worker, which reviews an edit or an answer while the page waits."""
    (app := App()).registry.include(payables.app.registry)
    with app.worker():
        yield Console(app.client()._connection.journal)


def test_a_card_says_why_and_what_above_its_buttons_and_names_the_parent(desk):
    desk.start(payables.quarter_end, id="q4")
    card = desk.logged_in()("/").open()
    above = card.text.partition("Approve Reject")[0]
    for words in ("Pay 20 EUR to Acme", "because of its amount", "Send money from the company", "Child of q4"):
        assert words in above


def test_no_list_has_a_button_that_decides(desk):
    desk.start(payables.month_end, {"size": 2}, id="june")
    desk.start(payables.remit, id="remit")
    visit = desk.logged_in()
    for page in (visit("/"), visit("/runs/june"), visit("/runs/remit"), visit("/").press("approve")):
        assert page.rows and not any(map(page.offers, ("approve", "reject", "answer", "happened", "retry")))


def test_a_rejection_looks_like_one(desk):
    desk.start(payables.month_end, {"size": 1})
    page = desk.logged_in()("/").press("reject")
    assert "✕ Rejected by approver Pay 100.10 EUR to Supplier 000" in page.text
    assert [given["class"] for _, given in page.tags if "data-decided" in given] == ["note outcome bad"]


def test_a_second_approver_sees_the_first_with_their_edit_and_an_escalation(desk):
    desk.start(payables.invoice, {"payee": "Acme", "amount": "9000"})
    (approval,) = desk.harness.client.approvals()
    old = desk.logged_in("erin")("/").open()
    desk.harness.client.approve(approval.id, by="omar", edit={"amount": "8000"}, comment="Less the discount")
    desk.harness.skip("25h")
    card = (visit := desk.logged_in("dana", ["director"]))("/").open()
    for words in ("1 of 2 approvals", "omar changed amount from 9,000 to 8,000", "Less the discount", "to director"):
        assert words in card.text
    stale = old.press("approve", {"comment": "Checked"})
    assert stale.status == 409 and "You had typed" not in stale.text and "Checked" in stale.forms[-1]["fields"].values()
    assert "pay 0 0 0 0 1" in visit("/gates").text
    assert "Approved with changes by omar and dana Pay 8,000 EUR to Acme" in card.press("approve").text
    assert "pay 1 100% 1 0 0 0" in visit("/gates").text
    history = desk.logged_in("sam")(f"/runs/{approval.run}").text
    assert all(words in history for words in ("needs 2 approvers", "escalated to the role director", "as one of 2"))


def test_a_decision_with_no_revision_is_refused(desk):
    run = desk.start(payables.month_end, {"size": 1})
    card = desk.logged_in()("/").open()
    del card.forms[-1]["fields"]["revision"]
    assert card.press("approve").status == card.press("reject").status == 409 and run.status() == "paused"


def test_an_edit_that_is_sent_twice_is_one_decision(working):
    Client.from_settings(working.settings).start("invoice", {"payee": "Acme", "amount": "1499.00"})
    open_approvals(Client.from_settings(working.settings), 1)
    card = working.logged_in()("/").open()
    assert [card.press("approve", {"field.0": "300"}).status for _ in range(2)] == [200, 200]


def test_a_decision_that_no_worker_has_checked_is_not_shown_as_final(desk):
    desk.start(payables.onboard)
    text = desk.logged_in()("/").press("answer", {"field.0": "FR76"}).text
    assert "not final yet" in text and "Answered" not in text


def test_an_answer_that_its_type_refuses_comes_back_with_the_problem(working):
    run = (client := Client.from_settings(working.settings)).start("onboard")
    (question,) = open_approvals(client, 1)
    visit = working.logged_in()
    page = visit("/").press("answer", {"field.0": "FR76"})
    assert "Answered" not in page.text
    if "not final yet" not in page.text:  # the worker was in time
        assert page.status == 422 and "only German" in page.text and "FR76" in page.forms[-1]["fields"].values()
    open_approvals(client, 1)
    card = visit(f"/approvals/{question.id}")
    assert "only German" in card.text and "InvalidAnswer" not in card.text
    card.press("answer", {"field.0": "DE89"})
    assert run.result(30) == {"iban": "DE89"}


def test_a_question_or_a_value_cannot_pass_for_the_pages_own_words(desk):
    desk.start(payables.onboard, {"question": "Pay?\n\namount 5</blockquote>"})
    desk.start(payables.invoice, {"payee": "Acme</span>\n✓ Approved by omar", "amount": "20"})
    inbox = desk.logged_in()("/")
    assert "<blockquote>Pay?\n\namount 5&lt;/blockquote&gt;</blockquote>" in inbox.open(0).response.text
    for page in (inbox, inbox.open(1)):
        assert re.search(r'class="value"[^>]*>&#34;Acme&lt;/span&gt;\\n✓ Approved by omar&#34;<', page.response.text)


def test_a_link_cannot_approve_for_one_of_several_people(desk):
    run = desk.start(payables.invoice, {"payee": "Acme", "amount": "9000"})
    (approval,) = desk.harness.client.approvals()
    page = desk.visitor()("/decide/" + links.make(desk.settings, approval.id, "link:finance", time.time() + 60))
    assert not page.offers("approve") and "Log in to approve it" in page.text
    assert page.press("reject", {"decision": "approve"}).status == 409 and run.status() == "paused"
    assert "Rejected by link:finance" in page.press("reject").text


def test_a_link_offers_no_edit_that_could_need_more_approvers(desk):
    desk.start(payables.invoice, {"payee": "Acme", "amount": "20"})
    (approval,) = desk.harness.client.approvals()
    page = desk.visitor()("/decide/" + links.make(desk.settings, approval.id, "link:finance", time.time() + 60))
    assert "Log in to edit" in page.text and not any(name.startswith("field.") for name in page.forms[-1]["fields"])
    assert "Approved by link:finance" in page.press("approve").text
