"""Agents whose tools move money: approvals, doubt, keys and deploys."""

from contextlib import closing
from decimal import Decimal

import pytest

from ripstop import Approval, InvalidValue, OutcomeUnknown
from ripstop.testing import ScriptedModel, call, calls, tool_results
from tests.support.mcp_servers import TOKEN, bank_server, payments
from tests.support.waiting import wait_until

GO = {"prompt": "Go"}


def told(model):
    return tool_results(model.requests[-1]["messages"])


def open_approvals(client, count):
    return wait_until(lambda: len(found := client.approvals()) == count and found, timeout=60)


def test_answers_in_reverse_each_reach_their_own_call(app):
    paid = []

    @app.step(approval=Approval(editable=["amount"]))
    def refund(order: str, amount: Decimal) -> str:
        paid.append((order, amount))
        return f"{order} got {amount}"

    agent, client = app.agent("desk", tools=[refund]), app.client()
    script = [calls(*(call("refund", {"order": order, "amount": 500}) for order in "abc")), "Done"]
    with ScriptedModel(script) as model, app.worker():
        run = client.start(agent, GO)
        ids = {each.arguments["order"]: each.id for each in open_approvals(client, 3)}
        client.approve(ids["c"], by="manager", edit={"amount": "50"})
        client.reject(ids["b"], by="manager", comment="Outside the warranty")
        client.approve(ids["a"], by="manager")
        assert run.result(60) == "Done"
    assert sorted(paid) == [("a", 500), ("c", 50)]
    a, b, c = told(model)
    assert a == "a got 500"
    assert "rejected" in b and "Outside the warranty" in b
    assert 'changed these arguments before the call: {"amount": "50"}' in c and c.endswith("c got 50")


def test_an_expired_approval_is_a_refusal(app):
    @app.step(approval=Approval(expires=0.05))
    def refund() -> str:
        return "paid"

    with ScriptedModel([call("refund"), "Done"]) as model:
        app.run(app.agent("desk", tools=[refund]), GO)
    assert "nobody approved it in time" in told(model)[0]


def test_doubt_is_settled_before_the_model_asks_again(app):
    paid = []

    @app.step(key="refund:{order}")
    def refund(order: str, amount: int) -> str:
        paid.append(amount)
        raise TimeoutError("the bank's answer was lost")

    agent = app.agent("desk", tools=[refund])
    script = [*(call("refund", {"order": "81", "amount": amount}) for amount in (40, 40, 45)), "Done"]
    with ScriptedModel(script) as model, app.worker():
        run = app.client().start(agent, GO)
        assert run.wait(60) == "in_doubt"
        assert len(model.requests) == 1
        run.resolve(run.steps()[-1].key, result="receipt 1", by="operator")
        assert run.result(60) == "Done"
    assert paid == [40]
    first, repeat, other = told(model)
    assert first.endswith("receipt 1") and repeat.endswith("receipt 1")
    assert "already used with other arguments" in other


def test_an_idempotent_call_that_may_have_happened_is_not_called_an_error(app):
    @app.step(effect="idempotent")
    def charge() -> str:
        raise OutcomeUnknown("the answer was lost")

    with ScriptedModel([call("charge"), "Done"]) as model:
        app.run(app.agent("desk", tools=[charge]), GO)
    assert told(model)[0].startswith("The call may or may not have been done. Do not repeat it")


def test_a_deploy_that_changes_an_agent_leaves_a_waiting_run_alone(new_app):
    def deploy(instructions, with_lookup):
        app = new_app()

        @app.step(effect="read")
        def lookup(amount: Decimal) -> str:
            return "found"

        @app.step(approval=True)
        def refund() -> str:
            return "paid"

        app.agent("desk", instructions=instructions, tools=[refund, lookup][: 1 + with_lookup], max_turns=9)
        return app

    look = call("lookup", {"amount": 5})
    with ScriptedModel([look, call("refund"), look, "Done"]) as model:
        with (old := deploy("Be kind.", with_lookup=True)).worker():
            run = old.client().start("desk", GO)
            assert run.wait(60) == "paused"
        with (new := deploy("Be brief.", with_lookup=False)).worker():
            new.client().approve(new.client().approvals()[0].id, by="manager")
            assert run.result(60) == "Done"
    assert told(model) == ["found", "paid", "Error: the call was not made. lookup is no longer available."]
    assert model.requests[-1]["messages"][0]["content"] == "Be kind."


def test_a_remote_payment_moves_to_a_cold_worker_with_the_engines_idempotency_key(postgres_url, new_app, tmp_path):
    def deploy():
        rules = {"approve": {"pay": Approval(editable=["amount"])}, "keys": {"pay": "pay:{order}"}}
        bank = bank_server(tmp_path, idempotency_argument="request_id", unattended=["whoami"], **rules)
        app = new_app(postgres_url)
        app.agent("desk", tools=[bank])
        return app, closing(bank)

    pay = [call("pay", {"order": "81", "amount": 40, "request_id": made_up}) for made_up in ("one", "two")]
    with ScriptedModel([calls(call("whoami"), call("pay", {"order": "81"})), *pay, "Done"]) as model:
        warm, bank = deploy()
        with bank, warm.worker():
            run = (client := warm.client()).start("desk", GO)
            [approval] = open_approvals(client, 1)
        assert approval.arguments == {"order": "81", "amount": 40}
        with pytest.raises(InvalidValue):
            client.approve(approval.id, by="manager", edit={"amount": "lots"})
        client.approve(approval.id, by="manager", edit={"amount": 30})
        cold, bank = deploy()
        with bank, cold.worker():
            assert run.result(60) == "Done"
    [payment] = payments(tmp_path)
    assert payment["amount"] == 30 and len(payment["request_id"]) >= 32
    assert "'amount' is a required property" in told(model)[1] and told(model)[3].endswith("paid 30")
    assert "request_id" not in repr(model.requests[0]["tools"])
    assert TOKEN not in repr([(step.input, step.result) for step in run.steps()])


def test_a_server_that_dies_in_a_call_leaves_it_in_doubt_and_the_next_call_reconnects(app, tmp_path):
    bank = bank_server(tmp_path, unattended=["*"])
    agent = app.agent("desk", tools=[bank])
    with ScriptedModel([call("pay_and_die"), call("cards_decline"), "Done"]) as model, closing(bank), app.worker():
        run = app.client().start(agent, GO)
        assert run.wait(60) == "in_doubt"
        run.resolve(run.steps()[-1].key, happened=True, by="operator")
        assert run.result(60) == "Done"
    assert payments(tmp_path) == [{"order": "fatal"}]
    assert "Do not repeat it" in told(model)[0] and "declined for ***" in told(model)[1]
