import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from ripstop import AlreadyDecided, Approval, Client, Expired, InvalidValue, NotFound, Rejected
from tests.support.runs import open_approvals, step_named, wait_for_step
from tests.support.waiting import wait_until


def not_thirteen(amount):
    if amount == 13:
        raise ValueError("13 is not paid")
    return amount


Amount = Annotated[Decimal, Field(gt=0), AfterValidator(not_thirteen)]


class Verdict(BaseModel):
    choice: Literal["keep", "close"]
    days: int
    at: datetime | None = None


@pytest.fixture
def paid(app):
    """Runs `main`, which pays each of `amounts` in parallel, and `in_turn`. Gives the payments."""
    payments = []

    @app.step(approval=Approval(when=lambda amount: amount > 200, role="manager", editable=["amount"]))
    def pay(to: str, amount: Amount) -> str:
        payments.append(amount)
        return f"paid {amount}"

    @app.workflow
    async def main(ctx, amounts: list[int], expires: float | None = None):
        step = pay.options(approval=Approval(expires=expires)) if expires else pay

        async def one(amount):
            try:
                return await ctx.step(step, "customer", amount)
            except (Rejected, Expired) as refusal:
                return str(refusal)

        return await asyncio.gather(*map(one, amounts))

    @app.workflow
    async def in_turn(ctx):
        return [await ctx.step(pay, "customer", amount) for amount in (300, 400)]

    with app.worker():
        yield payments


def test_only_calls_that_meet_the_rule_are_held(client, paid):
    run = client.start("main", {"amounts": [100, 500]})
    assert run.wait(30) == "paused"
    (approval,) = client.approvals()
    assert (approval.name, approval.arguments, approval.role) == ("pay", {"to": "customer", "amount": "500"}, "manager")
    assert client.approvals(roles=["clerk"]) == []

    client.approve(approval.id, by="manager", comment="checked")
    assert run.result(30) == ["paid 100", "paid 500"]
    decision = step_named(run, "pay#2").decision
    assert (decision["by"], decision["comment"]) == ("manager", "checked")


def test_parallel_approvals_answered_in_reverse_reach_their_own_calls(client, paid):
    run = client.start("main", {"amounts": [300, 400, 500]})
    first, second, third = open_approvals(client, 3)
    client.approve(third.id, by="manager", edit={"amount": "450.50"})
    client.reject(second.id, by="manager", comment="too much")
    client.approve(first.id, by="manager")
    assert run.result(30) == ["paid 300", "manager rejected pay#2: too much", "paid 450.50"]
    assert sorted(paid) == [300, Decimal("450.50")]


@pytest.mark.parametrize("verdicts", [("approve", "reject"), ("approve", "approve")])
def test_of_simultaneous_decisions_one_wins_and_the_rest_are_told_who(client, paid, verdicts):
    run = client.start("main", {"amounts": [500]})
    (approval,) = open_approvals(client, 1)
    together = threading.Barrier(8)

    def decide(n):
        together.wait()
        try:
            getattr(client, verdicts[n % 2])(approval.id, by=f"manager-{n}")
        except AlreadyDecided as lost:
            return lost.by
        return None

    with ThreadPoolExecutor(8) as pool:
        told = list(pool.map(decide, range(8)))
    winner = told.index(None)
    assert told.count(f"manager-{winner}") == 7
    run.result(30)
    assert paid == ([500] if verdicts[winner % 2] == "approve" else [])


def test_a_late_duplicate_leaves_the_next_approval_open(client, paid):
    client.start("in_turn")
    (first,) = open_approvals(client, 1)
    client.approve(first.id, by="manager")
    (second,) = wait_until(lambda: client.approvals())
    client.approve(first.id, by="manager")
    with pytest.raises(AlreadyDecided):
        client.approve(first.id, by="manager", edit={"amount": 1})
    assert client.approvals() == [second]
    assert paid == [300]


def test_a_bad_edit_is_refused_and_a_good_one_then_works(client, paid):
    run = client.start("main", {"amounts": [500]})
    (approval,) = open_approvals(client, 1)
    for edit, message in [
        ({"to": "me"}, "'to' cannot be edited. Only amount can be"),
        ({"amount": "lots"}, "amount is 'lots', which is not a number"),
        ({"amount": "NaN"}, "is not a number"),
        ({"amount": "-5"}, "amount is -5. Write a number above 0"),
    ]:
        with pytest.raises(InvalidValue, match=message):
            client.approve(approval.id, by="manager", edit=edit)

    client.approve(approval.id, by="manager", edit={"amount": 13})  # only the step's own validator can tell
    assert "13 is not paid" in open_approvals(client, 1)[0].problem
    client.approve(approval.id, by="manager", edit={"amount": 14})
    assert run.result(30) == ["paid 14"]


def test_an_approval_expires_and_a_late_click_is_told(client, paid):
    run = client.start("main", {"amounts": [500], "expires": 0.1})
    assert run.result(30) == ["Nobody decided pay#1 in time."]
    with pytest.raises(Expired):
        client.approve(step_named(run, "pay#1").approval, by="manager")
    assert paid == []


def test_a_tenant_sees_no_other_tenants_approval(database_url, paid):
    ours, theirs = Client(database_url, tenant="a"), Client(database_url, tenant="b")
    run = ours.start("main", {"amounts": [500]})
    (approval,) = open_approvals(ours, 1)
    assert theirs.approvals() == theirs.runs() == []
    for call in (lambda: theirs.approve(approval.id, by="manager"), lambda: theirs.get(run.id)):
        with pytest.raises(NotFound):
            call()


def test_answering_one_question_repeats_no_work_and_leaves_the_other_open(app, client):
    worked = []

    @app.step
    def work(label: str):
        worked.append(label)

    @app.workflow
    async def main(ctx):
        async def branch(label, schema):
            await ctx.step(work, f"before {label}")
            answer = await ctx.ask(label, schema=schema)
            await ctx.step(work, f"after {label}")
            return answer

        verdict, sure = await asyncio.gather(branch("account", Verdict), branch("sure", bool))
        return verdict.choice, verdict.days, sure

    with app.worker():
        run = client.start(main)
        questions = {each.question: each.id for each in open_approvals(client, 2)}
        for malformed in (
            {"choice": "burn", "days": 1},
            {"choice": "keep"},
            "keep",
            {"choice": "keep", "days": 1, "at": "soon"},
        ):
            with pytest.raises(InvalidValue, match="The answer"):
                client.answer(questions["account"], malformed, by="manager")
        with pytest.raises(InvalidValue, match="is a question"):
            client.approve(questions["account"], by="manager")
        client.answer(questions["account"], '{"choice": " Keep", "days": "3"}', by="manager")
        wait_for_step(run, "work#3", "succeeded")
        assert (run.wait(30), [each.question for each in client.approvals()]) == ("paused", ["sure"])
        client.answer(questions["sure"], "Yes", by="manager")
        assert run.result(30) == ("keep", 3, True)
    assert sorted(worked) == ["after account", "after sure", "before account", "before sure"]
