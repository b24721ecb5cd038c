"""Who gets in, and what they may see and do."""

import time

import pytest

from ripstop.journal import api_tokens
from ripstop.notices import links
from tests.web.console import shop


def link_to(console, run, lasts=60):
    (approval,) = console.harness.client.approvals(run.id)
    return "/decide/" + links.make(console.settings, approval.id, "link:finance", time.time() + lasts)


def test_every_page_asks_for_a_login_and_goes_on_after_it(console):
    run = console.start(shop.payout, id="a/b?c#d")
    visit, token = console.visitor(), api_tokens.create(console.journal, "approver")
    for path in ("/", "/runs", "/gates", f"/approvals/{run.steps()[0].approval}", "/runs/a%2Fb%3Fc%23d"):
        page = visit(path)
        assert page.status == 401 and "refund" not in page.text
    page = page.press(None, {"token": "wrong"})
    assert page.status == 401 and "unknown or revoked" in page.text
    page = page.press(None, {"token": f" {token}\n"})
    assert "a/b?c#d paused" in page.text
    cookie = page.response.history[0].headers["set-cookie"]
    assert all(part in cookie for part in ("HttpOnly", "SameSite=lax", "Secure", "Path=/ops/"))
    assert token not in page.response.text


@pytest.mark.parametrize("elsewhere", ["//other.test/ops/", "https://other.test/", "/\\other.test", "/shop"])
def test_a_login_leads_only_to_the_console(console, elsewhere):
    page = console.visitor()("/login").press(
        None, {"token": api_tokens.create(console.journal, "approver"), "next": elsewhere}
    )
    assert page.response.url == "https://console.test/ops/overview"


def test_revoking_the_token_or_logging_out_ends_the_login(console):
    run = console.start(shop.payout)
    card = console.logged_in()("/").open()
    api_tokens.revoke(console.journal, "approver")
    assert card.press("approve").status == 401 and run.status() == "paused"
    visit = console.logged_in("erin")
    page = visit("/gates")
    copied = page.http.cookies["ripstop_login"]
    page.press(None)
    assert visit("/").status == 401 and api_tokens.find_login(console.journal, copied) is None


def test_the_cookie_is_no_token_and_a_token_is_no_cookie(console):
    token = api_tokens.create(console.journal, "approver")
    http = console.visitor()("/login").press(None, {"token": token}).http
    cookie = http.cookies["ripstop_login"]
    assert token not in cookie and http.get("/ops/api/runs").status_code == 401
    assert http.get("/ops/api/runs", headers={"Authorization": f"Bearer {cookie}"}).status_code == 401
    assert console.visitor()("/login").press(None, {"token": cookie}).status == 401
    for value, status in ((cookie, 200), (token, 401), (api_tokens.begin_login(console.journal, token, -1), 401)):
        assert http.get("/ops/", headers={"Cookie": f"ripstop_login={value}"}).status_code == status
    with console.journal.database.connection() as connection:
        assert cookie not in "".join(connection.iterdump())


def test_a_token_that_only_starts_cannot_log_in(console):
    visit = console.visitor()
    page = visit("/login").press(None, {"token": api_tokens.create(console.journal, "shop", scope="start")})
    assert page.status == 403 and "for a service" in page.text and visit("/").status == 401


def test_every_form_refuses_a_post_from_elsewhere(console):
    run = console.start(shop.payout)
    visit, strangers = console.logged_in(), console.logged_in("erin")("/").forms[0]["fields"]["csrf"]
    forms = [
        (visit("/").open(), "approve"),
        (visit("/"), "approve_selected"),
        (visit("/gates"), None),
        (visit(f"/runs/{run.id}"), "cancel"),
        (console.visitor()("/login"), None),
        (console.visitor()(link_to(console, run)), "approve"),
    ]
    for page, button in forms:
        for proof in ("", "é", strangers):
            assert page.press(button, {"csrf": proof}).status == 403
        assert page.press(button, headers={"Sec-Fetch-Site": "same-site"}).status == 403
    assert run.status() == "paused"


def test_a_tenant_sees_nothing_of_another(console):
    run = console.start(shop.payout, id="theirs", tenant="globex")
    console.start(shop.transfer, id="theirs-too", tenant="globex")
    console.start(shop.ship, id="ours", tenant="acme")
    visit, approval = console.logged_in(tenant="acme"), run.steps()[0].approval
    for path in ("/", "/runs", "/runs?q=payout", "/runs?status=in_doubt", "/gates"):
        assert not any(word in visit(path).text for word in ("theirs", "refund", "In doubt 1", "Paused 2"))
    assert "Flower" not in visit("/runs/ours").text
    card = visit("/").open()
    for path in ("/runs/theirs", "/runs/theirs?step=refund%231", "/runs?after=theirs", f"/?done={approval}"):
        assert visit(path).status == 404
    for path in ("/ops/runs/theirs", f"/ops/approvals/{approval}"):
        card.forms[-1]["action"] = path
        assert visit(path).status == card.press("reject", {"operation": "cancel"}).status == 404
    assert run.status() == "paused"


def test_a_role_is_needed_to_decide_or_cancel(console):
    run = console.start(shop.payout)
    visit = console.logged_in("clerk", roles=())
    page = visit(f"/runs/{run.id}")
    assert "Nothing waits" in visit("/").text and "needs the role manager" in page.text
    assert not page.offers("approve") and not page.offers("cancel")
    for path in (f"/ops/runs/{run.id}", f"/ops/approvals/{run.steps()[0].approval}"):
        page.forms[0]["action"] = path
        assert page.press(None, {"operation": "cancel", "decision": "approve"}).status == 403


def test_a_link_shows_one_decision_and_opening_it_decides_nothing(console):
    run = console.start(shop.payout)
    console.start(shop.ship)
    visit, link = console.visitor(), link_to(console, run)
    page = visit(link)
    assert "amount 500.10" in page.text and "replacement" not in page.text and run.status() == "paused"
    assert {each for each in page.links if "/static/" not in each} == {"#main", f"/ops{link}"}
    headers = page.response.headers
    assert headers["referrer-policy"] == "no-referrer" and "set-cookie" not in headers
    assert "default-src 'none'" in headers["content-security-policy"]
    assert visit(link_to(console, run, lasts=-5)).status == 410
    assert visit(link[:-6]).status == 404
    assert "Rejected by link:finance" in page.press("reject").text
    assert not visit(link).offers("approve") and visit("/").status == 401


def test_nobody_decides_or_resolves_in_their_own_run(console):
    held = console.harness.start(shop.payout, id="held", by="Ana", user="bo")
    unsure = console.harness.start(shop.transfer, id="unsure", by="Ana", user="bo")
    doubt = "/resolve?run=unsure&step=wire%231"
    for name, cause in (("ana", "ana started this run"), ("bo", "bo is the user")):
        visit = console.logged_in(name)
        assert "Started by Ana User bo" in visit("/runs/held").text
        for path, button in ((f"/approvals/{held.steps()[0].approval}", "approve"), (doubt, "retry")):
            page, anothers = visit(path), console.logged_in("cy")(path)
            assert cause in page.text and not page.offers(button)
            anothers.http = page.http
            refused = anothers.press(button, {"csrf": page.forms[0]["fields"]["csrf"]})
            assert refused.status == 403 and cause in refused.text
    assert (held.status(), unsure.status()) == ("paused", "in_doubt")
