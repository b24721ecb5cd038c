import json
import logging
import time
from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from ripstop import App, Conflict, Ladder, NotFound, Rung
from ripstop.client.ladders import Ladders
from ripstop.journal import api_tokens
from ripstop.notices import links
from ripstop.testing import answer, crash_everywhere
from tests.autonomy.desks import AGREEING, standing, trusted
from tests.web.console.visiting import Console

APPROVED = Ladder(
    [Rung("watch", "blind"), Rung("suggest", "confirm", climb="history.count >= 2 and history.all(agrees)", sample=0)],
    approver="risk",
)


def test_a_group_earns_its_rung_alone_and_loses_it_to_a_reversal(harness, desk):
    desk = trusted(harness, desk())
    assert desk.run("triage", id="alone")["by"] is None
    assert desk.run("triage", {"amount": 201})["route"] == "confirm"
    assert desk.run("triage", {"amount": "a lot"})["route"] == "confirm"
    assert desk.run("triage", {"tier": "basic"})["route"] == "blind"
    assert desk.client.ladders.standings()[0].needs[0] == {"text": "history.count >= 3", "value": 1, "holds": False}
    for _ in range(2):
        desk.client.ladders.reverse("refund", "alone", by="audit")
    assert [entry.kind for entry in desk.client.ladders.entries("refund", "gold")][:3] == ["move", "reversal", "case"]
    assert desk.run("triage")["route"] == "blind"
    with pytest.raises(NotFound, match="no settled case"):
        desk.client.ladders.reverse("refund", "other")


def test_a_blind_proposal_is_nowhere_until_the_person_has_decided(harness, desk, asked, caplog):
    caplog.set_level(logging.DEBUG)
    desk = harness(desk())
    run = desk.start("triage")
    (question,) = desk.client.approvals()

    def everything():
        with desk._journal.database.connection() as connection:
            rows = list(connection.iterdump())  # every page, reply, event, export and Flower row is made from these
        return repr([rows, run.info(), run.steps(), desk.client.approvals(), standing(desk), caplog.text])

    assert (question.role, asked) == ("support", [])
    assert "zebra-quartz" not in everything()
    desk.client.answer(question.id, "reject", by="sam-the-lead")
    assert (run.result()["choice"], run.result()["proposal"]) == ("reject", "approve")
    assert "zebra-quartz" in everything()
    assert "sam-the-lead" not in json.dumps(asked)
    again = desk.start("triage")
    desk.client.answer(desk.client.approvals()[0].id, "approve", by="sam")
    again.result()
    assert asked[0] == asked[1]  # whatever the person said


def test_no_page_or_reply_shows_a_blind_proposal_until_the_person_has_decided(harness, desk, asked):
    desk = harness(desk(), now=datetime.now(UTC))
    console = Console(desk._journal, desk)
    run, visit = console.start("triage"), console.logged_in("sam", ["support"])
    (question,) = desk.client.approvals()
    http, bearer = (
        visit("/").http,
        {"Authorization": f"Bearer {api_tokens.create(console.journal, 'sam', ['support'])}"},
    )
    link = links.make(console.settings, question.id, "link:support", time.time() + 60)

    def showing_it():
        paths = ["/", "/runs", "/gates", "/ladders", f"/approvals/{question.id}", f"/decide/{link}", f"/runs/{run.id}"]
        paths += [f"/runs/{run.id}?step={quote(step.key)}" for step in run.steps()]
        paths += ["/api/approvals", f"/api/approvals/{question.id}", "/api/runs", f"/api/runs/{run.id}", "/metrics"]
        paths += [f"/api/runs/{run.id}/events?follow=false"]
        replies = {path: http.get(f"/ops{path}", headers=bearer) for path in paths}
        assert {reply.status_code for reply in replies.values()} == {200}
        return {path for path, reply in replies.items() if "zebra-quartz" in reply.text}

    assert (showing_it(), asked) == (set(), [])
    answered = {"decision": "answer", "value": "reject"}
    reply = http.post(f"/ops/api/approvals/{question.id}", json=answered, headers=bearer)
    assert reply.status_code == 200 and "zebra-quartz" not in reply.text
    console.catch_up()
    assert run.result()["proposal"] == "approve"
    assert {f"/runs/{run.id}", f"/api/runs/{run.id}"} <= showing_it()


@pytest.mark.parametrize(
    ("meanwhile", "approves", "outcome", "rung"),
    [
        ("approve", True, "climbed", "suggest"),
        ("reject", True, "void", "watch"),
        ("approve", False, "refused", "watch"),
    ],
)
def test_a_climb_waits_for_its_approver_and_holds_up_no_case(harness, desk, meanwhile, approves, outcome, rung):
    desk = harness(desk(APPROVED), decisions={"refund": [answer("approve")] * 3 + [answer(meanwhile)]})
    assert [desk.run("triage")["route"] for _ in range(4)] == ["blind"] * 4
    desk.work()
    (request,) = desk.client.approvals()
    assert (request.role, request.run) == ("risk", standing(desk).climb)
    (desk.client.approve if approves else desk.client.reject)(request.id, by="rita")
    assert desk.client.get(request.run).result() == outcome
    desk.work()
    assert (standing(desk).rung, desk.client.approvals()) == (rung, [])


def test_a_climb_that_somebody_else_starts_moves_nothing(harness, desk):
    desk = harness(desk(APPROVED), decisions=AGREEING)
    desk.run("triage"), desk.run("triage"), desk.work()
    forged = desk.client.start("ripstop:climb", {"request": desk.client.approvals()[0].arguments})
    desk.work()
    desk.client.approve(next(each.id for each in desk.client.approvals() if each.run == forged.id), by="eve")
    assert (forged.result(), standing(desk).rung) == ("void", "watch")


def test_a_changed_agent_starts_over_unless_it_was_tested(harness, desk):
    tested = {"on_change": "test it on past cases"}
    running = trusted(harness, desk(**tested))
    running.deploy(desk(instructions="Be kind.", **tested))
    assert running.run("triage")["route"] == "blind"
    assert standing(running).cases == 1
    assert running.client.ladders._grant("refund", "gold", standing(running).agent, "act") == "act"
    assert running.run("triage")["route"] == "autonomous"
    running.deploy(desk(instructions="Be kinder."))
    assert running.run("triage")["route"] == "blind"
    with pytest.raises(Conflict, match="start over"):
        running.client.ladders._grant("refund", "gold", standing(running).agent, "act")


def test_a_case_that_waited_through_a_deploy_is_no_evidence_for_the_old_agent(harness, desk):
    running = harness(desk())
    run = running.start("triage")
    running.deploy(desk(instructions="Be kind."))
    running.client.answer(running.client.approvals()[0].id, "reject", by="sam")
    assert (run.result()["choice"], standing(running).cases) == ("reject", 0)


def test_a_person_decides_when_the_agent_fails(harness, desk):
    desk = trusted(harness, desk())
    verdict = desk.run("triage", {"reason": "say-nonsense"})
    assert (verdict["proposal"], verdict["by"], standing(desk).cases) == (None, "sam", 3)


def test_a_crash_anywhere_records_a_case_once(desk):
    def check(run):
        assert run.result()["by"] is None
        assert [entry.kind for entry in Ladders(run._connection).entries("refund", "gold")] == ["case"]

    crash_everywhere(desk(Ladder([Rung("act", "autonomous")])), "triage", reset=lambda: None, check=check)


def test_a_run_that_keeps_an_older_script_does_not_bring_its_agent_back(harness, tmp_path):
    def load(system):
        (script := tmp_path / "main.loom").write_text(f"""
            agent A {{ model: "gpt-4o-mini" system: "{system}" }}
            measure large(c) = c.amount > 100
            ladder L(cap) {{ rung alone {{ mode: autonomous escalate when case.amount > cap * 2, large(case) }} }}
            decision D {{ proposed by: A choices: approve, reject remember: amount: number ladder: L(cap: 10) }}
            workflow Main(amount, wait) {{ sleep "{{wait}}"
                decide D -> v return "{{v}} {{v_proposal}} {{v_level}}" }}""")
        (app := App()).load(script)
        return app

    desk = harness(load("Old."), decisions={"D": answer("reject")})
    old = desk.start("Main", {"amount": "5", "wait": "1d"})
    desk.skip("1h")
    desk.deploy(load("New."))
    assert desk.run("Main", {"amount": "5", "wait": "1s"}) == "approve approve alone"
    assert desk.run("Main", {"amount": "21", "wait": "1s"}) == "reject approve alone"
    assert (old.result(), standing(desk, "").cases) == ("reject approve alone", 2)
