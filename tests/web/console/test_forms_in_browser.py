"""The forms for answers and results in a real Chromium, at a phone's width."""

import pytest
from selenium.webdriver.common.by import By

from tests.support.waiting import wait_until
from tests.web.console import paperwork
from tests.web.console.browsing import Person, fits, shows


def open_page(browser, served, workflow, inputs=None, waiting=1):
    """The run, and a person on the page of its first request once `waiting` of its steps need a person."""
    run = served.client.start(workflow, inputs)
    wait_until(lambda: sum(step.status in ("held", "in_doubt") for step in run.steps()) == waiting)
    person = Person(browser, served, "ana")
    approval = run.steps()[0].approval
    person.go(f"/approvals/{approval}" if approval else f"/runs/{run.id}")
    if not approval:
        person.tap("happen?")
        shows(browser, "A step is in doubt")
    return run, person


def controls(browser, label):
    labels = browser.find_elements(By.XPATH, f"//label[starts-with(normalize-space(), '{label}')]")
    return [browser.find_element(By.ID, each.get_attribute("for")) for each in labels]


def fill(browser, label, text):
    control = controls(browser, label)[0]
    control.clear()
    control.send_keys(text)


def was_refused(browser, words):
    return shows(browser, words) and fits(browser)


def test_it_happened_is_refused_without_the_result(browser, served):
    run, person = open_page(browser, served, paperwork.pay_each, {"payees": ["Ana"]})
    assert controls(browser, "The result")[0].is_displayed() and fits(browser)
    person.tap("It happened")
    assert was_refused(browser, "The result is empty. Write text.") and run.status() == "in_doubt"
    fill(browser, "The result", "tx-1")
    person.tap("It happened")
    assert run.result(30) == ["tx-1"]


def test_a_result_that_does_not_fit_is_refused_and_what_was_typed_is_kept(browser, served):
    run, person = open_page(browser, served, paperwork.pay_with_receipt)
    fill(browser, "Bank reference", "tx-1")
    fill(browser, "Fee", "-2")
    person.tap("It happened")
    assert was_refused(browser, "Fee is -2. Write a number of at least 0.")
    fill(browser, "Fee", "2,50")
    person.tap("It happened")
    assert was_refused(browser, "its check digit is wrong")
    assert [controls(browser, label)[0].get_property("value") for label in ("Bank", "Fee")] == ["tx-1", "2,50"]
    fill(browser, "Bank reference", "tx-7")
    person.tap("It happened")
    assert shows(browser, "Your answer is stored")
    assert run.result(30) == paperwork.Receipt(reference="tx-7", fee="2.50")


@pytest.mark.parametrize("has_script", [True, False])
def test_after_back_a_receipt_is_not_in_the_next_card(browser, served, has_script):
    run, person = open_page(browser, served, paperwork.pay_each, {"payees": ["Ana", "Ben"]}, waiting=2)
    if not has_script:
        person.turn_scripts_off()
        browser.refresh()
    fill(browser, "The result", "tx-ana")
    person.tap("It happened")
    assert shows(browser, "Your answer is stored") and not browser.find_elements(By.NAME, "operation")
    browser.back()
    assert shows(browser, "Ana") and "Ben" not in browser.find_element(By.TAG_NAME, "main").text
    browser.back()
    browser.refresh()
    person.tap("Ben")
    assert shows(browser, "A step is in doubt") and controls(browser, "The result")[0].get_property("value") == ""
    person.tap("It happened")
    assert was_refused(browser, "The result is empty")
    assert [(step.status, step.result) for step in run.steps()] == [("succeeded", "tx-ana"), ("in_doubt", None)]


def test_two_taps_answer_for_one_payment(browser, served):
    run, person = open_page(browser, served, paperwork.pay_each, {"payees": ["Ana", "Ben"]}, waiting=2)
    person.tap_twice("No: run it again", 0.475)
    assert person.sees("Run it again?") and fits(browser)
    if not (box := browser.find_element(By.NAME, "confirmed")).is_selected():
        person.tap(box)
    person.tap_twice("Run it again", 0.475)
    wait_until(lambda: [(step.status, step.attempts) for step in run.steps()] == [("in_doubt", 2), ("in_doubt", 1)])
    assert sum(event.type == "resolution" for event in run.events(follow=False)) == 1


def test_a_second_persons_result_is_refused_with_a_word(browser, served):
    run, person = open_page(browser, served, paperwork.pay_each, {"payees": ["Ana"]})
    run.resolve("send_money", result="tx-1", by="ben")
    fill(browser, "The result", "tx-2")
    person.tap("It happened")
    assert was_refused(browser, "ben said that it happened") and shows(browser, "was not stored")
    assert run.result(30) == ["tx-1"]


def test_another_comment_is_refused_with_a_word(browser, served):
    run, person = open_page(browser, served, paperwork.mail)
    run.resolve("send_mail", happened=True, by="ana", comment="It is in the outbox")
    person.tap("Add a comment")
    person.type("comment", "It bounced")
    person.tap("It happened")
    assert was_refused(browser, "What you sent was not stored") and shows(browser, "It is in the outbox")


def test_a_form_answers_only_for_the_attempt_that_it_showed(browser, served):
    run, person = open_page(browser, served, paperwork.pay_each, {"payees": ["Ana"]})
    fill(browser, "The result", "tx-1")
    run.resolve("send_money", retry=True, by="ben")
    wait_until(lambda: [(step.status, step.attempts) for step in run.steps()] == [("in_doubt", 2)])
    person.tap("It happened")
    assert was_refused(browser, "Attempt 2 is in doubt too") and run.steps()[0].status == "in_doubt"
    person.tap("Look at that one")
    assert shows(browser, "A step is in doubt") and controls(browser, "The result")[0].get_property("value") == ""


def test_an_answer_that_only_its_validator_refuses_opens_the_question_again(browser, served):
    run, person = open_page(browser, served, paperwork.account)
    fill(browser, "Your answer", "1234")
    person.tap("Answer")
    assert was_refused(browser, "its check digit is wrong")
    fill(browser, "Your answer", "1237")
    person.tap("Answer")
    assert run.result(30) == "1237"


def test_pickers_give_back_what_nobody_touched(browser, served):
    given = {"value": "1.200", "carrier": "post", "day": "2030-01-31", "pickup": "2030-01-31T09:30:15+05:30"}
    delivery = paperwork.Delivery(
        **given, to={"street": "Main St", "postcode": "00710"}, not_before="08:00", tags=["a"]
    )
    run, person = open_page(browser, served, paperwork.rebook, {"delivery": delivery})
    assert [controls(browser, label)[0].get_property("type") for label in ("Day", "Pickup", "Not before")] == [
        "date",
        "datetime-local",
        "time",
    ]
    controls(browser, "Carrier")[0].send_keys("courier")
    assert fits(browser)
    person.tap("Approve with changes")
    assert run.result(30).model_dump_json() == delivery.model_copy(update={"carrier": "courier"}).model_dump_json()


def test_a_half_typed_date_does_not_block_a_rejection(browser, served):
    _, person = open_page(browser, served, paperwork.deliver)
    controls(browser, "Day")[0].send_keys("12")
    person.tap("Reject")
    assert person.sees("Rejected by ana")
