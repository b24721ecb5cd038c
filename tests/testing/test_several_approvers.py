from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator

from ripstop import App, Approval, Escalate, InvalidValue, RunFailed
from ripstop.testing import Unscripted, answer, approve, crash_everywhere, expire, reject
from ripstop.testing.evaluation.rehearsal import Rehearsal

app, paid = App(), []
RULE = Approval(
    role="manager",
    approvers=lambda amount: 2 if amount > 1000 else 1,
    editable=["amount"],
    remind="4h",
    escalate=Escalate(after="1d", role="director"),
)


def even(number):
    if number % 2:
        raise ValueError("it is odd")
    return number


@app.step(approval=RULE, effect="idempotent")
def pay(amount: Annotated[Decimal, AfterValidator(even)]) -> str:
    paid.append(amount)
    return str(amount)


@app.workflow
async def invoice(ctx, amount: int = 2000) -> list[str]:
    return [await (payment := ctx.step(pay, Decimal(amount))), *payment.approved_by]


@app.workflow
async def parent(ctx) -> list[str]:
    return await ctx.child(invoice)


@app.workflow
async def count(ctx) -> int:
    return await ctx.ask("How many?", schema=Annotated[int, AfterValidator(even)])


def test_as_many_approve_as_each_call_needs(ripstop_harness):
    harness = ripstop_harness(app, decisions={"pay": approve(by=["ann", "bob", "cy"])})
    assert [harness.run(invoice, {"amount": n}) for n in (2, 2000)] == [["2", "ann"], ["2000", "ann", "bob"]]


def test_a_list_gives_each_person_their_turn(ripstop_harness):
    voiding = [approve(by="ann"), approve(by="bob", edit={"amount": 1500}, after="1h"), approve(by="cy", after="2h")]
    harness = ripstop_harness(app, decisions={"pay": [*voiding, approve(by="ann"), reject("No", by="bob")]})
    assert harness.run(invoice) == ["1500", "bob", "cy"] and harness.now.hour == 2
    with pytest.raises(RunFailed, match="bob"):
        harness.run(invoice)


def test_a_function_sees_who_has_approved(ripstop_harness):
    harness = ripstop_harness(app, decisions=lambda it: approve(by=f"person {len(it.approved_by)}"))
    assert harness.run(invoice) == ["2000", "person 0", "person 1"]


@pytest.mark.parametrize(
    "script",
    [{"pay": approve(by="ann")}, {"pay": [approve(by="ann"), approve(by="Ann")]}, lambda _: approve(by="ann")],
)
@pytest.mark.parametrize("workflow", [invoice, parent])
def test_too_few_people_fail_the_test_at_once(ripstop_harness, script, workflow):
    harness = ripstop_harness(app, decisions=script)
    began = harness.now
    with pytest.raises(Unscripted, match="needs 2 different ones, and has ann"):
        harness.run(workflow)
    assert harness.now == began


def test_what_a_validator_refuses_fails_the_test(ripstop_harness):
    with pytest.raises(InvalidValue, match=r"scripted answer to .* was sent back.*it is odd"):
        ripstop_harness(app, decisions={"How many?": answer(3)}).run(count)
    with pytest.raises(InvalidValue, match=r"scripted edit of pay#1 was sent back.*it is odd"):
        ripstop_harness(app, decisions={"pay": approve(edit={"amount": 3})}).run(invoice)
    assert ripstop_harness(app, decisions={"How many?": answer(4)}).run(count) == 4


def test_time_skips_to_reminders_and_escalation(ripstop_harness):
    harness = ripstop_harness(app)
    run = harness.start(invoice, user="uma", by="sam")
    harness.skip("29h")
    told = [(each.type, each.time.hour) for each in run.events(follow=False) if each.type in ("reminder", "escalation")]
    assert told == [*(("reminder", hour) for hour in (4, 8, 12, 16, 20)), ("escalation", 0), ("reminder", 4)]
    assert harness.client.approvals(roles=["director"])[0].escalated_to == "director"
    assert (run.info().user, run.info().started_by) == ("uma", "sam")


def test_reminders_are_no_reason_to_skip_time(ripstop_harness):
    harness = ripstop_harness(app, decisions={"pay": expire()})
    began = harness.now
    with pytest.raises(Unscripted, match="nothing will wake it"):
        harness.run(invoice)
    assert harness.now == began


def test_a_rehearsal_finds_enough_people():
    with Rehearsal(app) as rehearsal:
        assert rehearsal.run(invoice)[1:] == ["rehearsal", "rehearsal 2"]


def test_approvers_and_a_review_survive_every_crash():
    def check(run):
        assert run.result() == ["1500", "bob", "cy"] and set(paid) == {1500}

    people = {"pay": [approve(by="ann"), approve(by=["bob", "cy"], edit={"amount": 1500})]}
    assert len(crash_everywhere(app, invoice, decisions=people, reset=paid.clear, check=check, faults="crash")) > 3
