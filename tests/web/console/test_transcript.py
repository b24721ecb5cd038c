"""A transcript tells what became of every call that a model asked for, whatever the model says afterwards."""

import pytest

from ripstop.testing import call, calls, say
from ripstop.web.console import timeline
from tests.web.console.shop import saying

CLAIM = "I have refunded you."
ORDER = {"order": "1"}


def transcript(console, agent, *script, then=None):
    console.script += script
    run = console.start(agent, {"prompt": "Refund me."})
    if then:
        then(run)
        console.harness.work()
    return console.logged_in()(f"/runs/{run.id}").text


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (call("refund", ORDER), "Not made. The model was told: There is no tool 'refund'."),
        (call("reimburse", "{oops"), "{oops Not made. The model was told: The arguments are not valid JSON"),
        (
            calls(call("reimburse", ORDER), finish_reason="length"),
            "Not made. The model was told: Your reply was cut off",
        ),
        (call("notify", {"order": "2"}), "Failed. KeyError: '2'"),
        (call("notify", {"order": "lost"}), "May or may not have happened. ValueError: no answer"),
        (
            calls(*(call("credit", ORDER | {"amount": amount}) for amount in (1, 2))),
            "Not made. The key credit:1 was already used with other arguments",
        ),
        (calls(*[call("nothing")] * 30), "10 more calls Not made."),
    ],
)
def test_a_false_claim_is_contradicted(mishap, reply, told):
    page = transcript(mishap, "desk", reply, CLAIM)
    assert told in page and f"{CLAIM} Whatever this says, th" in page
    assert page.index("Before the answer of desk, th") < page.index(CLAIM)


def test_a_call_that_is_put_right_is_held_against_nobody(mishap):
    page = transcript(
        mishap, "desk", call("notify"), *[call("notify", ORDER)] * 2, say("Hm", finish_reason="length"), CLAIM
    )
    assert page.count("Not made. ") == page.count("Not made again. It repeats") == 1 and "Whatever" not in page
    assert "Hm Not taken as the answer. It was cut off" in page


def test_approvals_that_were_not_given(mishap):
    def reject_and_let_expire(run):
        mishap.harness.client.reject(mishap.harness.client.approvals()[0].id, by="bo", comment="No proof")
        mishap.harness.skip("2h")

    page = transcript(
        mishap, "desk", call("reimburse", ORDER), call("reimburse", {"order": "2"}), CLAIM, then=reject_and_let_expire
    )
    assert "Not made. bo rejected it. Their comment: No proof" in page and "Not made. Nobody approved it in" in page


def test_the_calls_of_a_last_reply_leave_no_step(mishap):
    page = transcript(mishap, "hasty", saying(CLAIM, call("reimburse", ORDER)))
    assert "Not made. The agent had reached its limit of turns (max_turns=1)." in page
    page = transcript(mishap, "guarded", saying("Refunded, ann@example.com.", call("reimburse", ORDER)))
    assert "Blocked. The guard found 1 EMAIL" in page and "Not made. The guard blocked the reply" in page


@pytest.mark.parametrize("stretch", [100, 2])
def test_a_call_that_has_a_step_is_told_once_even_if_that_is_on_another_page(mishap, monkeypatch, stretch):
    monkeypatch.setattr(timeline, "STRETCH", stretch)
    mishap.script.append(calls(call("reimburse", ORDER), call("notify", ORDER), call("notify", ORDER)))
    run, visit = mishap.start("desk", {"prompt": "Refund me."}), mishap.logged_in()
    assert "Not made yet. It waits for approval." in visit(f"/runs/{run.id}").text
    run.cancel()
    mishap.catch_up()
    page = visit(f"/runs/{run.id}?from=1").text
    assert page.count("Not made") == (2 if stretch == 100 else 1)
    assert stretch == 2 or ("Not made. It was cancelled." in page and "Not made again." in page)


def test_a_sub_agents_lines_are_its_own(mishap):
    asks = [call(agent, {"prompt": "See to it."}) for agent in ("desk", "hasty")]
    page = transcript(mishap, "boss", asks[0], call("refund"), "Done.", asks[1], call("reimburse", ORDER), CLAIM)
    assert "desk , sub-agent of boss · Task See to it." in page and "boss · Task Refund me." in page
    assert page.index("hasty , sub-agent of boss · reimburse") < page.index("Failed. agent hasty gave no answer.")
    assert f"{CLAIM} Whatever this says, these calls did not go through: refund (not made), reimburse (not" in page
