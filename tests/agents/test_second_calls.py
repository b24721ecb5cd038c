"""A model's second call of a tool that has an approval rule and no key reaches a person, whatever `when` says."""

from decimal import Decimal

import pytest

from ripstop import Approval
from ripstop.kernel import codec
from ripstop.sessions import store as sessions
from ripstop.testing import call, calls
from ripstop.tools import Http, RestServer
from tests.support.loopback import Network
from tests.support.tool_servers import RestMock

GO = {"prompt": "Go"}
RULE = Approval(when=lambda amount: amount > 200, role="manager", editable=["amount"])


@pytest.fixture
def paid():
    return []


@pytest.fixture
def declare(app, paid):
    def declared(approval=RULE, **options):
        @app.step(approval=approval, **options)
        def refund(order: str, amount: Decimal) -> str:
            paid.append(amount)
            return "paid"

        return refund

    return declared


def refund_of(amount, order="81"):
    return call("refund", {"order": order, "amount": amount})


def in_order(*replies):
    """A scripted model that goes on from one conversation to the next."""
    left = list(replies)
    return lambda messages: left.pop(0)


def test_a_payment_that_is_split_in_one_reply_is_held_from_its_second_part(app, harness, declare, paid):
    desk = app.agent("desk", tools=[declare()])
    test = harness([calls(refund_of(200), refund_of(199), refund_of(101)), "Done"])
    run = test.start(desk, GO)
    second, third = sorted(test.client.approvals(), key=lambda each: each.step)
    assert paid == [200] and (third.role, third.editable) == ("manager", ["amount"])
    assert '"amount": 200' in second.reason and '"amount": 200' in third.reason and '"amount": 199' in third.reason
    test.client.approve(second.id, by="ada")
    test.client.reject(third.id, by="ada")
    assert run.result() == "Done" and paid == [200, 199]


def test_the_approver_sees_what_became_of_the_earlier_call(app, harness, declare):
    desk = app.agent("desk", tools=[declare()])
    test = harness([refund_of(500), refund_of(100), "Done"])
    run = test.start(desk, GO)
    test.client.approve(test.client.approvals()[0].id, by="ada", edit={"amount": "150"})
    test.work()
    (held,) = test.client.approvals()
    assert held.reason.splitlines()[1] == (
        '{"order": "81", "amount": 500} was edited to {"amount": "150"} and was done '
        f"(step desk#1/refund#1 of run {run.id})"
    )


@pytest.mark.parametrize(
    ("step", "agent"),
    [
        ({"key": "refund:{order}"}, {}),
        ({}, {"repeatable": ["refund"]}),
        ({"approval": None}, {}),
        ({"effect": "read"}, {}),
    ],
)
def test_other_tools_are_called_again_unasked(app, harness, declare, paid, step, agent):
    desk = app.agent("desk", tools=[declare(**step)], **agent)
    assert harness([refund_of(10, "81"), refund_of(20, "82"), "Done"]).run(desk, GO) == "Done"
    assert paid == [10, 20]


def test_a_smaller_call_for_a_rejected_key_is_held_too(app, harness, declare, paid):
    desk = app.agent("desk", tools=[declare(key="refund:{order}")])
    test = harness([refund_of(500), refund_of(200), "Done"])
    test.start(desk, GO)
    test.client.reject(test.client.approvals()[0].id, by="ada")
    test.work()
    (held,) = test.client.approvals()
    assert (paid, held.role) == ([], "manager")


def test_a_call_that_was_never_made_is_no_first_call(app, harness, declare, paid):
    desk = app.agent("desk", tools=[declare()])
    assert harness([refund_of("lots"), refund_of(20), "Done"]).run(desk, GO) == "Done"
    assert paid == [20]


def test_a_session_remembers_a_call_past_the_turns_that_a_model_sees(app, harness, declare, paid):
    desk = app.agent("desk", tools=[declare()], context_tokens=1)
    test = harness(in_order(refund_of(45), "Done", "Hi", refund_of(46), "Done", refund_of(47), "Done", refund_of(45)))
    first = test.start(desk, GO | {"session": "c81"})
    for inputs in ({"session": "c81"}, {"session": "other"}, {"session": "c81", "user": "bo"}):
        test.run(desk, GO | inputs)
    test.start(desk, GO | {"session": "c81"})
    (held,) = test.client.approvals()
    assert paid == [45, 46, 47] and f"was done (step desk#1/refund#1 of run {first.id})" in held.reason


def test_a_call_by_an_inner_agent_counts_in_later_turns(app, harness, declare, paid):
    refund = declare()
    desk = app.agent("desk", tools=[refund, app.agent("clerk", tools=[refund])])
    test = harness(in_order(call("clerk", GO), refund_of(45), "Paid", "Done", refund_of(45)))
    test.run(desk, GO | {"session": "c81"})
    assert test.start(desk, GO | {"session": "c81"}).status() == "paused" and paid == [45]


def test_a_turn_of_format_1_counts_by_its_messages(app, harness, declare, paid, monkeypatch):
    desk, store = app.agent("desk", tools=[declare()]), sessions._end
    test = harness(in_order(refund_of("lots"), refund_of(45), "Done", "Hello", refund_of(45)))

    def as_released(journal, claim, name, turn, content, user):
        store(journal, claim, name, turn, codec.dumps(codec.loads(content)["messages"]), user)

    with monkeypatch.context() as patch:
        patch.setattr(sessions, "_end", as_released)
        test.run(desk, GO | {"session": "c81"})
    test.run(desk, GO | {"session": "c81"})
    test.start(desk, GO | {"session": "c81"})
    (held,) = test.client.approvals()
    assert paid == [45] and held.reason.splitlines()[1:] == ['{"order": "81", "amount": 45} gave "paid"']


def test_a_servers_second_call_can_be_edited_by_its_own_schema(app, harness):
    with RestMock("pay") as bank:
        desk = app.agent("desk", tools=[RestServer("bank", bank.url, approve={"pay": RULE})])
        test = harness([call("pay", {"amount": 1}), call("pay", {"amount": 2})])
        test.start(desk, GO)
    (held,) = test.client.approvals()
    assert len(bank.calls) == 1 and held.schema["properties"] == {"amount": {"type": "number"}}


def test_the_reads_of_an_http_tool_are_neither_counted_nor_held(app, harness, monkeypatch):
    site = (network := Network(monkeypatch)).site()
    rule = {"shop": Approval(when=lambda path: path == "/all")}
    shop = Http("shop", site.url, methods="GET, POST", approve=rule, allow_http=True, allow_private="127.0.0.1")
    asked = [("GET", "/a"), ("POST", "/b"), ("GET", "/c"), ("POST", "/d")]
    desk = app.agent("desk", tools=[shop])
    try:
        run = harness([call("shop", {"method": method, "path": path}) for method, path in asked]).start(desk, GO)
    finally:
        network.close()
    assert run.status() == "paused" and [(each.method, each.path) for each in site.requests] == asked[:3]
