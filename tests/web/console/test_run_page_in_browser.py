"""What only a browser shows of a run's page, and of a page that loses touch."""

import re

from selenium.webdriver.common.by import By

from ripstop.journal import api_tokens
from tests.support.waiting import wait_until
from tests.web.console import mishaps, shop
from tests.web.console.browsing import Person, fits


def test_a_phone_opens_at_the_failing_line_and_retries(browser, served):
    mishaps.accounts.clear()
    run = served.client.start(mishaps.order, {"sorry": True}, labels={"note": "x" * 150})
    assert run.wait(timeout=30) == "failed"
    maria = Person(browser, served)
    maria.go(f"/runs/{run.id}")
    assert maria.has_in_sight("#failing-line") and maria.has_in_sight(".traceback strong") and fits(browser)
    assert 'accounts[order]["iban"]' in browser.find_element(By.CSS_SELECTOR, ".traceback strong").text
    assert re.search(r"\d:\d\d:\d\d", browser.find_element(By.TAG_NAME, "time").text)

    mishaps.accounts["4711"] = {"iban": "DE01"}
    maria.tap("Retry…")
    assert maria.sees("Effects since the failure") and fits(browser)
    maria.tap(browser.find_element(By.NAME, "repeat_effects"))
    maria.tap("Retry the run")
    assert maria.sees("Result paid") and maria.sees("earlier try") and fits(browser)


def test_a_page_says_when_it_loses_the_server_or_its_login_and_when_it_has_them_back(browser, served):
    run = served.client.start(shop.payout)
    assert run.wait(timeout=30) == "paused"
    maria, journal = Person(browser, served), served.client._connection.journal

    def comes_to_say(words):
        def says():
            browser.execute_script("dispatchEvent(new Event('online'))")  # so that it looks now
            return words in browser.find_element(By.ID, "contact").text

        return wait_until(says) and maria.has_in_sight("#contact")

    browser.execute_cdp_cmd("Network.enable", {})
    try:
        browser.execute_cdp_cmd("Network.setBlockedURLs", {"urls": [f"{served.url}/*"]})
        assert comes_to_say("The server cannot be reached. This page has had no news since") and fits(browser)
    finally:
        browser.execute_cdp_cmd("Network.setBlockedURLs", {"urls": []})
    assert comes_to_say("in touch with the server again")

    maria.go(f"/runs/{run.id}")
    maria.tap("Cancel this run")
    browser.find_element(By.ID, "reason").send_keys("A duplicate")
    cookie = browser.get_cookie("ripstop_login")
    api_tokens.end_login(journal, cookie["value"])
    assert comes_to_say("Your login has ended.")
    for name, words in (("bo", "Someone else is now logged in"), ("maria", "in touch with the server again")):
        login = api_tokens.begin_login(journal, api_tokens.create(journal, name, ["manager"]), 60)
        browser.add_cookie(cookie | {"value": login})
        assert comes_to_say(words)
    maria.tap("Cancel the run")
    assert maria.sees("maria chose to cancel A duplicate")
