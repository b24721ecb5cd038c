"""What a model is sent: windows, caps, sessions and transforms."""

import asyncio
import json

import pytest

from ripstop import RunFailed, UsageError
from ripstop.agents.conversation import Conversation
from ripstop.agents.steps import AgentHandle, AgentSteps
from ripstop.models.tokens import estimate
from ripstop.testing import call, calls, tool_results
from ripstop.testing.scripted_model import too_long

GO = {"prompt": "Go"}


@pytest.fixture
def page(app):
    @app.step(effect="read")
    def page(number: int, size: int = 400) -> str:
        return f"<page {number}>" + "." * size

    return page


def in_order(*replies):
    remaining = iter(replies)
    return lambda messages: next(remaining)


def texts(request):
    return [message.get("content") for message in request["messages"]]


@pytest.mark.parametrize("window", [300, 700, 1100])
def test_a_window_keeps_the_task_and_whole_pairs(app, harness, page, window):
    agent = app.agent("reader", instructions="Read.", tools=[page], context_tokens=window)
    rounds = [calls(*(call("page", {"number": 10 * turn + n}) for n in range(1 + turn % 2))) for turn in range(7)]
    test = harness(in_order(*rounds, "Done"))
    assert test.run(agent, GO) == "Done"
    system, task, *rest = texts(test.model_requests[-1])
    assert system.startswith("Read.") and "left out" in system and task == "Go"
    assert "<page 60>" in rest[-1] and "<page 0>" not in repr(rest)
    assert window == 300 or all(estimate(each["messages"]) <= window for each in test.model_requests)


def test_a_long_result_is_cut_for_the_model_and_kept_in_the_journal(app, harness, page):
    test = harness([call("page", {"number": 1, "size": 100_000}), "Done"])
    for name, options, shown in [("usual", {}, 40_000), ("brief", {"max_observation_chars": 50}, 50)]:
        test.run(app.agent(name, tools=[page], **options), GO, id=name)
        [told] = tool_results(test.model_requests[-1]["messages"])
        assert told.index("\n[Cut here") == shown
        assert len(test.client.get(name).steps()[2].result) == 100_008


def test_a_context_window_error_narrows_the_window_for_good(app, harness, page):
    script = in_order(*(call("page", {"number": n, "size": 9000 if n == 0 else 1500}) for n in range(6)), "Done")
    refused = []

    def small_model(messages):
        return refused.append(1) or too_long() if len(json.dumps(messages)) > 4000 else script(messages)

    test = harness(small_model)
    assert test.run(app.agent("reader", tools=[page]), GO) == "Done"
    assert len(refused) == 2 and "<page 5>" in texts(test.model_requests[-1])[-1]


def test_a_task_that_no_window_can_hold_goes_to_the_next_model_or_fails(app, harness):
    test = harness({"openai/small": [too_long()], "openai/large": ["Done"]})
    assert test.run(app.agent("two", model="openai/small", fallbacks=["openai/large"]), GO) == "Done"
    with pytest.raises(RunFailed, match="context length"):
        test.run(app.agent("one", model="openai/small"), GO)
    assert len(test.model_requests) == 3


def test_a_session_lasts_across_runs_and_is_stored_once(app, harness, page):
    agent = app.agent("reader", tools=[page])
    look = call("page", {"number": 1, "size": 0}, id="same")
    test = harness(in_order(look, "One", look, "Two", "Other"))
    test.run(agent, {"prompt": "First", "session": "ann"})
    test.run(agent, {"prompt": "Second", "session": "ann"}, id="second")
    test.run(agent, {"prompt": "Third", "session": "bob"})
    assert texts(test.model_requests[3]) == ["First", None, "<page 1>", "One", "Second", None, "<page 1>"]
    assert texts(test.model_requests[4]) == ["Third"]
    assert "First" not in repr([(step.input, step.result) for step in test.client.get("second").steps()])


def test_a_window_drops_a_sessions_oldest_turns_whole(app, harness):
    agent = app.agent("talker", context_tokens=400)
    test = harness(lambda messages: "Noted")
    for n in range(4):
        test.run(agent, {"prompt": f"{n}" + "." * 500, "session": "ann"})
    assert [text[0] for text in texts(test.model_requests[-1])[1:]] == ["2", "N", "3"]


def test_a_cancelled_turn_frees_its_session_and_leaves_whole_pairs(app, harness):
    @app.step
    def notify() -> str:
        return "notified"

    @app.step(approval=True)
    def refund() -> str:
        return "paid"

    agent = app.agent("desk", tools=[notify, refund])
    test = harness(in_order(calls(call("notify"), call("refund")), "Sorry"))
    first = test.start(agent, {"prompt": "Refund", "session": "ann"})
    test.work()
    second = test.start(agent, {"prompt": "Well?", "session": "ann"})
    test.skip("1h")
    assert (first.status(), second.status(), len(test.model_requests)) == ("paused", "sleeping", 1)
    first.cancel()
    assert (second.result(), first.status()) == ("Sorry", "cancelled")
    task, _, done, undone, ending, question = texts(test.model_requests[-1])
    assert (task, done, question) == ("Refund", "notified", "Well?")
    assert "cancelled" in undone and "before an answer" in ending


def test_a_turn_that_times_out_or_runs_out_leaves_whole_pairs(app, harness):
    @app.step(approval=True)
    def refund() -> str:
        return "paid"

    patient, hasty = app.agent("patient", tools=[refund]), app.agent("hasty", tools=[refund], max_turns=1)

    @app.workflow
    async def desk(ctx) -> str:
        for agent in (patient, hasty):
            await asyncio.gather(asyncio.wait_for(ctx.agent(agent, "Go", session="s"), 60), return_exceptions=True)
        return await ctx.agent(patient, "Well?", session="s")

    test = harness(in_order(call("refund"), call("refund"), "Sorry"))
    run = test.start(desk)
    test.skip("2m")
    assert run.result() == "Sorry"
    cancelled, unmade = tool_results(test.model_requests[-1]["messages"])
    assert "cancelled" in cancelled and "not made" in unmade


@pytest.mark.parametrize(
    ("pick", "reshape"),
    [
        (".ticket", "{cents: (.price * 100)}"),
        (lambda all: all["ticket"], lambda quote: {"cents": quote["price"] * 100}),
    ],
)
def test_transforms_pick_the_task_and_reshape_the_answer(app, harness, pick, reshape):
    agent = app.agent("quoter", input_jq=pick, output={"type": "object"}, output_jq=reshape)
    test = harness(['{"price": 3}'])
    assert test.run(agent, {"prompt": {"ticket": {"item": "cup"}, "secret": "plans"}}) == {"cents": 300}
    assert texts(test.model_requests[0])[1:] == ['{"item": "cup"}']


def test_a_bad_filter_fails_when_declared_and_an_empty_task_before_any_call(app, harness):
    with pytest.raises(UsageError, match="input_jq= of wrong"):
        app.agent("wrong", input_jq=".[")
    test = harness(["Done"])
    with pytest.raises(RunFailed, match="picked nothing"):
        test.run(app.agent("picky", input_jq=lambda all: all.get("ticket")), {"prompt": {}})
    assert not test.model_requests


def test_one_set_of_steps_serves_agents_defined_by_data(app, harness):
    parts = {name: app.agent(name, instructions=f"Be {name}.")._code for name in ("kind", "brief")}
    steps = AgentSteps("any", parts.__getitem__)
    for step in steps.all:
        app.registry.add_step(step)

    @app.workflow
    async def script(ctx, name: str) -> str:
        with ctx.scope(name):
            handle = AgentHandle(name, steps, parts[name].toolbox, definition=name)
            return (await Conversation(ctx, handle).answer("cups")).value

    test = harness(lambda messages: messages[0]["content"])
    assert [test.run(script, {"name": name}) for name in parts] == [f"Be {name}." for name in parts]
