import json
import sqlite3
from decimal import Decimal

import pytest

from ripstop import App, Approval, Confidence, Ladder, Rung, UsageError
from ripstop.loom.auditing.accesses import _gate
from ripstop.testing import approve, reject

LADDER = Ladder(
    [
        Rung("ask", "confirm"),
        Rung(
            "act",
            "autonomous",
            climb="history.last(2).count(agrees) == 2",
            slip="history.last(1).any(rejected)",
            escalate="case.amount > 200",
        ),
    ],
    automatic=True,
)


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    """A scripted model whose prompt is the list of its calls' arguments."""

    def complete(model, messages, **options):
        message = {"role": "assistant", "content": "Done.\nConfidence: 1"}
        if messages[-1]["role"] == "user":
            calls = ({"name": "refund", "arguments": json.dumps(each)} for each in json.loads(messages[-1]["content"]))
            message["tool_calls"] = [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(calls)]
        usage = {"tokens": 2, "input_tokens": 1, "output_tokens": 1, "usd": None, "known": True}
        return {"message": message, "finish_reason": "stop", "usage": usage}

    monkeypatch.setattr("ripstop.agents.model_calls.complete", complete)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(paid):
    def build(rule=None, key=None, **options):
        app = App(ledger_key="k" * 32)
        rule = rule or Approval(ladder=LADDER, remember="amount", group_by="tier", editable="amount", role="manager")

        @app.step(approval=rule, key=key)
        def refund(amount: Decimal, tier: str = "gold") -> None:
            paid.append(amount)

        @app.workflow
        async def direct(ctx):
            await ctx.step(refund, Decimal(1))

        app.agent("desk", tools=[refund], **options)
        return app

    return build


def ask(desk, *calls):
    """Gives the run, and what it has put before a person."""
    run = desk.start("desk", {"prompt": json.dumps(calls)})
    return run, desk.client.approvals(run.id)


def decide(desk, decision, **arguments):
    run, (held,) = ask(desk, arguments)
    decision.act(desk.client, held.id)
    run.result()
    return held


def trusted(desk, **extra):
    for _ in range(2):
        assert decide(desk, approve(), amount=5, **extra).role == "manager"
    assert desk.client.ladders.standings()[0].rung == "act"
    return desk


def test_approvals_earn_a_tool_its_rung_and_a_rejection_loses_it(harness, shop, paid):
    desk = harness(shop())
    decide(desk, approve(edit={"amount": 4}), amount=5)
    trusted(desk)
    assert ask(desk, {"amount": 7}, {"amount": "7"})[1] == [] and paid == [4, 5, 5, 7]
    assert len(ask(desk, {"amount": 8, "tier": "new"})[1]) == len(ask(desk, {"amount": "1e200"})[1]) == 1
    assert desk.start("direct").status() == "paused"
    decide(desk, approve(edit={"amount": 200}), amount=300)
    assert decide(desk, reject(), amount=201).reason == "Escalated, since case.amount > 200."
    assert len(ask(desk, {"amount": 9})[1]) == 1 and paid == [4, 5, 5, 7, 200]
    cases = [each.facts for each in desk.client.ladders.entries("desk.refund", "gold") if each.kind == "case"]
    assert [(each["route"], each["verdict"], each["dangerous"]) for each in reversed(cases)] == [
        ("blind", "edit", False),
        ("blind", "approve", False),
        ("blind", "approve", False),
        ("autonomous", "approve", None),
        ("confirm", "edit", False),
        ("confirm", "reject", True),
    ]


def test_an_agent_with_a_memory_is_the_same_agent_with_or_without_a_user(harness, shop, paid):
    desk = trusted(harness(shop(memory=True)))
    run = desk.start("desk", {"prompt": '[{"amount": 7}]', "user": "ana"})
    assert run.status() == "succeeded" and paid == [5, 5, 7]


def test_one_approval_is_one_case_however_many_calls_share_its_key(harness, shop, paid):
    desk = harness(shop(Approval(ladder=LADDER, remember="amount"), key="refund:{amount}"))
    (first, (held,)), (waiting, _) = ask(desk, {"amount": 5}), ask(desk, {"amount": 5})
    desk.client.approve(held.id, by="manager")
    first.result(), waiting.result(), ask(desk, {"amount": 5})[0].result()
    direct = desk.start("direct")
    desk.client.approve(desk.client.approvals(direct.id)[0].id, by="manager")
    desk.skip("1m")
    ask(desk, {"amount": 1})[0].result()
    (standing,) = desk.client.ladders.standings()
    assert (paid, standing.cases, standing.rung) == ([5, 1], 1, "ask")


def test_no_call_goes_alone_on_a_broken_ledger(harness, shop, paid):
    desk = trusted(harness(shop()))
    with sqlite3.connect(desk._journal.database.url.removeprefix("sqlite:///")) as database:
        database.execute("DELETE FROM ripstop_ledger WHERE number = 1")
    assert "cannot be trusted" in decide(desk, approve(), amount=6).reason
    assert paid == [5, 5, 6]


def test_a_changed_agent_starts_over(harness, shop):
    desk = trusted(harness(shop()))
    desk.deploy(shop(instructions="Be generous."))
    assert len(ask(desk, {"amount": 6})[1]) == 1
    assert desk.client.ladders.standings()[0].rung == "ask"


def test_a_waiting_call_outlives_its_ladder_and_gains_none(harness, shop, paid):
    desk = harness(shop())
    for after in (Approval(), None):
        run, (held,) = ask(desk, {"amount": 5})
        desk.deploy(shop(after))
        desk.client.approve(held.id, by="manager")
        run.result()
    assert paid == [5, 5] and desk.client.ladders.standings()[0].cases == 1


def test_low_confidence_holds_a_call_on_the_top_rung(harness, shop, paid):
    desk = trusted(harness(shop(confidence=Confidence(at_least=0.8))), stated_confidence=1)
    _, (held,) = ask(desk, {"amount": 7, "stated_confidence": 0.9}, {"amount": 6, "stated_confidence": 0.2})
    assert (held.arguments["amount"], held.role, paid) == ("6", "manager", [5, 5, 7])
    _, (held,) = ask(desk, {"amount": 8, "stated_confidence": 0.2})
    assert (held.role, paid) == ("manager", [5, 5, 7])


@pytest.mark.parametrize(("key", "alone"), [(None, [150]), ("refund:{tier}:{amount}", [150, 160])])
def test_the_top_rung_makes_one_call_of_a_conversation_alone_unless_a_key_tells_them_apart(
    harness, shop, paid, key, alone
):
    desk = harness(shop(Approval(ladder=LADDER, remember="amount"), key=key))
    for amount in (1, 2):
        _, (held,) = ask(desk, {"amount": amount})
        desk.client.approve(held.id, by="ada")
        desk.work()
    ask(desk, {"amount": 150}, {"amount": 160})
    assert (sorted(paid[2:]), desk.client.ladders.standings()[0].cases) == (alone, 2 + len(alone))


def test_a_cancelled_run_leaves_no_evidence_and_no_open_approval(harness, shop):
    desk = harness(shop())
    run, held = ask(desk, {"amount": 5}, {"amount": 6})
    run.cancel()
    desk.work()
    assert (len(held), run.status(), desk.client.approvals()) == (2, "cancelled", [])
    assert desk.client.ladders.standings()[0].cases == 0


def test_wrong_rules_are_refused_when_they_are_declared(shop):
    with pytest.raises(UsageError, match="not a parameter"):
        shop(Approval(ladder=LADDER, remember="amount", group_by="teir"))
    with pytest.raises(UsageError, match="Write Ladder"):
        shop(Approval(ladder="slow"))
    unsure = (app := App()).agent("unsure", confidence=Confidence(at_least=0.8))
    with pytest.raises(UsageError, match="has confidence="):
        app.decision("refund", agent=unsure, choices=["yes", "no"], ladder=LADDER)


def test_the_audit_does_not_take_a_ladder_for_a_sure_approval():
    assert _gate([Approval(ladder=LADDER)]) == "sometimes"


def test_a_call_that_needs_several_approvers_never_goes_alone(harness, shop, paid):
    def approvers(amount):
        return 2 if amount > 100 else 1

    rule = Approval(ladder=LADDER, remember="amount", editable="amount", role="manager", approvers=approvers)
    desk = trusted(harness(shop(rule)))
    run, (held,) = ask(desk, {"amount": 150})
    desk.client.approve(held.id, by="ann", edit={"amount": 120})
    desk.client.approve(held.id, by="bob")
    run.result()
    case = next(it for it in desk.client.ladders.entries("desk.refund") if "verdict" in it.facts)
    assert (paid[-1], case.facts["verdict"], case.facts["by"]) == (120, "edit", "ann, bob")
