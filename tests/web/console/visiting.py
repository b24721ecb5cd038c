"""The console in this process, and a visitor to it."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser
from urllib.parse import urljoin

from fastapi import FastAPI
from fastapi.testclient import TestClient

from ripstop import Client
from ripstop.journal import api_tokens
from ripstop.web import create_app


class Page(HTMLParser):
    """A response as a browser with no script takes it: its text, its links, and what each form would send."""

    def __init__(self, http, response):
        super().__init__()
        self.http, self.response, self.status = http, response, response.status_code
        self.text, self.links, self.forms, self.tags, self._open = "", [], [], [], None
        self.rows, self.picks = [], {}  # a list's links to its cards, and the boxes that are not ticked
        self.feed(response.text)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.tags.append((tag, given))
        self.links += [given[name] for name in ("href", "src", "action") if name in given]
        if tag == "form":
            self.forms.append({"action": given["action"], "fields": {}, "buttons": {}})
        elif tag == "button":
            self.forms[-1]["buttons"][given.get("value")] = given.get("name")
        elif tag == "a" and given.get("class") == "call":
            self.rows.append(given["href"])
        elif given.get("type") == "checkbox" and "checked" not in given:
            self.picks[given["name"]] = given["value"]
        elif tag in ("input", "textarea", "select"):
            self.forms[-1]["fields"][given["name"]] = given.get("value") or ""
            self._open = tag, given["name"]
        elif tag == "option" and "selected" in given:
            self.forms[-1]["fields"][self._open[1]] = given["value"]

    def handle_data(self, data):
        if self._open and self._open[0] == "textarea":
            self.forms[-1]["fields"][self._open[1]] = data.removeprefix("\n").replace("\n", "\r\n")
        else:
            self.text += data

    def handle_endtag(self, tag):
        if tag == "textarea":
            self._open = None
        self.text += "" if tag in ("mark", "a", "span", "bdi") else " "

    def offers(self, button):
        return any(button in form["buttons"] for form in self.forms)

    def open(self, row=0):
        return Page(self.http, self.http.get(self.rows[row]))

    def press(self, button, typed=None, headers=None):
        """On a list, it first opens the first card that has the button."""
        if not self.offers(button):
            cards = map(self.open, range(len(self.rows)))
            return next(card for card in cards if card.offers(button)).press(button, typed, headers)
        form = next(form for form in self.forms if button in form["buttons"])
        sent = form["fields"] | ({form["buttons"][button]: button} if button else {})
        for name, text in (typed or {}).items():  # "field.0" and "comment" stand for this card's own
            sent[next((own for own in form["fields"] if re.sub(r"\.[^.]+", "", own, count=1) == name), name)] = text
        return Page(
            self.http, self.http.post(urljoin(str(self.response.url), form["action"]), data=sent, headers=headers)
        )

    def confirm(self, button):
        """Tick the box of a confirmation, and press its button."""
        return self.press(button, self.picks)


class Console:
    """The console, mounted under /ops, on a journal."""

    def __init__(self, journal, harness=None):
        self.journal, self.harness = journal, harness
        self.settings = replace(self.journal.settings, signing_key="k" * 32)
        self.site = FastAPI()
        self.site.mount("/ops", create_app(self.settings, flower_url="https://flower.test"))

    def visitor(self):
        http = TestClient(self.site, base_url="https://console.test")
        return lambda path: Page(http, http.get(path if path.startswith("/ops") else f"/ops{path}"))

    def logged_in(self, name="approver", roles=("manager",), **options):
        visit = self.visitor()
        assert (
            visit("/login").press(None, {"token": api_tokens.create(self.journal, name, roles, **options)}).status
            == 200
        )
        return visit

    def start(self, workflow, inputs=None, *, id=None, tenant=None):
        run = Client.from_settings(self.settings, tenant=tenant).start(workflow, inputs, id=id)
        self.catch_up()
        return self.harness.client.get(run.id)

    def catch_up(self):
        """The console is on the real clock, and the harness on its own."""
        self.harness.skip(max(datetime.now(UTC) - self.harness.now, timedelta()) + timedelta(milliseconds=1))
