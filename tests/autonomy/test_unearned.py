"""Ways by which a proposal could stand alone with no record behind it."""

import pytest

from ripstop import Ladder, Rung
from ripstop.testing import answer
from tests.autonomy.desks import AGREEING, standing, trusted

TWO = "history.count >= 2"


@pytest.mark.parametrize(
    ("escalate", "amount", "alone"),
    [
        ("case.amount > 200", "20", True),
        ("case.amount > 200", "$900", False),
        ("history.since(1d).sum(amount) + case.amount > 200", "1,000", False),
        ("case.amount", "true", False),
        ("case.confidence < 0.8", 20, False),  # the agent states none
        ("case.amount > 3 * history.mean(amount)", 20, True),  # what is unknown of the history stays false
    ],
)
def test_a_case_that_escalate_cannot_weigh_goes_to_a_person(harness, desk, escalate, amount, alone):
    app = desk(Ladder([Rung("act", "autonomous", escalate=escalate)]), remember=["amount"])
    assert (harness(app, decisions=AGREEING).run("triage", {"amount": amount})["by"] is None) == alone


def test_a_fork_does_not_settle_alone_what_a_person_refused(harness, desk):
    desk = trusted(harness, desk(), later=answer("reject", by="sam"))
    run = desk.start("triage", {"amount": 900})
    assert run.result()["choice"] == "reject"
    model = next(step.key for step in run.steps() if step.kind == "model")
    again = run.fork(model, repeat_effects=True).result()
    assert (again["choice"], again["by"]) == ("reject", "sam")


def test_a_rung_that_becomes_autonomous_must_be_climbed_again(harness, desk):
    def ladder(mode, climb):
        return Ladder([Rung("watch", "blind"), Rung("next", mode, climb=climb, sample=0)], automatic=True)

    running = harness(desk(ladder("confirm", TWO)), decisions=AGREEING)
    assert [running.run("triage")["route"] for _ in range(3)] == ["blind", "blind", "confirm"]
    running.deploy(desk(ladder("autonomous", "history.count >= 300")))
    assert running.run("triage")["route"] == "blind"


def test_an_approval_to_confirm_is_none_to_act_alone(harness, desk):
    def ladder(mode):
        return Ladder([Rung("watch", "blind"), Rung("next", mode, climb=TWO)], approver="risk")

    running = harness(desk(ladder("confirm")), decisions=AGREEING)
    running.run("triage"), running.run("triage"), running.work()
    (request,) = running.client.approvals()
    running.deploy(desk(ladder("autonomous")))
    running.run("triage")
    running.client.approve(request.id, by="rita")
    assert (running.client.get(request.run).result(), standing(running).rung) == ("void", "watch")


def test_trust_that_was_kept_does_not_count_towards_acting_alone(harness, desk):
    rungs = [Rung("watch", "blind"), Rung("suggest", "confirm", climb=TWO, sample=1)]
    ladder = Ladder([*rungs, Rung("act", "autonomous", climb="history.count >= 4")], automatic=True)
    kept = {"ceiling": "suggest", "on_change": "keep the trust"}
    running = harness(desk(ladder, **kept), decisions=AGREEING)
    for _ in range(3):
        running.run("triage")
    running.deploy(desk(ladder, "Be kind.", **kept))
    running.run("triage")
    assert standing(running).cases == 4
    running.deploy(desk(ladder, "Be kind."))
    running.run("triage")
    assert (standing(running).rung, standing(running).cases) == ("suggest", 2)
