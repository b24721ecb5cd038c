"""The list of runs, a run's page and the gates."""

import base64
import re
from datetime import UTC, datetime

from ripstop import App, Client
from ripstop.client.connection import Connection
from ripstop.testing import Harness
from ripstop.web.console.timeline import Scale
from tests.support.waiting import wait_until
from tests.web.console import mishaps, shop
from tests.web.console.visiting import Console


def test_runs_are_filtered_searched_and_paged(console):
    console.start(shop.payout, id="Order-81")
    for n in range(55):
        Client.from_settings(console.settings).start("unknown", id=f"q-{n:02}")
    visit = console.logged_in()
    assert "Order-81" in visit("/runs?q=+order").text and "q-54" not in visit("/runs?status=paused").text
    assert "No run matches" in visit("/runs?q=%25").text
    first = visit("/runs?status=queued")
    second = visit(next(given["href"] for _, given in first.tags if given.get("rel") == "next"))
    assert re.findall(r"q-(\d+)", first.text + second.text) == [f"{n:02}" for n in reversed(range(55))]
    assert "Queued 55" in first.text and "No worker has served" in visit("/runs/q-00").text


def test_a_bad_address_gets_a_page_that_says_why(console):
    console.start(shop.payout, id="r")
    visit = console.logged_in()
    paths = ["/runs?status=lost", "/runs?q=%00", "/runs/%00", "/runs/r?from=x", "/runs/r?step=%00", "/?page=x"]
    for path in [*paths, "/approvals/%00", "/decide/%ff"]:
        page = visit(path)
        assert page.status in (404, 422) and page.response.headers["content-type"].startswith("text/html"), path
    assert visit(f"/runs/r?from={10**30}").status == visit("/runs/r?from=-1").status == 200


def test_every_link_stays_under_the_prefix_and_opens(console):
    console.start(shop.family, id="..")
    console.start(shop.payout, id="a/../b &é")
    console.start(shop.transfer)
    visit, seen, waiting = console.logged_in(), {"#main", "/ops/logout"}, ["/ops/"]
    while waiting:
        page = visit(path := waiting.pop())
        assert page.status == 200, path
        new = {link for link in page.links if not link.startswith("https://flower.test/task/")} - seen
        assert all(link.startswith("/ops/") for link in new)
        seen |= new
        waiting += [link for link in new if not (link.startswith(("/ops/runs?", "/ops/bulk?")) and "&" in link)]
    assert "/ops/runs/..%20?step=batch%231" in seen and any("step=double" in link for link in seen)


def test_a_long_run_is_drawn_a_stretch_at_a_time(console):
    console.start(shop.batch, {"size": 130}, id="long")
    visit = console.logged_in()
    assert re.findall(r"double#(\d+)", visit("/runs/long").text) == [str(n) for n in range(31, 131)]
    assert re.findall(r"double#(\d+)", visit("/runs/long?from=1").text) == [str(n) for n in range(1, 101)]
    assert "Steps 101 to 130" in visit("/runs/long").text


def test_a_long_wait_leaves_room_for_the_steps_around_it():
    scale = Scale([0, 1, 86_401, 86_404])
    assert scale.bar(0, 1) == ("0.00%", "16.67%") and scale.bar(86_401, 86_404) == ("50.00%", "50.00%")
    assert scale.cuts == [("16.67%", "33.33%")]


def test_a_run_is_cancelled(console):
    run = console.start(shop.payout)
    page = console.logged_in()(f"/runs/{run.id}").press("cancel", {"comment": "A duplicate"})
    console.catch_up()
    assert run.status() == "cancelled" and "approver chose to cancel A duplicate" in page.text


def test_a_stuck_run_is_resumed(console):
    run, changed = console.start(shop.ship), App()

    @changed.workflow
    async def ship(ctx):
        await ctx.sleep(1)

    console.harness.deploy(changed)
    visit = console.logged_in()
    visit("/").press("reject")
    console.catch_up()
    assert run.status() == "stuck" and "1 stuck run" in visit("/").text
    assert "approver chose to resume" in visit(f"/runs/{run.id}").press("resume").text


def test_a_gate_that_stops_nothing_is_flagged(console):
    harness, visit = console.harness, console.logged_in()

    def approve(**how):
        (step,) = harness.start(shop.payout).steps()
        harness.skip(30)
        harness.client.approve(step.approval, by="approver", **how)

    for _ in range(19):
        approve()
    assert "refund 19 100% 0 0 0 0 30.0 s" in visit("/gates").text
    approve()
    assert "refund waved through 20 100%" in visit("/gates").text
    approve(edit={"amount": 1})
    harness.client.reject(harness.start(shop.payout).steps()[0].approval, by="approver")
    assert "refund 22 95% 1 1 0 0" in visit("/gates").text


def test_the_pages_on_postgresql(postgres_url):
    app = App(postgres_url, "")
    app.registry = shop.app.registry
    client = Client.from_settings(app.settings, tenant="acme")
    with app.worker():
        runs = [
            client.start(shop.payout, id="p"),
            client.start(shop.transfer),
            client.start(shop.batch, {"size": 101}, id="b"),
        ]
        wait_until(lambda: [run.status() for run in runs] == ["paused", "in_doubt", "succeeded"])
    visit = Console(Connection(app.settings, None).journal).logged_in(tenant="acme")
    assert "Did wire happen?" in visit("/").text and "Paused 1" in visit("/runs").text
    assert "Steps 2 to 101 of 101" in visit("/runs/b").text
    assert "Approved by approver" in visit("/runs/p").press("approve").text
    assert "approver approved" in visit("/runs/p?step=refund%231").text and "refund 1 100%" in visit("/gates").text


def test_the_pages_read_an_encrypted_journal():
    app = App(encryption_keys=base64.urlsafe_b64encode(b"k" * 32).decode())
    app.registry.include(shop.app.registry)
    app.registry.include(mishaps.app.registry)
    with Harness(app, model=shop.SCRIPT, now=datetime.now(UTC)) as harness:
        console = Console(harness._journal, harness)
        console.start(shop.ticket, {"text": "It came broken."}, id="t")
        console.start(shop.transfer)
        visit = console.logged_in()
        assert "did not answer" in visit("/").open().text
        assert all(words in visit("/?q=boiler").open().text for words in ("It came broken.", "Espresso"))
        visit("/").press("approve")
        assert all(words in visit("/runs/t").text for words in ("a full refund is due", "approver approved"))
        assert "refund 1 100%" in visit("/gates").text
        console.start(mishaps.unsure, id="u")
        assert "Attempt 1 failed ValueError: no answer Traceback" in visit("/runs/u").text


def test_a_priority_is_shown_unless_it_is_normal(console):
    for priority in ("high", "normal"):
        Client.from_settings(console.settings).start("unknown", id=f"{priority}-1", priority=priority)
    visit = console.logged_in()
    assert "Priority" in visit("/runs/high-1").text and "Priority" not in visit("/runs/normal-1").text


def test_a_run_that_waits_for_a_seat_names_its_holder(console):
    (app := App()).workflow(name="single", concurrency=1)(shop.payout.function)
    app.registry.include(shop.app.registry)
    console.harness.deploy(app)
    for id in ("first", "second"):
        console.harness.start("single", id=id)
    page = console.logged_in()("/runs/second").text
    assert "It waits behind first." in page and "No worker" not in page
