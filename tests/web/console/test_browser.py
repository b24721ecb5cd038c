"""The console in a real Chromium, with a real server and worker."""

from decimal import Decimal

import pytest
from selenium.webdriver import ActionChains, Keys
from standardwebhooks import Webhook

from ripstop.journal import api_tokens
from tests.support.runs import open_approvals
from tests.support.waiting import wait_until
from tests.web.console import payables, shop
from tests.web.console.browsing import SECRET, Person, fits, shows


def test_from_a_notice_through_edit_and_approve_to_a_finished_run_by_keyboard(browser, served):
    run = served.client.start(shop.payout, {"note": "\ntwo\nlines " + "x" * 200})
    (request, *_) = wait_until(lambda: served.receiver.requests)
    browser.get(Webhook(SECRET).verify(request.body, dict(request.headers))["data"]["url"])
    assert shows(browser, "500.10") and fits(browser)

    def press(*keys):
        ActionChains(browser).send_keys(*keys).perform()
        return browser.switch_to.active_element.text

    press(Keys.TAB, Keys.TAB, "120.50", Keys.ENTER)  # Enter in a field must not approve
    assert press(Keys.TAB, Keys.TAB, Keys.TAB) == "Approve with changes"
    assert run.status() == "paused"
    ActionChains(browser).send_keys(Keys.ENTER).perform()

    assert shows(browser, "Approved with changes by link:")
    assert run.result(timeout=30) == "Refunded 120.50"
    assert run.steps()[0].decision["edit"] == {"amount": "120.50"}
    assert [amount for _, amount, _ in shop.paid] == [Decimal("120.50")]


def test_a_login_link_and_a_run_page_that_follows_its_run(browser, served):
    run = served.client.start(shop.payout)
    assert run.wait(timeout=30) == "paused"
    browser.get(f"{served.url}/login#{api_tokens.for_this_process('dev')}")
    assert shows(browser, "Open the inbox") and browser.current_url == f"{served.url}/overview" and fits(browser)
    assert "ripstop_login" not in browser.execute_script("return document.cookie")

    browser.get(f"{served.url}/runs/{run.id}")
    assert shows(browser, "held") and fits(browser)
    served.client.approve(run.steps()[0].approval, by="approver")
    assert shows(browser, "Refunded 500.10")


@pytest.mark.parametrize("scripts", [True, False])
def test_sixty_payees_take_three_taps(browser, served, scripts):
    run = served.client.start(payables.month_end, {"size": 60})
    open_approvals(served.client, 60)
    maria = Person(browser, served)
    if not scripts:
        maria.turn_scripts_off()
        maria.go("/")
    assert maria.sees("60 waiting for you") and maria.sees("7,776.00") and fits(browser)
    maria.tap("Select all 60")
    assert maria.has_in_sight(".bar")
    maria.tap("Approve…")
    assert maria.sees("Approve these 60?") and maria.sees("Pay 159.10 EUR to Supplier 059") and fits(browser)
    maria.tap("Approve these 60")
    assert maria.sees("You approved 60") and fits(browser)
    assert len(run.result(timeout=60)) == len(set(payables.paid)) == len(payables.paid) == 60
    assert maria.taps == 3


def test_a_decision_leads_back_to_the_same_filter_place_and_selection(browser, served):
    served.client.start(payables.month_end, {"size": 40})
    served.client.start(shop.ship)
    open_approvals(served.client, 41)
    maria = Person(browser, served)
    maria.go("/?tool=pay")
    maria.tap(maria.controls("pick")[29])
    maria.tap("Supplier 030")
    maria.sees("Your decision")
    maria.tap("Reject")
    assert maria.sees("✕ Rejected by maria Pay 130.10 EUR to Supplier 030") and maria.sees("39 found")
    assert maria.has_in_sight("#done") and maria.has_in_sight("li:has(:checked)") and maria.sees("1 selected")


def test_a_selection_is_made_and_approved_by_keyboard(browser, served):
    served.client.start(payables.month_end, {"size": 3})
    open_approvals(served.client, 3)
    maria = Person(browser, served)

    def tab_to(is_there):
        for _ in range(30):
            ActionChains(browser).send_keys(Keys.TAB).perform()
            if is_there(browser.switch_to.active_element):
                return browser.switch_to.active_element
        raise AssertionError("Tab does not reach it")

    tab_to(lambda it: it.get_attribute("type") == "checkbox").send_keys(Keys.SPACE)
    tab_to(lambda it: it.text == "Approve…").send_keys(Keys.ENTER)
    maria.sees("Approve this one?")
    tab_to(lambda it: it.text == "Approve this one").send_keys(Keys.ENTER)
    assert maria.sees("You approved 1") and wait_until(lambda: payables.paid) == [("Supplier 000", "100.10")]
