"""A run's page: its failure, its attempts, what it waits for, and what can be done to it."""

import re

import pytest

from ripstop import App
from ripstop.journal.lifecycle import parking
from ripstop.kernel.states import Stuck
from tests.web.console import mishaps

LINE = 'return accounts[order]["iban"]'


def follow(visit, page, ending):
    return visit(next(link for link in page.links if link.endswith(ending)))


def test_a_long_run_opens_at_its_failure_and_a_parent_leads_to_it(mishap):
    top = mishap.start("parent", {"of": "parent", "inputs": {"of": "order", "inputs": {"before": 3, "after": 101}}})
    (middle,) = mishap.harness.client.runs(parent=top.id)
    (bottom,) = mishap.harness.client.runs(parent=middle.id)
    visit = mishap.logged_in()
    page = visit(f"/runs/{top.id}")
    assert f"in the child {middle.id} and its child {bottom.id}" in page.text and LINE in page.text
    page = follow(visit, page, bottom.id)
    assert page.text.index(LINE) < page.text.index("From repay#1") < page.text.index("Steps 1 to 100 of 105")
    assert [given["class"] for _, given in page.tags if "culprit" in given.get("class", "")] == ["failed culprit"]
    assert "Steps 6 to 105" in follow(visit, page, "from=6#timeline").text


def test_every_attempt_is_listed_with_its_worker_and_traceback(mishap):
    run, visit = mishap.start("stubborn"), mishap.logged_in()
    for path in (f"/runs/{run.id}", f"/runs/{run.id}?step=flaky%231"):
        newest = visit(path)
        text = follow(visit, newest, "history=2#history").text + newest.text
        told = r":\d\d:\d\d UTC[^U]*? · on \S+ Attempt (\d+) failed ConnectionError: refused Traceback: \S*mishaps.py"
        assert re.findall(told, text) == [str(n) for n in range(1, 62)]


def test_one_who_only_decides_sees_no_code_and_is_offered_nothing(mishap):
    run = mishap.start("approved")
    for _ in range(2):
        for approval in mishap.harness.client.approvals():
            mishap.harness.client.approve(approval.id, by="bo")
        mishap.catch_up()
        run.retry()
    mishap.catch_up()
    for path in (f"/runs/{run.id}", f"/runs/{run.id}?step=repay%231"):
        assert LINE in mishap.logged_in()(path).text
        page = mishap.logged_in(scope="decide")(path)
        assert "KeyError" in page.text and not re.search("mishaps|confirm=", page.response.text)
    assert mishap.logged_in(scope="decide")(f"/runs/{run.id}?confirm=retry").status == 403


def test_it_says_what_it_waits_for(mishap):
    run, visit = mishap.start("patient"), mishap.logged_in()
    (child,) = mishap.harness.client.runs(parent=run.id)
    page = visit(f"/runs/{run.id}")
    for words in ("waits for its timer, until 2", "waits for the signal paid", f"for its child run {child.id}"):
        assert words in page.text
    assert f"{child.id}, a run below this one, waits for a decision" in page.text and "Did telex happen?" in page.text
    assert "stays open until it is known what became of its steps in doubt" in page.text
    assert not any("confirm=" in link for link in mishap.logged_in(roles=["clerk"])(f"/runs/{run.id}").links)


def test_the_spend_of_descendants_counts(mishap):
    mishap.script.append("Hello.")
    run = mishap.start("parent", {"of": "parent", "inputs": {"of": "desk", "inputs": {"prompt": "Hi"}}})
    assert re.search(r"Spend (.+? 1 model call) Of that, by children \1", mishap.logged_in()(f"/runs/{run.id}").text)


def test_a_retry_says_what_it_will_do_and_asks_about_effects(mishap):
    run = mishap.harness.start("order", {"sorry": True}, labels={"shop": "north"}, user="ann")
    visit = mishap.logged_in()
    asked = follow(visit, visit(f"/runs/{run.id}"), "confirm=retry")
    assert "Tried again repay#1 Effects since the failure" in asked.text and "apologise#1" in asked.text
    assert "tick the box" in asked.press("retry").text and run.status() == "failed"
    asked.confirm("retry")
    assert "only a failed run can be retried" in asked.confirm("retry").text
    mishap.catch_up()
    again = asked.confirm("retry")
    assert "has changed since you read" in again.text and run.info().retries == 1

    mishaps.accounts["4711"] = {"iban": "DE01"}
    again.confirm("retry")
    mishap.catch_up()
    page, fork = visit(f"/runs/{run.id}"), run.fork("repay", repeat_effects=True)
    assert mishaps.paid == ["DE01"] and page.text.count("repay#1 earlier try unsure") == 2
    for words in ("Retried 2 times", "User ann", "Labels shop=north", "approver retried it after this failure"):
        assert words in page.text
    assert not any("confirm=" in link for link in page.links) and 'id="failure"' not in page.response.text
    assert f"Forked from {run.id}" in follow(visit, visit(f"/runs/{run.id}"), fork.id).text


def test_a_retry_says_what_goes_in_doubt(mishap):
    run = mishap.start("unsure")
    asked = mishap.logged_in()(f"/runs/{run.id}?confirm=retry")
    assert re.search("Goes in doubt .* notify#1", asked.text) and "Tried again" not in asked.text
    asked.press("retry")
    mishap.catch_up()
    assert run.status() == "in_doubt"


@pytest.mark.parametrize(("is_parked", "until"), [(False, "a worker has code"), (True, "it is resumed")])
def test_cancelling_leaves_a_stuck_run_stuck_and_terminating_ends_it(mishap, is_parked, until):
    run, visit = mishap.start("approved"), mishap.logged_in()
    if is_parked:
        parking.mark_stuck(mishap.journal, run._connection.run(run.id), "It kills workers.", Stuck.CRASHES)
    else:
        (changed := App()).workflow(name="approved")(mishaps.stubborn.function)
        mishap.harness.deploy(changed)
        visit("/").press("reject")
        mishap.catch_up()
    page, words = visit(f"/runs/{run.id}"), f"It stays stuck, and cleans up and ends only once {until}"
    assert "Cancelling does not end a stuck run." in page.text and words in page.text
    page.press("cancel")
    mishap.catch_up()
    page = visit(f"/runs/{run.id}")
    assert run.status() == "stuck" and f"It was asked to cancel. {words}" in page.text
    follow(visit, page, "confirm=terminate").press("terminate", {"comment": "Hopeless"})
    assert run.info().error == "Terminated: by approver: Hopeless"
    assert "nothing to stop" in visit(f"/runs/{run.id}?confirm=terminate").text
