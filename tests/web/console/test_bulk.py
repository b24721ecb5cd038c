"""Many runs over HTTP and in the console, with the rights that each needs alone."""

from datetime import UTC, datetime

import pytest
from fastapi.testclient import TestClient

from ripstop.client.bulk import orders
from ripstop.errors import DatabaseUnavailable
from ripstop.journal import api_tokens
from ripstop.testing import Harness
from ripstop.web.console import bulk
from tests.support import shipping
from tests.support.shipping import ledger
from tests.support.waiting import wait_until
from tests.web.console import mishaps
from tests.web.console.browsing import Person, fits
from tests.web.console.visiting import Console
from tests.web.desk import problem


@pytest.fixture
def shop():
    with Harness(shipping.app, now=datetime.now(UTC)) as harness:
        yield Console(harness._journal, harness)


def caller(shop, name="ana", roles=(), **options):
    headers = {"Authorization": f"Bearer {api_tokens.create(shop.journal, name, roles, **options)}"}
    http = TestClient(shop.site, headers=headers)
    return lambda path, **body: http.post(f"/ops/api{path}", json=body)


def reasons(outcome):
    return " ".join(group["reason"] for group in outcome["skipped"])


def link(page, part):
    return next(each for each in page.links if part in each)


def test_repeating_effects_takes_the_runs_roles_and_someone_who_did_not_start_it(shop):
    clerk, starter, manager = caller(shop), caller(shop, "bo", ["manager"]), caller(shop, "cy", ["manager"])
    for id in ("one", "many"):
        starter("/runs", workflow="saga", inputs={"n": 1}, id=id)
    shop.start("order", {"n": 2}, id="plain")
    assert problem(manager("/runs/one/retry"), 409)["effects"] == ["refund#1"]
    allowed = manager("/bulk/plan", action="retry", runs=["many"], repeat_effects=True).json()["apply"]
    for post, why in ((clerk, "needs the role manager"), (starter, "started this run")):
        assert why in problem(post("/runs/one/retry", repeat_effects=True), 403)["detail"]
        assert why in reasons(post("/bulk/plan", action="retry", workflow="saga", repeat_effects=True).json())
        assert why in reasons(post("/bulk/apply", **allowed).json())
    assert manager("/bulk/apply", **allowed | {"repeat_effects": False}).json()["done"] == 0
    assert clerk("/runs/plain/retry", repeat_effects=True).json()["status"] == "queued"
    assert manager("/runs/one/retry", repeat_effects=True).json()["retries"] == 1
    assert manager("/bulk/apply", **allowed).json()["done"] == 1
    shop.catch_up()
    assert "has changed" in reasons(manager("/bulk/apply", **allowed).json())


def test_scope_tenant_and_roles_hold_for_each_run(shop):
    shop.start("doubt", {"n": 1}, id="guarded", tenant="north")
    shop.start("doubt", {"n": 2, "call": "wire"}, id="free", tenant="north")
    manager, clerk = caller(shop, roles=["manager"]), caller(shop, tenant="north")
    for scope in ("decide", "start"):
        for path in ("/bulk/plan", "/bulk/apply", "/runs/free/retry", "/runs/free/terminate"):
            problem(caller(shop, scope=scope)(path), 403)
    problem(clerk("/runs/guarded/terminate"), 403)
    problem(manager("/bulk/plan", action="cancel"), 422)
    for order in ({"action": "resolve", "resolution": "retry"}, {"action": "cancel"}, {"action": "terminate"}):
        counted = manager("/bulk/plan", workflow="doubt", **order).json()["apply"]
        assert caller(shop, tenant="south")("/bulk/apply", **counted).json()["done"] == 0
        report = clerk("/bulk/apply", **counted).json()
        assert (report["done"], [group["runs"] for group in report["skipped"]]) == (1, [["guarded"]])
    assert manager("/runs/guarded/terminate", reason="old").json()["error"] == "Terminated: by ana: old"


def test_a_plan_comes_in_pages(shop):
    post, done, after = caller(shop), [], None
    for n in range(3):
        shop.start("order", {"n": n})
    while not done or after:
        plan = post("/bulk/plan", action="retry", status="failed", limit=2, after=after).json()
        done.append(post("/bulk/apply", **plan["apply"]).json()["done"])
        after = plan["next"]
        shop.catch_up()  # they fail again, and so match again
    assert done == [2, 1] and {run.retries for run in shop.harness.client.runs()} == {1}


def test_with_no_script_a_person_goes_on_by_hand_even_after_an_outage(shop, monkeypatch):
    monkeypatch.setattr(bulk, "_MOST_AT_ONCE", 1)
    for n, workflow in enumerate(["order", "letter", "saga"]):
        shop.start(workflow, {"n": n}, id=f"<b>{workflow}")
    visit = shop.logged_in()
    assert shop.logged_in(scope="decide")("/bulk?action=bad").status == 403
    asked = visit(link(visit("/bulk?action=retry&q="), "status=failed"))
    assert "Retry 2 runs?" in asked.text and "In 1 of them a call" in asked.text and "<b>saga" in asked.text
    assert asked.press("retry", {"csrf": "stale"}).status == 403
    begun = asked.press("retry")
    assert "Retried 1 of 2 runs so far" in begun.text

    def away(*_):
        raise DatabaseUnavailable("It is away.")

    with monkeypatch.context() as patch:
        patch.setattr(orders, "perform", away)
        cut = begun.press("go_on")
    assert cut.status == 503 and "1 to go" in cut.text
    ended = cut.press("go_on")
    assert "Retried 2 runs" in ended.text and "Effects followed its failure" in ended.text
    assert "No worker has served this run since it was retried" in visit("/runs/<b>order").text

    shipping.fix()
    repeating = visit(link(asked, "repeat_effects"))
    assert repeating.press("retry").status == 422
    shop.catch_up()
    doubts = visit(link(ended, "action=resolve"))
    assert "What became of 1 call?" in doubts.text and not doubts.offers("resolve")
    assert "Resolved 1 call" in visit(link(doubts, "resolution=happened")).confirm("resolve").text
    assert "Retried 1 run" in visit(link(asked, "repeat_effects")).confirm("retry").text
    shop.catch_up()
    assert len(shop.harness.client.runs("succeeded")) == 3 and set(ledger().values()) == {1}


def test_thirty_runs_that_failed_after_a_bad_deploy_are_restarted_in_a_browser(browser, served, monkeypatch):
    monkeypatch.setattr(bulk, "_MOST_AT_ONCE", 8)
    monkeypatch.setattr(mishaps, "accounts", {})
    monkeypatch.setattr(mishaps, "paid", [])
    for _ in range(30):
        served.client.start("order", labels={"deploy": "7"})
    wait_until(lambda: len(served.client.runs("failed")) == 30)
    mishaps.accounts["4711"] = {"iban": "DE02"}
    person = Person(browser, served)
    person.go("/bulk?action=retry&status=failed&label=deploy=7")
    assert person.sees("Retry 30 runs?") and fits(browser)
    person.tap("Retry 30 runs")
    assert person.sees("Retried 30 runs") and fits(browser)
    wait_until(lambda: len(served.client.runs("succeeded")) == 30)
    assert len(mishaps.paid) == 30
