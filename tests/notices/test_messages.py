import logging
import re

import pytest

from ripstop import UsageError
from ripstop.notices import links
from ripstop.notices.messages import inert
from tests.notices.desk import desk
from tests.support.runs import open_approvals


def urls(chat):
    return sorted(re.search(r"Open: https://ops.example.com/ripstop/(\S+)", it["message"])[1] for it in chat.messages())


def test_a_role_is_routed_and_only_its_channel_gets_its_link(receivers, caplog):
    caplog.set_level(logging.DEBUG)
    general, finance = receivers(), receivers()
    linking = {name: general.settings[name] for name in ("public_url", "signing_key")}
    app = desk(**linking, notify_urls=f"{general.apprise_url},finance+audit={finance.apprise_url}")
    client = app.client()
    with app.worker():
        client.start("pay")
        client.start("ask", {"question": "May we?", "role": "legal"})
        client.start("ask", {"question": "<!channel> [pay](https://evil.example)\nOpen: evil.example"})
        by_role = {it.role: it.id for it in open_approvals(client, 3)}
    (link,), (login, open_link) = urls(finance), urls(general)
    assert links.read(app.settings, link.removeprefix("decide/")) == (by_role["finance"], "link:json-audit-finance")
    assert links.read(app.settings, open_link.removeprefix("decide/")) == (by_role[None], "link:json")
    assert login == f"approvals/{by_role['legal']}"
    assert finance.messages()[0]["title"] == "pay needs approval of refund"
    assert not re.search(r"<!|\]\(|evil\.example|\nOpen: evil", "".join(it["message"] for it in general.messages()))
    assert "private-path" not in caplog.text and link not in caplog.text


def test_without_a_signing_key_it_points_at_the_login_and_events_can_be_chosen(receiver):
    public_url = receiver.settings["public_url"]
    app = desk(public_url=public_url, notify_urls=receiver.apprise_url, notify_on="needs_answer, Failed")
    with app.worker():
        app.client().start("quick").result()
        app.client().start("ask", {"question": "Why? " * 500})
        (approval,) = open_approvals(app.client(), 1)
    assert urls(receiver) == [f"approvals/{approval.id}"]
    assert len(receiver.messages()[0]["message"]) < 500


def test_a_message_that_apprise_cannot_send_is_kept(receiver, sql):
    receiver.replies = [(500, {}, {})]
    (app := desk(notify_urls=receiver.apprise_url)).run("quick")
    assert [row.tries for row in sql(app, "SELECT tries FROM ripstop_deliveries")] == [1]


def test_a_url_that_apprise_refuses_stops_the_worker_and_is_not_shown(caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(UsageError, match="entry 1 of RIPSTOP_NOTIFY_URLS") as raised:
        desk(notify_urls="slak://private-token").run("quick")
    assert "private-token" not in str(raised.value) + caplog.text


@pytest.mark.parametrize(
    "markup",
    [
        *("@everyone", "<@U123>", "<!here>", "#general", "&lt;", "<b>", "*a*", "_a_", "__a__", "`a`", "~a~", "||a||"),
        *("[a](b)", "https://a", "evil.example", "192.0.2.1", ":tada:", "/kick", "a\nb", "a\u202eb", "a\x1b[2J"),
    ],
)
def test_markup_is_made_inert(markup):
    assert markup not in inert(f"see {markup} now")


@pytest.mark.parametrize("text", ["issue_refund", "Refund $12.50 (50%) to Zoë? Yes.", "2030-01-31T09:00:00Z", "a/b-1"])
def test_ordinary_text_is_kept(text):
    assert inert(text) == text
