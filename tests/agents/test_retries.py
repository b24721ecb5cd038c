"""Runs of agents that are retried after their provider or their budget failed them."""

import pytest

from ripstop import Budget, WouldRepeat
from ripstop.testing import ScriptedModel, call, http_error


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(app, paid):
    @app.step
    def refund(order: str) -> str:
        paid.append(order)
        return f"refunded {order}"

    return refund


def test_a_model_gets_all_its_tries_again_and_no_tool_is_called_twice(app, harness, refund, paid):
    agent = app.agent("desk", tools=[refund])
    kit = harness([call("refund", {"order": "81"}), *[http_error(503)] * 9, "Done"])
    run = kit.start(agent, {"prompt": "Go", "session": "chat"})
    assert run.wait() == "failed"
    assert run.retry_plan().effects == []
    run.retry()
    assert run.result() == "Done"
    assert paid == ["81"]
    (turn,) = kit.client.session_turns("chat")
    assert [message["role"] for message in turn.messages] == ["user", "assistant", "tool", "assistant"]
    assert turn.messages[-1]["content"] == "Done"


def test_an_agent_that_never_replied_takes_its_newest_instructions(app, new_app, harness):
    kit = harness([http_error(400), "Hello"])
    app.agent("desk", instructions="Old")
    run = kit.start("desk", {"prompt": "Go", "session": "chat"})
    assert run.wait() == "failed"
    (newer := new_app()).agent("desk", instructions="New")
    kit.deploy(newer)
    run.retry()
    assert run.result() == "Hello"
    assert kit.model_requests[-1]["messages"][0]["content"].startswith("New")
    assert kit.client.session("chat").turns == 1


def test_it_asks_first_if_the_session_has_gone_on(app, harness, refund):
    agent = app.agent("desk", tools=[refund])
    kit = harness([http_error(400), call("refund", {"order": "81"}), "Done"])
    asked = {"prompt": "Refund 81", "session": "chat", "user": "ann"}
    run = kit.start(agent, asked)
    assert run.wait() == "failed"
    assert kit.run(agent, asked) == "Done"
    with pytest.raises(WouldRepeat, match="a later turn of session chat"):
        run.retry()


def test_a_fork_stores_the_turn_that_it_finishes(app, refund):
    agent, client = app.agent("desk", tools=[refund]), app.client()
    with ScriptedModel([call("refund", {"order": "81"}), http_error(400), "Done"]), app.worker():
        run = client.start(agent, {"prompt": "Go", "session": "chat"})
        assert run.wait(60) == "failed"
        assert run.fork().result(60) == "Done"
    assert client.session_turns("chat")[-1].messages[-1]["content"] == "Done"


def test_a_run_that_spent_its_budget_goes_on_under_a_raised_one(app, new_app, harness, refund, paid):
    kit = harness([call("refund", {"order": "81"}), "Done"])
    app.agent("desk", tools=[refund], budget=Budget(calls=1))
    run = kit.start("desk", {"prompt": "Go"})
    assert run.wait() == "failed"
    (newer := new_app()).agent("desk", tools=[newer.step(refund.code.function)], budget=Budget(calls=2))
    kit.deploy(newer)
    run.retry()
    assert (run.result(), paid) == ("Done", ["81"])


def test_a_model_that_gave_no_usable_answer_is_asked_afresh(app, harness):
    agent = app.agent("desk", output=dict[str, int])
    replies = iter(["no", "no", "no", "no", '{"total": 5}'])
    run = harness(lambda messages: next(replies)).start(agent, {"prompt": "Go"})
    assert run.wait() == "failed"
    run.retry()
    assert run.result() == {"total": 5}
