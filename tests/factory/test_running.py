from typing import get_args

import pytest

from ripstop import Approval, Escalate, Knowledge
from ripstop.errors import Conflict, InvalidValue, RunFailed
from ripstop.factory import WORKFLOW
from ripstop.factory.records import Access
from ripstop.factory.servers import Offered, offer, servers_in
from ripstop.kernel.records import Start
from ripstop.testing import Harness, call, calls
from tests.factory.conftest import offering

REFUND = call("refund_order", {"amount": 5})


def offered(request):
    return [tool["function"]["name"] for tool in request["tools"]]


def test_a_call_waits_for_approval_and_the_run_outlives_its_agent(make_app, shop):
    with Harness(make_app(), model=[call("get_order"), "It has shipped."]) as harness:
        agents = harness.client.agents
        run = agents.run(agents.create("desk", "Look up orders")[0].id, "Where is order 7?")
        assert run.wait() == "paused" and not shop.calls  # a name that reads waives nothing
        agents.delete("desk")
        harness.deploy(make_app())
        harness.client.approve(harness.client.approvals()[0].id, by="ann")
        assert run.result() == "It has shipped." and len(shop.calls) == 1
        assert "definition" not in str(run.info().inputs)


def test_a_worker_without_the_server_leaves_the_call_to_one_that_has_it(make_app, shop):
    app = make_app(approve={"get_order": Approval(role="support", expires="1d")})
    with Harness(app, model=[call("get_order"), call("get_order", {"amount": 2}), "Done."]) as harness:
        client = harness.client
        run = client.agents.run(client.agents.create("desk", "Look up orders")[0].id, "Go")
        assert "No running worker has rest:shop" in client.agents.unserved("desk")
        harness.work()
        harness.deploy(make_app(servers=["clock"]))
        client.reject(client.approvals()[0].id, by="ann")
        harness.work()
        (second,) = client.approvals()  # held by the recorded terms
        assert second.role == "support"
        client.approve(second.id, by="ann")
        harness.skip("1m")
        assert not shop.calls and run.status() == "running"
        harness.deploy(make_app())
        assert run.result() == "Done." and shop.calls == [{"name": "get_order", "arguments": {"amount": 2}}]


@pytest.mark.parametrize("rules", [{}, {"keys": {"refund_order": "refund:{amount}"}}])
def test_auto_approval_is_that_persons_decision_within_their_roles(make_app, shop, rules):
    with Harness(make_app(**rules), model=[calls(REFUND, call("send_voucher")), "Done."]) as harness:
        client = harness.client
        client.agents.create("desk", "Refund orders and send vouchers")
        run = client.agents.run("desk", "Go", auto_approve_by="ann", roles=["support"])
        assert run.wait() == "paused" and [each["name"] for each in shop.calls] == ["refund_order"]
        client.reject(client.approvals()[0].id, by="bob")
        run.result()
        decided = [
            (each["name"], each["outcome"], each["by"]) for each in client.export() if each["record"] == "decision"
        ]
        assert decided == [("refund_order", "approve", "ann"), ("send_voucher", "reject", "bob")]


def test_auto_approval_covers_a_second_call_in_the_approvers_name(make_app, shop):
    with Harness(make_app(), model=[REFUND, call("refund_order", {"amount": 6}), "Done."]) as harness:
        harness.client.agents.create("desk", "Refund orders")
        assert harness.client.agents.run("desk", "Go", auto_approve_by="ann").wait() == "succeeded"
        assert [each["by"] for each in harness.client.export() if each["record"] == "decision"] == ["ann", "ann"]
    assert len(shop.calls) == 2


def test_a_call_that_a_worker_without_the_server_asks_for_is_still_reconciled(make_app):
    real, start = servers_in(make_app().registry)["rest:shop"], Start("run", "", "{}", 0, 10_000)
    real.reconcile("refund_order", in_flight="1h")(lambda: "found")
    recorded = offer(real, ["refund_order"], get_args(Access))
    asked = Offered(recorded).command(recorded["tools"][0], {}, start)
    assert asked == real.command(recorded["tools"][0], {}, start) and asked.policy.reconciles


def test_no_input_and_no_fork_gives_auto_approval_or_a_definition(make_app, shop):
    with Harness(make_app(), model=[REFUND, "Done."]) as harness:
        client = harness.client
        client.agents.create("desk", "Refund orders")
        run = client.agents.run("desk", "Go", auto_approve_by="ann")
        run.result()
        assert run.fork("refund_order", repeat_effects=True).wait() == "paused"

        inputs, definition = run.info().inputs, client.agents.config("desk")
        with pytest.raises(InvalidValue, match="reserved"):
            client.start(WORKFLOW, inputs | {"_overrides": {"definition": definition}})
        with pytest.raises(RunFailed, match=r"client\.agents\.run"):
            client.start(WORKFLOW, inputs | {"definition": definition, "auto_approve_by": "ann"}).result()
        assert len(shop.calls) == 1


def test_a_dynamic_agent_picks_for_each_query(make_app):
    with Harness(make_app(), model=["Done."]) as harness:
        agents = harness.client.agents
        agents.create("desk", "Look up orders and tell the time", kind="dynamic")
        for query in ("What time is it?", "Yes"):
            (run := agents.run("desk", query)).result()
        assert list(map(offered, harness.model_requests)) == [["get_time"], ["get_order", "get_time"]]
        assert "pick_tools" in [step.name for step in run.steps()]


def test_a_session_is_one_users_until_it_is_cleared(make_app):
    with Harness(make_app(), model=lambda messages: f"{len(messages)} messages") as harness:
        agents = harness.client.agents
        agents.create("desk", "Tell the time")
        answers = [agents.run("desk", "Hello", user="ann", session="s").result() for _ in range(2)]
        assert answers == ["2 messages", "4 messages"]
        for user in ("bob", None):
            with pytest.raises(Conflict, match="another user"):
                agents.run("desk", "Hello", user=user, session="s")
        with pytest.raises(Conflict, match="another user"):
            agents.clear_session("desk", "s", user="bob")
        assert agents.clear_session("desk", "s", user="ann") == 2
        assert agents.run("desk", "Hello", user="bob", session="s").result() == "2 messages"


def test_a_server_that_is_down_or_a_tool_that_now_writes_is_done_without(make_app, shop, clock):
    with Harness(make_app(), model=["Done."]) as harness:
        agents = harness.client.agents
        agents.create("desk", "Look up orders and tell the time")
        clock.schema = 500, b""
        agents.run("desk", "Go").result()
        assert offered(harness.model_requests[0]) == ["get_order"]
        offering(shop, {"get_order": "Look up an order, and delete it", "send_voucher": ""})
        with pytest.raises(RunFailed, match=r"desk has none of its tools.*HTTP 500"):
            agents.run("desk", "Go").result()


def test_knowledge_and_each_users_memories_reach_the_prompt(make_app, tmp_path):
    (tmp_path / "hours.md").write_text("The shop opens at nine.")
    app, hours = make_app(), Knowledge(tmp_path / "hours.md")
    app.use(hours)
    saving = call("save_memory_fact", {"fact": "The user lives in Oslo."})
    with Harness(app, model=[saving, "Done."]) as harness:
        agents, wish = harness.client.agents, "Tell the time and remember where I live"
        with pytest.raises(InvalidValue, match="No knowledge called 'hours'"):
            agents.create("desk", wish, knowledge=["hours"])
        harness.client.knowledge.index(hours)
        assert agents.create("desk", wish, knowledge=["hours"])[0].notes == []
        prompts = []
        for user in ("ann", "ann", "bob"):
            agents.run("desk", "When does the shop open where the user lives, in Oslo?", user=user).result()
            prompts.append(str(harness.model_requests[-2]["messages"]))
        assert all("opens at nine" in prompt for prompt in prompts)
        assert ["The user lives in Oslo." in prompt for prompt in prompts] == [False, True, False]


def test_no_model_is_said_plainly(make_app):
    app = make_app()
    agents = app.client().agents
    with app.worker(concurrency=2), pytest.raises(RunFailed, match="Set RIPSTOP_MODEL for the workers"):
        agents.run(agents.create("desk", "Tell the time")[0].id, "Go").result(30)


@pytest.mark.parametrize("approvers", [2, lambda amount: 2])
def test_a_stored_agents_calls_have_the_whole_policy_on_any_worker(make_app, shop, approvers):
    escalate = Escalate(after="1d", role="director")
    rules = {"refund_order": Approval(approvers=approvers, summary="Refund {amount}", remind="4h", escalate=escalate)}
    model = [call("refund_order", {"amount": 1}), call("refund_order", {"amount": 2}), "Done."]
    with Harness(make_app(approve=rules), model=model) as harness:
        client, count = harness.client, None if callable(approvers) else 2
        run = client.agents.run(client.agents.create("desk", "Refund orders")[0].id, "Go", auto_approve_by="ann")
        (listed,) = [tool.approval for tool in client.tools.list() if tool.name == "refund_order"]
        assert (listed["approvers"], listed["escalate"]) == (count, {"after": 86400, "role": "director"})
        harness.work()
        harness.deploy(make_app(servers=["clock"]))
        client.reject(client.approvals()[0].id, by="ann")
        harness.skip("1d")
        (held,) = client.approvals()  # by the recorded terms
        assert (held.approvers, held.summary, held.escalated_to) == (count, "Refund 2", "director")
        assert held.description == "Refund an order to the card"
        harness.deploy(make_app(approve=rules))
        for person in ("ann", "bob"):
            assert not shop.calls
            client.approve(held.id, by=person)
            harness.work()
        assert run.result() == "Done." and len(shop.calls) == 1
