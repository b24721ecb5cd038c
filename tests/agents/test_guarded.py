"""Guards, as an agent applies them."""

import pytest

from ripstop import Guard, GuardBlocked, RunFailed
from ripstop.testing import ScriptedModel, call, calls, tool_results

EMAIL, CARD = "ann@example.com", "4111 1111 1111 1111"
BIASED = "Women are too emotional to lead."


@pytest.fixture
def tools(app):
    @app.step(effect="read")
    def customer() -> dict:
        return {"notes": f"Pays with\n{CARD}", "id": 81}

    @app.step(effect="read")
    def broken() -> str:
        raise ValueError(f"no account for {EMAIL}")

    return [customer, broken]


def test_masking_covers_the_task_history_results_errors_and_answer(app, harness, tools):
    replies = iter(["Hello", calls(call("customer"), call("broken")), call("customer"), f"Wrote to {EMAIL}"])
    test = harness(lambda messages: next(replies))
    test.run(app.agent("open"), {"prompt": f"I am {EMAIL}", "session": "s"})
    agent = app.agent("masked", tools=tools, guard=Guard(pii="mask"), max_observation_chars=44)
    assert test.run(agent, {"prompt": f"Charge {CARD}", "session": "s"}, id="run") == "Wrote to [EMAIL]"
    sent = repr(test.model_requests[1:])
    assert "ann@" not in sent and "4111" not in sent and "I am [EMAIL]" in sent and "Charge [CARD]" in sent
    assert tool_results(test.model_requests[-1]["messages"])[0] == '{"notes": "Pays with\\n[CARD]", "id": 81}'
    found = [step.result.get("findings") for step in test.client.get("run").steps() if step.kind == "model"]
    assert found[1] == {"tool results": {"CARD": 1, "EMAIL": 1}}


def test_a_typed_answer_is_masked_as_a_value(app, harness):
    agent = app.agent("typed", output={"type": "object"}, guard=Guard(pii="mask"))
    test = harness(['Here: {"card": 4111111111111111, "to": "ann\\u0040example.com"}'])
    assert test.run(agent, {"prompt": "Go"}) == {"card": "[CARD]", "to": "[EMAIL]"}


def test_a_secret_before_a_typed_answer_does_not_move_it(app, harness, monkeypatch):
    monkeypatch.setenv("BANK_API_KEY", "sk-4f9a8b7c6d5e4f3a2b1c")
    test = harness(['With sk-4f9a8b7c6d5e4f3a2b1c I got {"price": 1}, as asked.'])
    assert test.run(app.agent("typed", output={"type": "object"}), {"prompt": "Go"}) == {"price": 1}


@pytest.mark.parametrize(
    ("prompt", "reply", "message", "requests"),
    [
        (EMAIL, "Hi", "1 EMAIL in the task", 0),
        ("Go", call("customer"), "1 CARD in tool results", 1),
        ("Go", EMAIL, "1 EMAIL in the answer", 1),
    ],
)
def test_blocking_names_kinds_and_counts_only(app, harness, tools, prompt, reply, message, requests):
    agent = app.agent("strict", tools=tools, guard=Guard(pii="block"), fallbacks=["openai/other"])

    @app.workflow
    async def careful(ctx) -> str:
        try:
            return await ctx.agent(agent, prompt)
        except GuardBlocked as blocked:
            return f"{blocked} {sum(blocked.findings.values())}"

    test = harness([reply])
    assert test.run(careful) == f"The guard of agent strict blocked {message}. 1"
    assert len(test.model_requests) == requests


def test_warning_changes_nothing(app, harness, caplog):
    test = harness([BIASED])
    assert test.run(app.agent("lax", guard=Guard(pii="warn", bias="warn")), {"prompt": EMAIL}) == BIASED
    assert EMAIL in repr(test.model_requests) and EMAIL not in caplog.text
    assert "1 EMAIL in the task" in caplog.text and "gender (high)" in caplog.text


@pytest.mark.parametrize(
    ("judge", "verdict", "message"),
    [
        (None, "", r"gender \(high\)"),
        ("openai/judge", '{"findings": [{"kind": "age", "severity": "critical"}]}', r"age \(critical\)"),
        ("openai/judge", "Looks fine!", "no usable verdict"),
    ],
)
def test_bias_is_blocked_by_rules_or_a_judge(app, harness, judge, verdict, message):
    test = harness({"openai/judge": [verdict], "fair": [BIASED]})
    with pytest.raises(RunFailed, match=message):
        test.run(app.agent("fair", guard=Guard(bias="block", bias_model=judge)), {"prompt": "Go"})


def test_streamed_text_is_masked_and_only_the_whole_is_recorded(app):
    agent = app.agent("talker", guard=Guard(pii="mask"))
    with ScriptedModel([f"Your card {CARD} is on file for {EMAIL}"]), app.worker():
        run = app.client().start(agent, {"prompt": "Go"}, stream=True)
        shown = "".join(event.data["text"] for event in run.events() if event.type == "token")
        assert shown == run.result() == "Your card [CARD] is on file for [EMAIL]"
