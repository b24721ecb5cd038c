"""Several approvers, reminders and escalation, in the export and in the events."""

from typing import Annotated

import pytest
from pydantic import AfterValidator

from ripstop import App, Approval, Escalate, OutcomeUnknown
from ripstop.testing import approve, reject

app = App()
RULE = Approval(
    when=lambda amount: amount > 200,
    role="manager",
    approvers=lambda amount: 2 if amount > 1000 else 1,
    summary="Pay {amount}",
    editable=["amount"],
    remind="4h",
    escalate=Escalate(after="5h", role="director"),
)
OF_PEOPLE = ("partial_approval", "voided", "recount", "decision", "reminder", "escalation")


@app.step(approval=RULE)
def pay(amount: int) -> int:
    return amount


@app.workflow
async def invoice(ctx, amount: int = 2000) -> int:
    return await ctx.step(pay, amount)


@pytest.fixture
def played(ripstop_harness):
    def play(*people, amount=2000):
        harness = ripstop_harness(app, decisions={"pay": people})
        (run := harness.start(invoice, {"amount": amount}, user="uma", by="sam")).wait()
        return run, list(harness.client.export())

    return play


def story(records):
    return [(it["record"], it["by"], it["input"], it["edit"]) for it in records if it["record"] in OF_PEOPLE]


def test_each_approval_is_told_with_what_was_seen_and_only_the_last_is_the_decision(played):
    edit = {"amount": 1500}
    run, records = played(approve(by="ann"), approve(by="bob", edit=edit), approve(by="cy", after="6h"))
    assert story(records) == [
        ("partial_approval", "ann", {"amount": 2000}, None),
        ("voided", "ann", {"amount": 2000}, None),
        ("partial_approval", "bob", {"amount": 2000}, edit),
        ("recount", None, None, None),
        ("reminder", None, None, None),
        ("escalation", None, None, None),
        ("decision", "cy", edit, None),
    ]
    by_kind = {it["record"]: it for it in records}
    assert by_kind["escalation"]["role"] == "director" and by_kind["recount"]["details"] == {"approvers": 2}
    assert by_kind["decision"]["approved_by"] == by_kind["attempt"]["approved_by"] == ["bob", "cy"]
    assert (by_kind["attempt"]["input"], by_kind["attempt"]["edit"]) == ({"amount": 2000}, edit)
    assert {(it["user"], it["started_by"]) for it in records} == {("uma", "sam")}

    events = list(run.events(follow=False))
    assert [it.type for it in events if it.type in OF_PEOPLE] == [it[0] for it in story(records) if it[0] != "voided"]
    data = {it.type: it.data for it in events}
    assert (data["run_started"]["user"], data["run_started"]["started_by"]) == ("uma", "sam")
    assert (data["approval_requested"]["approvers"], data["approval_requested"]["summary"]) == (2, "Pay 2000")
    assert data["partial_approval"]["voids"] == ["ann"] and data["step_settled"]["approved_by"] == ["bob", "cy"]
    assert all(list(run.events(it.cursor, follow=False)) == events[n:] for n, it in enumerate(events, 1))


def test_a_recount_that_finds_enough_is_the_editors_decision(played):
    run, records = played(approve(by="ann", edit={"amount": 300}))
    own = ("ann", {"amount": 2000}, {"amount": 300})
    assert story(records) == [("partial_approval", *own), ("recount", None, None, None), ("decision", *own)]
    (decision,) = [it.data for it in run.events(follow=False) if it.type == "decision"]
    assert (decision["by"], decision["approvers"], decision["recounted"]) == ("ann", 1, True)


def test_a_rejection_by_the_second_is_the_only_decision(played):
    _, records = played(approve(by="ann"), reject(by="bob"))
    assert [(it["outcome"], it["by"]) for it in records if it["record"] == "decision"] == [("reject", "bob")]
    assert (records[-1]["outcome"], records[-1]["approved_by"]) == ("rejected", None)


def test_a_call_that_was_not_held_has_no_role(played):
    _, (_, attempt) = played(amount=5)
    assert (attempt["role"], attempt["approval"], attempt["approved_by"]) == (None, None, None)


def test_a_refused_answer_and_a_refused_result_are_told(ripstop_harness):
    def even(number):
        if number % 2:
            raise ValueError("it is odd")
        return number

    app, Even = App(), Annotated[int, AfterValidator(even)]

    @app.step
    def wire() -> Even:
        raise OutcomeUnknown("the bank hung up")

    @app.workflow
    async def count(ctx) -> int:
        return await ctx.ask("How many?", schema=Even) + await ctx.step(wire)

    harness = ripstop_harness(app)
    run = harness.start(count)
    for number in (1, 2):
        harness.client.answer(harness.client.approvals()[0].id, number, by="ann")
        harness.work()
    for number in (3, 4):
        run.resolve("wire#1", happened=True, result=number, by="bob")
        harness.work()
    assert run.result() == 6
    refused = [it["details"] for it in harness.client.export() if it["record"] == "bad_edit"]
    assert [(it["of"], "it is odd" in it["problem"]) for it in refused] == [("answer", True), ("result", True)]
