"""An agent as another agent's tool."""

from ripstop import App, Budget
from ripstop.testing import call, calls, tool_results

GO = {"prompt": "Go"}


def told(test):
    return tool_results(test.model_requests[-1]["messages"])


def ask(agent, prompt="Help"):
    return call(agent, {"prompt": prompt})


def test_a_delegate_waits_for_approval_and_outlasts_its_removal(app, harness):
    paid = []

    def declare(app, with_clerk):
        @app.step(approval=True)
        def refund(order: str) -> str:
            paid.append(order)
            return "paid"

        clerk = app.agent("clerk", instructions="Pays.\n\nBe exact.", tools=[refund], output=list[int])
        return app.agent("desk", tools=[refund, clerk][: 1 + with_clerk])

    desk = declare(app, with_clerk=True)
    pay = [call("refund", {"order": order}) for order in ("81", "82")]
    test = harness({"desk": [ask("clerk"), calls(*pay), ask("clerk"), "Done"], "clerk": [pay[0], "So: [81]"]})
    run = test.start(desk, GO)
    test.work()
    [approval] = test.client.approvals()
    assert approval.step == "desk#1/clerk#1/refund#1"
    test.client.approve(approval.id, by="manager")
    test.work()
    declare(later := App(), with_clerk=False)
    test.deploy(later)
    test.client.approve(test.client.approvals()[0].id, by="manager")
    assert (run.result(), paid) == ("Done", ["81", "82"])
    assert test.model_requests[0]["tools"][1]["function"]["description"] == "Pays."
    answer, repeat, _, gone = told(test)
    assert answer == "[81]" and "not made again" in repeat and "no longer available" in gone


def test_a_delegates_failure_is_a_tool_error(app, harness):
    poor, mute = app.agent("poor", budget=Budget(tokens=5)), app.agent("mute")
    script = [calls(ask("poor"), ask("mute"), ask("mute", " "), call("mute")), "Done"]
    test = harness({"desk": script, "mute": ["", "", ""]})
    assert test.run(app.agent("desk", tools=[poor, mute]), GO) == "Done"
    for expected, result in zip(["budget", "no usable answer", "is empty", "required"], told(test), strict=True):
        assert expected in result


def test_a_delegate_spends_its_callers_budget(app, harness):
    desk = app.agent("desk", tools=[app.agent("clerk")], budget=Budget(calls=2))
    test = harness({"desk": [ask("clerk"), "Done"], "clerk": ["Yes"]})
    run = test.start(desk, GO)
    assert (run.wait(), len(test.model_requests)) == ("failed", 2)


def test_agents_nest_five_deep(app, harness):
    agent = app.agent("level7")
    for level in reversed(range(7)):
        agent = app.agent(f"level{level}", tools=[agent])

    def passes_on(messages):
        task = messages[0]["content"]
        return (tool_results(messages) or [ask(f"level{int(task) + 1}", str(int(task) + 1))])[0]

    test = harness(passes_on)
    assert "at most 5 deep" in test.run(agent, {"prompt": "0"})
    assert len(test.model_requests) == 12
