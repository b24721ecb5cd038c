"""Ordinary slips on a phone. What is decided must be what is on the screen, for that card alone."""

import pytest
from selenium.webdriver import Keys

from tests.support.runs import open_approvals
from tests.support.waiting import wait_until
from tests.web.console import payables
from tests.web.console.browsing import Person

IS_COVERED_AFTER_A_SECOND = """
    for (const each of document.getAnimations()) each.currentTime = 1000;
    arguments[0].scrollIntoView({block: "center"});
    const box = arguments[0].getBoundingClientRect();
    return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) === arguments[0].parentElement"""

with_and_without_scripts = pytest.mark.parametrize("scripts", [True, False])


def at_desk(browser, served, size, scripts=True):
    served.client.start(payables.month_end, {"size": size}, id="june")
    open_approvals(served.client, size)
    maria = Person(browser, served)
    if not scripts:
        maria.turn_scripts_off()
    return maria


def still_open(served):
    return [approval.arguments["payee"] for approval in served.client.approvals()]


@with_and_without_scripts
def test_two_taps_on_approve_decide_one_call(browser, served, scripts):
    maria = at_desk(browser, served, 5, scripts)
    for n, (start, gap) in enumerate([("/", 0.02), ("/", 0.475), ("/runs/june", 0.475)]):
        maria.go(start)
        maria.tap(f"Supplier 00{n}")
        maria.sees("Your decision")
        maria.tap_twice("Approve", gap)
        wait_until(lambda: (f"Supplier 00{n}", f"10{n}.10") in payables.paid)  # noqa: B023
    assert still_open(served) == ["Supplier 003", "Supplier 004"] and len(payables.paid) == 3


@with_and_without_scripts
def test_two_taps_on_a_confirmation_decide_only_its_calls(browser, served, scripts):
    maria = at_desk(browser, served, 6, scripts)
    for n, gap in enumerate([0.02, 0.475]):
        maria.go("/")
        for pick in maria.controls("pick")[:2]:
            maria.tap(pick)
        maria.tap("Approve…")
        maria.tap_twice("Approve these 2", gap)
        wait_until(lambda: len(payables.paid) == 2 * n + 2)  # noqa: B023
    assert still_open(served) == ["Supplier 004", "Supplier 005"]


@with_and_without_scripts
def test_a_tap_that_was_meant_for_the_page_before_decides_nothing(browser, served, scripts):
    """Wherever the second of two taps lands, for a second. The page's clock is stopped there."""
    maria = at_desk(browser, served, 2, scripts)
    browser.execute_cdp_cmd("Animation.enable", {})
    browser.execute_cdp_cmd("Animation.setPlaybackRate", {"playbackRate": 0})
    try:
        for path, opener, button in [("/", "Supplier 000", "Reject"), ("/?all=1", "Approve…", "Approve these 2")]:
            maria.go(path)
            maria.tap(opener)
            maria.sees("← Inbox")
            assert browser.execute_script(IS_COVERED_AFTER_A_SECOND, maria.find(button))
    finally:
        browser.execute_cdp_cmd("Animation.setPlaybackRate", {"playbackRate": 1})


def bring_under(maria, words, point):
    """Put a button where the last tap landed, as another layout would."""
    maria.find(words)
    wait_until(lambda: maria.browser.execute_script("return !document.getAnimations().length"))
    script = """const [button, {x, y}] = arguments;
                Object.assign(button.style, {position: "fixed", left: `${x - 20}px`, top: `${y - 20}px`})"""
    maria.browser.execute_script(script, maria.find(words), point)


@pytest.mark.parametrize(
    ("path", "opener", "button", "then"),
    [("/", "Supplier 000", "Approve", "scrolls"), ("/?all=1", "Approve…", "Approve this one", "waits")],
)
def test_taps_on_the_spot_of_the_page_before_decide_nothing(browser, served, path, opener, button, then):
    maria = at_desk(browser, served, 1)
    maria.go(path)
    maria.touch(point := maria.aim(opener))
    maria.sees("← Inbox")
    bring_under(maria, button, point)
    for _ in range(3):
        browser.execute_script("tappedAt -= 2000")  # a pause between taps
        maria.touch(point)
    assert maria.sees("That tap did nothing") and still_open(served) == ["Supplier 000"]
    if then == "scrolls":
        wheel = {"type": "mouseWheel", "deltaX": 0, "deltaY": 1, **point}
        browser.execute_cdp_cmd("Input.dispatchMouseEvent", wheel)
        wait_until(lambda: not browser.find_element("id", "slip").is_displayed())
    else:
        browser.execute_script("tappedAt -= 5001")
    maria.touch(point)
    assert wait_until(lambda: payables.paid) == [("Supplier 000", "100.10")]


@with_and_without_scripts
def test_a_held_enter_key_decides_one_call(browser, served, scripts):
    maria = at_desk(browser, served, 3, scripts)
    maria.go("/")
    maria.tap("Supplier 000")
    maria.sees("Your decision")
    maria.find("Approve").send_keys(Keys.ENTER)
    repeat = {"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13, "autoRepeat": True}
    for _ in range(30):
        browser.execute_cdp_cmd("Input.dispatchKeyEvent", repeat)
    assert maria.sees("Approved by maria") and still_open(served) == ["Supplier 001", "Supplier 002"]


def lower_the_amount(browser, served, scripts=True):
    served.client.start(payables.invoice, {"payee": "Acme", "amount": "1499.00"}, id="acme")
    served.client.start(payables.invoice, {"payee": "Globex", "amount": "75"}, id="globex")
    open_approvals(served.client, 2)
    maria = Person(browser, served)
    if not scripts:
        maria.turn_scripts_off()
    maria.tap("Acme")
    maria.sees("Your decision")
    maria.type("field", "300")
    maria.tap("Add a comment")
    maria.type("comment", "Only the first delivery")
    return maria


def read_the_run(maria):
    maria.tap("acme")
    maria.sees("Timeline")
    maria.browser.back()


def meet_an_error_page(maria):
    maria.browser.execute_script("document.querySelector('main [name=csrf]').value = 'out of date'")
    maria.tap("Approve")
    maria.sees("That is not allowed")
    maria.browser.back()
    maria.browser.refresh()


def mistype(maria):
    maria.type("field", "3OO")
    maria.tap("Approve")
    maria.sees("Your decision was not stored")
    maria.type("field", "300")
    read_the_run(maria)  # Back must not ask to send the refused form again


def decide_another(maria):
    maria.tap("← Inbox")
    maria.tap("Globex")
    maria.sees("Your decision")
    assert [it.get_property("value") for it in maria.controls("field") + maria.controls("comment")] == ["75", ""]
    maria.tap("Reject")
    maria.sees("Rejected by maria")
    maria.tap("Acme")


@pytest.mark.parametrize("detour", [read_the_run, meet_an_error_page, mistype, decide_another])
def test_an_edit_and_its_comment_survive_a_detour(browser, served, detour):
    detour(maria := lower_the_amount(browser, served))
    assert maria.sees("Pay 1,499.00300 EUR to Acme") and maria.controls("comment")[0].is_displayed()
    maria.tap("Approve with changes")
    assert maria.sees("Approved with changes by maria Pay 300 EUR to Acme Changed: amount from 1,499.00 to 300")
    assert wait_until(lambda: payables.paid) == [("Acme", "300")]
    assert served.client.get("acme").steps()[0].decision["comment"] == "Only the first delivery"
    assert not maria.drafts()


def test_with_no_script_the_amount_that_will_be_paid_is_in_sight_after_back(browser, served):
    read_the_run(maria := lower_the_amount(browser, served, scripts=False))
    maria.sees("Your decision")
    point = maria.aim("Approve")
    amount, comment = (maria.controls(name)[0].get_property("value") for name in ("field", "comment"))
    assert maria.has_in_sight("[name^='field.']")
    assert (amount, comment) in [("300", "Only the first delivery"), ("1499.00", "")]
    maria.touch(point)
    assert wait_until(lambda: payables.paid) == [("Acme", amount)]


def test_a_draft_is_not_put_on_a_call_that_someone_has_edited_since(browser, served):
    served.client.start(payables.invoice, {"payee": "Acme", "amount": "9000"})
    (approval,) = open_approvals(served.client, 1)
    maria = Person(browser, served)
    maria.tap("Acme")
    maria.sees("Your decision")
    maria.type("field", "8000")
    served.client.approve(approval.id, by="omar", edit={"amount": "7000"})
    maria.tap("Approve with changes")
    assert maria.sees("was edited by omar") and maria.sees("You had typed: amount 8000")
    assert maria.controls("field")[0].get_property("value") == "7000" and not payables.paid


@with_and_without_scripts
def test_a_receipt_stays_with_its_own_payment(browser, served, scripts):
    run = served.client.start(payables.remit, id="remit")
    wait_until(lambda: [step.status for step in run.steps()] == ["in_doubt"] * 2)
    maria = Person(browser, served)
    if not scripts:
        maria.turn_scripts_off()
    maria.go("/runs/remit")
    maria.tap("Acme")
    maria.sees("It happened")
    maria.type("field", "receipt-acme")
    maria.tap_twice("It happened", 0.475)
    maria.sees("Your answer is stored")
    browser.back()
    browser.back()
    browser.refresh()  # a page from the cache would move its rows when it next looks for news
    maria.tap("Globex")
    maria.sees("It happened")
    assert [control.get_property("value") for control in maria.controls("field")] == [""]
    assert [(step.status, step.result) for step in run.steps()] == [("succeeded", "receipt-acme"), ("in_doubt", None)]


def test_the_second_to_decide_is_shown_the_comment_that_was_not_stored(browser, served):
    maria = lower_the_amount(browser, served)
    served.client.approve(served.client.approvals("acme")[0].id, by="omar")
    maria.tap("Approve with changes")
    assert maria.sees("omar chose to approve") and maria.sees("Your comment was not stored: Only the first delivery")
    assert maria.sees("Approved by omar Pay 1,499.00 EUR to Acme")


def test_a_selection_leaves_out_a_call_with_an_unsent_edit(browser, served):
    maria = lower_the_amount(browser, served)
    maria.tap("← Inbox")
    assert maria.sees("to Acme typed, not sent")
    maria.tap("Select all")
    maria.tap("Approve…")
    assert maria.sees("to Acme You typed an edit or a comment on its card")
    maria.tap("Approve this one")
    assert maria.sees("You approved 1") and wait_until(lambda: payables.paid) == [("Globex", "75")]
    maria.go("/runs")
    browser.back()  # to the outcomes, which must not ask to send their form again
    assert maria.sees("Inbox")
    maria.go("/")
    maria.tap("Acme")
    assert maria.sees("Pay 1,499.00300 EUR")


def test_what_was_typed_outlasts_another_persons_edit_and_decision(browser, served):
    maria = lower_the_amount(browser, served)
    (approval,) = served.client.approvals("acme")
    served.client.approve(approval.id, by="omar", edit={"amount": "7000"})
    wait_until(lambda: served.client.approval(approval.id).approvers == 2)
    browser.refresh()
    assert maria.sees("will not be sent: amount 300 Discard")
    assert [it.get_property("value") for it in maria.controls("field")] == ["7000"]
    assert maria.controls("comment")[0].get_property("value") == "Only the first delivery"
    served.client.reject(approval.id, by="dana")
    maria.go("/")
    assert maria.sees("You had typed something on these cards")
    maria.tap("Acme")
    assert maria.sees("Comment Only the first delivery amount 300")
    maria.tap("Discard")
    assert not maria.drafts()


def test_ticks_on_another_page_are_counted_and_listed_and_end_with_their_selection(browser, served):
    maria = at_desk(browser, served, 3)
    for n in (0, 1):
        maria.go(f"/?q=INV-{n}")
        maria.tap(maria.controls("pick")[0])
    assert maria.sees("1 ticked on other pages") and maria.sees("2 selected")
    maria.tap("Approve…")
    maria.tap("Approve these 2")
    assert maria.sees("You approved 2") and still_open(served) == ["Supplier 002"]
    maria.go("/")
    assert not browser.find_elements("css selector", "main input:checked")


def test_an_edit_inside_an_argument_strikes_out_only_that_value(browser, served):
    served.client.start(payables.mixed)
    open_approvals(served.client, 3)
    maria = Person(browser, served)
    maria.tap("Wayne")
    maria.sees("Your decision")
    maria.type("field", "300")
    assert maria.sees("Wire 50,000300 EUR to Wayne") and maria.sees("amount → 300")


def test_the_next_person_in_a_tab_gets_nothing_that_was_typed_or_ticked(browser, served):
    maria = lower_the_amount(browser, served)
    maria.go("/")
    maria.tap(maria.controls("pick")[1])
    assert maria.sees("1 selected")
    omar = Person(browser, served, "omar")
    assert omar.sees("omar") and not any(it.is_selected() for it in omar.controls("pick"))
    omar.tap("Acme")
    omar.sees("Your decision")
    assert [it.get_property("value") for it in omar.controls("field") + omar.controls("comment")] == ["1499.00", ""]
