"""From the overview or a search to the runs, and to the line that failed."""

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from ripstop import Client
from ripstop.cli import main
from ripstop.journal import api_tokens
from ripstop.journal.encryption.keyring import new_key
from ripstop.journal.search import finding, indexing
from tests.web.console import shop
from tests.web.console.browsing import Person, fits
from tests.web.console.visiting import Console


def link(page, *parts):
    return next(it for it in page.links if all(part in it for part in parts))


def test_an_order_is_found_among_300_runs_and_leads_to_the_failing_line(browser, served):
    client = served.client

    def start(number, **options):
        order = {"id": number, "customer": {"name": "Ann"} | ({} if number == 4711 else {"iban": "DE89"})}
        return client.start(shop.reimburse, {"order": order}, id=f"r{number - 4600}", **options)

    for number in range(4600, 4900):
        run = start(number, labels={"shop": "Köln"}, **({} if number in (4711, 4712) else {"delay": "1h"}))
        if number == 4711:
            assert run.wait(30) == "failed"
    sum(indexing.batches(client._connection.journal))
    person = Person(browser, served)
    person.go("/overview")
    assert person.sees("KeyError: 'iban'") and fits(browser)
    browser.find_element(By.LINK_TEXT, "Runs").click()
    person.sees("Older")
    browser.find_element(By.NAME, "q").send_keys("order 4711", Keys.ENTER)
    assert person.sees("order.id=4711") and person.sees("shop=Köln") and person.sees("KeyError") and fits(browser)
    assert len(browser.find_elements(By.CSS_SELECTOR, "tbody tr")) == 1
    person.find("r111").click()
    assert person.sees('return order["customer"]["iban"]') and person.sees("in iban_of")


def test_an_operator_goes_from_a_group_of_failures_to_its_runs_and_their_retry(console):
    for number in (1, 2):
        inputs = {"order": {"id": number, "customer": {"name": "<b>Ann"}}}
        console.harness.start(shop.reimburse, inputs, id=f"r{number}", user=f"u{number}", labels={"shop": "a&b=c"})
    console.start(shop.payout, id="other")
    visit = console.visitor()
    first = visit("/").press(None, {"token": api_tokens.create(console.journal, "ops")})
    assert first.response.url.path == "/ops/overview" and "2 failed" in first.text and "No worker is live" in first.text
    assert "2 runs" in visit(link(first, "/bulk?action=retry", "error=")).text
    listed = visit(link(first, "/runs?error="))
    assert "r1" in listed.text and "other" not in listed.text and 'order.customer.name="<b>Ann"' in listed.text
    assert "2 runs" in visit(link(visit(link(listed, "label=")), "/bulk?action=retry", "label=", "error=")).text
    assert "r2" not in visit(link(listed, "user=u1")).text
    assert "whole words" in visit("/runs?q=nothing").text and "r1" not in visit("/runs?until=1h").text
    wrong = visit("/runs?q=ann&since=soon")
    assert wrong.status == 422 and "since is 'soon'" in wrong.text and wrong.forms[-1]["fields"]["q"] == "ann"


def test_an_approver_lands_on_the_inbox_and_finds_only_their_runs(console):
    console.start(shop.payout, {"note": "zebra"}, id="theirs")
    console.start(shop.payout, {"note": "zebra"}, id="foreign", tenant="north")
    console.start(shop.reimburse, {"order": {"id": 1, "customer": {"name": "zebra"}}}, id="hidden")
    sum(indexing.batches(console.journal))
    visit = console.visitor()
    first = visit("/login").press(
        None, {"token": api_tokens.create(console.journal, "mia", ["manager"], scope="decide")}
    )
    assert first.response.url.path == "/ops/" and "Overview" not in first.text and visit("/overview").status == 403
    assert "theirs" in (found := visit("/runs?q=zebra").text) and "hidden" not in found
    north = console.logged_in(tenant="north")
    assert "theirs" not in north("/runs?q=zebra").text and "No run has failed" in north("/overview").text


def test_the_page_the_api_and_the_command_say_which_inputs_were_not_searched(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RIPSTOP_ENCRYPTION_KEYS", new_key())
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", f"sqlite:///{tmp_path}/journal.db")
    monkeypatch.setattr(finding, "DECRYPTED", 1)
    for id in ("earlier", "later"):
        (client := Client()).start("ticket", {"text": id[::-1]}, id=id)
    sum(indexing.batches(journal := client._connection.journal))
    page = (visit := Console(journal).logged_in())("/runs?q=reilrae")
    assert "Inputs are encrypted" in page.text and "earlier" in visit(link(page, "until=")).text
    bearer = {"Authorization": f"Bearer {api_tokens.create(journal, 'ops')}"}
    until = page.http.get("/ops/api/runs?search=reilrae", headers=bearer).headers["Ripstop-Inputs-Searched-Since"]
    assert page.http.get("/ops/api/overview", headers=bearer).json()["runs"]["queued"] == 2
    for options in ([], ["--until", until]):
        with pytest.raises(SystemExit, match="0"):
            main(["runs", "--search", "reilrae", *options])
    out, err = capsys.readouterr()
    assert f"--until {until}" in err and out.startswith("No runs.") and 'text="reilrae"' in out
