"""The console in a real Chromium, with a real server and worker."""

import base64
import os
import shutil
import socket
import threading
from decimal import Decimal
from types import SimpleNamespace

import pytest
import uvicorn
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from standardwebhooks import Webhook

from ripstop import App, Client
from ripstop.journal import api_tokens
from ripstop.web import create_app
from tests.conftest import installed
from tests.support.loopback import Site
from tests.support.services import MissingProgram
from tests.support.waiting import wait_until
from tests.web.console import shop

SECRET = base64.b64encode(b"s" * 32).decode()
PHONE = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


def chromium():
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver):
        raise MissingProgram("chromium and chromedriver are not on PATH. On Debian: apt install chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in FLAGS + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


@pytest.fixture(scope="module")
def browser():
    with installed(chromium) as driver:
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", PHONE)
        yield driver


@pytest.fixture
def served(browser, tmp_path):
    shop.paid.clear()
    with socket.create_server(("127.0.0.1", 0)) as listener, Site("127.0.0.1", "127.0.0.1", None) as receiver:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        notices = {"public_url": url, "signing_key": "k" * 32, "webhook_url": receiver.url, "webhook_secret": SECRET}
        app = App(f"sqlite:///{tmp_path / 'journal.db'}", "", **notices)
        app.registry = shop.app.registry
        server = uvicorn.Server(uvicorn.Config(create_app(app.settings), log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with app.worker():
                yield SimpleNamespace(url=url, client=Client.from_settings(app.settings), receiver=receiver)
            assert browser.get_log("browser") == []  # a breach of the content security policy would be there
        finally:
            browser.get("about:blank")
            server.should_exit = True
            thread.join()
            receiver.shutdown()


def shows(browser, words):
    return wait_until(lambda: words in browser.execute_script("return document.body?.innerText ?? ''"))


def fits(browser):
    return browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_from_a_notice_through_edit_and_approve_to_a_finished_run_by_keyboard(browser, served):
    run = served.client.start(shop.payout, {"note": "\ntwo\nlines " + "x" * 200})
    (request, *_) = wait_until(lambda: served.receiver.requests)
    browser.get(Webhook(SECRET).verify(request.body, dict(request.headers))["data"]["url"])
    assert shows(browser, "500.10") and fits(browser)

    def press(*keys):
        ActionChains(browser).send_keys(*keys).perform()
        return browser.switch_to.active_element.text

    assert press(Keys.TAB, Keys.TAB) == "Edit before approving"
    press(Keys.ENTER, Keys.TAB, "120.50", Keys.ENTER)  # Enter in a field must not approve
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
    assert shows(browser, "waiting for you") and browser.current_url == f"{served.url}/" and fits(browser)
    assert "ripstop_login" not in browser.execute_script("return document.cookie")

    browser.get(f"{served.url}/runs/{run.id}")
    assert shows(browser, "held") and fits(browser)
    served.client.approve(run.steps()[0].approval, by="approver")
    assert shows(browser, "Refunded 500.10") and shows(browser, "What this run needs has changed")
