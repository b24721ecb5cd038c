"""What the pages and the API say of a step whose outcome is unknown."""

import pytest
from fastapi.testclient import TestClient

from ripstop import App
from ripstop.journal import api_tokens
from ripstop.journal.lifecycle import restores
from tests.support.refunds import Refunds
from tests.support.runs import open_approvals, wait_for_doubt
from tests.web.console import paperwork
from tests.web.console.visiting import Console


def console_of(app):
    return Console(app.client()._connection.journal)


def test_a_wait_for_reconcile_is_on_the_runs_page_and_not_in_the_inbox(database_url):
    Refunds(app := App(database_url), reconcile=True)
    visit = (console := console_of(app)).logged_in()
    with app.worker():
        by_page, by_api = (app.client(tenant=id).start("pay", {"order": "lost"}, id=id) for id in ("page", "api"))
        until = wait_for_doubt(by_page, "in_flight").waits_until
        assert "Nothing waits for you" in visit("/").text and "reconciling" in visit("/runs/page").text
        for page in (visit("/runs/page"), visit("/runs/page?step=refund%231")):
            assert f"can still arrive until {until:%Y-%m-%d %H:%M:%S} UTC" in page.text and "in_flight=" in page.text
            assert ("time", {"datetime": until.isoformat()}) in page.tags
        visit("/runs/page").press("happened", {"field.0": "by hand"})
        assert by_page.result(30) == "by hand"

        wait_for_doubt(by_api, "in_flight")
        http = TestClient(
            console.site, headers={"Authorization": f"Bearer {api_tokens.create(console.journal, 'a', ['manager'])}"}
        )
        assert http.get("/ops/api/runs/api").json()["steps"][0]["doubt"]["waits_for"] == "in_flight"
        assert http.post("/ops/api/runs/api/resolve", json={"step": "refund", "resolution": "fail"}).status_code == 200
        assert by_api.wait(30) == "failed"


def test_a_running_call_cannot_be_retried_from_a_page():
    bank = Refunds(app := App(), timeout=0.05)
    visit = console_of(app).logged_in()
    with app.worker():
        step = wait_for_doubt(app.client().start("pay", {"order": "slow"}, id="slow"), "call")
        pages = [visit("/").open(), visit("/runs/slow").open()]
        bank.gate.set()
    for page in pages:
        assert f"still running on worker {step.worker}" in page.text
        assert [page.offers(button) for button in ("happened", "retry", "fail")] == [True, False, False]


def test_an_approver_sees_the_earlier_call_as_text_and_a_restore_is_told():
    Refunds(app := App(), effect="idempotent", retries=0)
    visit, client = (console := console_of(app)).logged_in(), app.client()
    with app.worker():
        assert client.start("pay", {"order": "lost"}, id="<b>first").wait(30) == "failed"
        client.start("pay", {"order": "lost"}, id="second")
        (approval,) = open_approvals(client, 1)
    assert "may have taken effect" in visit("/runs/<b>first?step=refund%231").text
    for page in (visit("/runs/second").open(), visit(f"/approvals/{approval.id}")):
        assert "of run <b>first, may have taken effect" in page.text and ("b", {}) not in page.tags
    restores.declare(console.journal, "ops")
    assert "ops found that the journal had lost commits" in visit("/runs/second").text
    assert "It was open when the journal" in visit("/runs/second").text


def test_a_step_that_returns_none_has_no_field_for_a_result(console):
    run = console.start(paperwork.mail)
    page = console.logged_in()(f"/runs/{run.id}")
    assert not [name for form in page.forms for name in form["fields"] if name.startswith("field.")]
    assert "Your answer is stored" in page.press("happened").text
    console.catch_up()
    assert run.status() == "succeeded"


def test_a_result_is_refused_with_any_answer_but_that_it_happened(console):
    run = console.start(paperwork.pay_each, {"payees": ["Ana"]})
    page = console.logged_in()(f"/runs/{run.id}").press("retry", {"field.0": "tx-1"})
    assert page.status == 422 and "A result goes only with a step that happened" in page.text
    assert "tx-1" in page.forms[-1]["fields"].values() and run.status() == "in_doubt"
    assert [page.offers(button) for button in ("happened", "retry", "fail")] == [False, True, False]


def test_the_page_after_an_answer_never_offers_the_next_attempt(console):
    run, visit = console.start(paperwork.mail), console.logged_in()
    after = visit(f"/runs/{run.id}").press("retry").confirm("retry").response.url
    console.catch_up()
    page = visit(f"{after.path}?{after.query.decode()}")
    assert "Attempt 2 is in doubt too" in page.text and not page.offers("retry")


@pytest.mark.parametrize("answer", ["retry", "fail"])
def test_that_it_did_not_happen_needs_a_tick_on_a_page_of_its_own(console, answer):
    run, visit = console.start(paperwork.mail), console.logged_in()
    card = visit("/").open()
    assert card.text.index("could repeat its effect") < card.text.index("It happened")
    assert "OutcomeUnknown" not in card.text
    page = card.press(answer, {"comment": "Not in the outbox"}).press(answer)
    assert "I have checked" in page.text and not page.offers("happened")
    assert not any(event.type == "resolution" for event in run.events(follow=False))
    text = page.confirm(answer).text
    assert "Your answer is stored" in text and "Not in the outbox" in text


def test_a_second_result_is_shown_to_whoever_typed_it(console):
    run = console.start(paperwork.pay_each, {"payees": ["Ana"]})
    card = console.logged_in()("/").open()
    run.resolve("send_money", result="tx-1", by="ben")
    text = card.press("happened", {"field.0": "tx-2", "comment": "Seen"}).text
    assert "You had typed: The result tx-2 Your comment was not stored: Seen" in text and "ripstop show" not in text
