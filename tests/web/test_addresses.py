"""Addresses that could be taken for others, or lead nowhere."""

import pytest

from ripstop import App
from ripstop.journal import api_tokens
from tests.web.desk import problem
from tests.web.test_application import journal, mounted, token


@pytest.fixture
def app():
    return App()


def test_an_escaped_slash_is_part_of_the_id(app):
    http, ana = mounted(app), token(app)
    for id in ("shop", "shop/events", "shop/signals"):
        app.client().start("unserved", id=id)
    assert http.get("/api/runs/shop%2Fevents?follow=false", headers=ana).json()["id"] == "shop/events"
    assert "run_started" in http.get("/api/runs/shop%2fevents/events?follow=false", headers=ana).text
    assert http.post("/api/runs/shop%2Fsignals/cancel", headers=ana).json()["id"] == "shop/signals"
    assert [event.type for event in app.client().get("shop").events(follow=False)] == ["run_started"]


def test_a_browser_that_strays_gets_a_page_and_a_way_back(app):
    http = mounted(app)
    for path, status in (("/nope", 404), ("/logout", 405), ("/decide/", 404), ("/decide/cut-short", 404)):
        shown = http.get(path, headers={"Accept": "text/html,*/*"})
        assert shown.status_code == status and "There is nothing here" in shown.text and 'href="/ops/"' in shown.text
        assert shown.headers["referrer-policy"] == "no-referrer" and shown.headers["cache-control"] == "no-store"
    problem(http.get("/nope"), 404)
    http.cookies["ripstop_login"] = api_tokens.begin_login(journal(app), api_tokens.create(journal(app), "ana"), 60)
    assert http.get("/runs/", follow_redirects=False).headers["location"] == "/ops/runs"
