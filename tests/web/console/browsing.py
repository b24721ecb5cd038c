"""A real Chromium at the width of a phone, and a real server and worker for it to visit."""

import base64
import os
import shutil
import socket
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import uvicorn
from selenium import webdriver
from selenium.webdriver.common.by import By

from ripstop import App, Client
from ripstop.journal import api_tokens
from ripstop.web import create_app
from tests.support.loopback import Site
from tests.support.services import MissingProgram
from tests.support.waiting import wait_until
from tests.web.console import mishaps, payables, shop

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


@contextmanager
def serving(folder):
    with socket.create_server(("127.0.0.1", 0)) as listener, Site("127.0.0.1", "127.0.0.1", None) as receiver:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        notices = {"public_url": url, "signing_key": "k" * 32, "webhook_url": receiver.url, "webhook_secret": SECRET}
        app = App(f"sqlite:///{folder / 'journal.db'}", "", **notices)
        app.registry.include(shop.app.registry)
        app.registry.include(payables.app.registry)
        app.registry.include(mishaps.app.registry)
        server = uvicorn.Server(uvicorn.Config(create_app(app.settings), log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with app.worker():
                yield SimpleNamespace(url=url, client=Client.from_settings(app.settings), receiver=receiver)
        finally:
            server.should_exit = True
            thread.join()
            receiver.shutdown()


def shows(browser, words):
    script = "return document.readyState === 'complete' ? document.body.innerText : ''"
    return wait_until(lambda: words in " ".join(browser.execute_script(script).split()))


def fits(browser):
    return browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


class Person:
    """Someone logged in, who taps points of the screen and counts the taps."""

    def __init__(self, browser, served, name="maria"):
        self.browser, self.url, self.taps = browser, served.url, 0
        token = api_tokens.create(served.client._connection.journal, name, ["manager"])
        browser.get(f"{self.url}/login#{token}")
        shows(browser, "Log out")
        self.go("/")
        shows(browser, "waiting for you")

    def turn_scripts_off(self):
        self.browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})

    def go(self, path):
        self.browser.get(self.url + path)

    def sees(self, words):
        return shows(self.browser, words)

    def find(self, words):
        """The first link, button or fold that has these words."""
        path = f"//main//*[self::a or self::button or self::summary][contains(normalize-space(), '{words}')]"
        return wait_until(lambda: self.browser.find_elements(By.XPATH, path))[0]

    def controls(self, prefix):
        return self.browser.find_elements(By.CSS_SELECTOR, f"[name^='{prefix}.']:not([type=hidden])")

    def type(self, prefix, text):
        self.controls(prefix)[0].clear()
        self.controls(prefix)[0].send_keys(text)

    def aim(self, target):
        """The middle of an element, or of the one with these words, once the page takes taps. The pointer travels."""
        element = self.find(target) if isinstance(target, str) else target
        wait_until(lambda: self.browser.execute_script("return !document.getAnimations().length"))
        self.browser.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": "mouseMoved", "x": 0, "y": 0})
        return self.browser.execute_script(
            """arguments[0].scrollIntoView({block: "center"});
               const box = arguments[0].getBoundingClientRect();
               return {x: box.x + box.width / 2, y: box.y + box.height / 2}""",
            element,
        )

    def touch(self, point):
        self.taps += 1
        for event in ("mousePressed", "mouseReleased"):
            self.browser.execute_cdp_cmd(
                "Input.dispatchMouseEvent", {"type": event, "button": "left", "clickCount": 1, **point}
            )

    def tap(self, target):
        self.touch(self.aim(target))

    def tap_twice(self, target, gap):
        self.touch(point := self.aim(target))
        time.sleep(gap)  # the slip itself
        self.touch(point)

    def drafts(self):
        return self.browser.execute_script("return Object.keys(sessionStorage).filter((key) => key.includes('draft'))")

    def has_in_sight(self, selector):
        script = """const box = document.querySelector(arguments[0]).getBoundingClientRect();
                    return box.height > 0 && box.top >= 0 && box.bottom <= innerHeight"""
        return wait_until(lambda: self.browser.execute_script(script, selector))
