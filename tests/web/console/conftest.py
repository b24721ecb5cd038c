from datetime import UTC, datetime

import pytest

from ripstop.testing import Harness
from tests.conftest import installed
from tests.web.console import browsing, mishaps, payables, shop
from tests.web.console.visiting import Console


@pytest.fixture
def console():
    shop.paid.clear()
    with Harness(shop.app, model=shop.SCRIPT, now=datetime.now(UTC)) as harness:
        yield Console(harness._journal, harness)


@pytest.fixture
def desk():
    payables.paid.clear()
    with Harness(payables.app, now=datetime.now(UTC)) as harness:
        yield Console(harness._journal, harness)


@pytest.fixture(scope="module")
def browser():
    with installed(browsing.chromium) as driver:
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", browsing.PHONE)
        yield driver


@pytest.fixture
def served(browser, tmp_path):
    shop.paid.clear()
    payables.paid.clear()
    with browsing.serving(tmp_path) as site:
        try:
            yield site
        finally:
            browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
            browser.get("about:blank")
            logged = [entry for entry in browser.get_log("browser") if entry["source"] != "network"]
    assert logged == []  # a breach of the content security policy would be there


@pytest.fixture
def mishap():
    """A console on the app in which things go wrong. Its `script` is what the model will say."""
    mishaps.accounts.clear()
    mishaps.paid.clear()
    script = []
    with Harness(mishaps.app, model=lambda messages: script.pop(0), now=datetime.now(UTC)) as harness:
        console = Console(harness._journal, harness)
        console.script = script
        yield console
