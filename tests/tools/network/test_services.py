"""Web hooks and search, against local stand-ins for the services."""

import json

import pytest

from ripstop.errors import NotDone
from ripstop.testing import call
from ripstop.tools import Webhook, WebSearch
from ripstop.tools.failures import ToolError

LOCAL = {"allow_http": True, "allow_private": "127.0.0.1"}
SHOUT = "<!everyone> @everyone & co"
HIT = {"title": "Tea & cake", "url": "https://example.com/?a=1", "snippet": "Hot tea"}


@pytest.fixture
def hook(site, monkeypatch):
    monkeypatch.setenv("HOOK", f"{site.url}/services/T01/B02/a1b2c3d4e5f6")
    return lambda **options: Webhook("chat", "env.HOOK", **LOCAL | options)


def test_each_format_mentions_nobody(site, hook, use):
    for format in ("Slack", "discord", "teams", "json"):
        assert use(hook(format=format), text=SHOUT, title="<!here>") == "Posted (HTTP 200)."
    slack, discord, teams, plain = (json.loads(each.body) for each in site.requests)
    assert slack == {"text": "*&lt;!here&gt;*\n&lt;!everyone&gt; @everyone &amp; co", "unfurl_links": False}
    assert discord == {"content": f"**<!here>**\n{SHOUT}", "allowed_mentions": {"parse": []}}
    assert site.requests[1].path.endswith("?wait=true")
    (attachment,) = teams["attachments"]
    assert (teams["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert [block["text"] for block in attachment["content"]["body"]] == ["<!here>", SHOUT]
    assert plain == {"title": "<!here>", "text": SHOUT}


def test_a_message_that_cannot_be_posted_is_not_sent(site, hook, use):
    for options, text, why in [
        ({"format": "discord"}, "😀" * 1000, "limit is 1,995"),
        ({}, " ", "empty"),
        ({"hosts": "chat.test"}, "a", "not in hosts="),
        ({"allow_http": False}, "a", "not encrypted"),
        ({"allow_private": False}, "a", "not a public address"),
    ]:
        with pytest.raises(NotDone, match=why):
            use(hook(**options), text=text)
    assert site.requests == []


def test_posting_needs_approval_and_errors_hide_the_url(site, hook, start, use):
    _, run = start(hook(), call("chat", {"text": "Hello"}))
    assert (run.status(), site.requests) == ("paused", [])
    site.replies = [(404, b"Cannot POST /services/T01/B02/a1b2c3d4e5f6", {})]
    with pytest.raises(ToolError, match=r"404: Cannot POST \*\*\*$"):
        use(hook(), text="a")
    site.replies = [(200, b"Microsoft Teams endpoint returned HTTP error 429", {})]
    with pytest.raises(NotDone, match="429"):
        use(hook(format="teams"), text="a")
    assert hook(idempotency=True).discover()[0]["effect"] == "idempotent"


def test_search_with_a_key(site, use, monkeypatch):
    monkeypatch.setenv("SEARCH", "s3arch-k3y")
    found = {"title": "Tea &amp; cake", "link": HIT["url"], "snippet": "Hot\ntea"}
    brave = {"title": HIT["title"], "url": HIT["url"], "description": "Hot <strong>tea</strong>"}
    for engine, options, reply, path in [
        ("serpapi", {}, {"organic_results": [found] * 3}, "/?q=tea&api_key=s3arch-k3y"),
        ("google_search", {"cx": "c1"}, {"items": [found]}, "/?q=tea&num=1&cx=c1&key=s3arch-k3y"),
        ("brave", {}, {"web": {"results": [brave]}}, "/?q=tea&count=1"),
    ]:
        site.replies = [(200, reply, {}), (200, {}, {}), (200, b"<html>", {})]
        source = WebSearch("find", engine, api_key="env.SEARCH", url=site.url, **LOCAL, **options)
        assert (use(source, query="tea", count=1), site.requests[-1].path) == ([HIT], path)
        assert use(source, query="nothing") == []
        with pytest.raises(ToolError, match="other than results"):
            use(source, query="tea")
    assert site.requests[-1].headers["x-subscription-token"] == "s3arch-k3y"


def test_search_without_a_key(site, use):
    page = b"""<a class="result__a" href="https://duckduckgo.com/y.js?ad=1">Buy</a>
    <a class="result__a" href="//duckduckgo.com/l/?uddg=https%3A%2F%2Fexample.com%2F%3Fa%3D1&amp;r">Tea &amp; cake</a>
    <a class="result__url">example.com</a><a class="result__snippet">Hot <b>tea</b></a>"""
    site.replies = [(200, page, {}), (200, b'<div class="no-results">', {}), (202, b"<form>", {})]
    source = WebSearch(url=site.url, **LOCAL)
    assert (use(source, query="tea"), use(source, query="nothing")) == ([HIT], [])
    with pytest.raises(ToolError, match="limits programs"):
        use(source, query="tea")
