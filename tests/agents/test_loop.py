"""The ReAct loop on a real worker, through the real LiteLLM, with a scripted model."""

import threading
from decimal import Decimal

import pytest
from pydantic import BaseModel

from ripstop import RunFailed, TurnLimitReached, UsageError
from ripstop.testing import ScriptedModel, call, calls, http_error, say, tool_results
from ripstop.testing.scripted_model import Reply

GO = {"prompt": "Go"}


class Quote(BaseModel):
    price: Decimal


@pytest.fixture
def doubled():
    return []


@pytest.fixture
def double(app, doubled):
    @app.step
    def double(number: int) -> int:
        """Double a number."""
        doubled.append(number)
        if number < 0:
            raise ValueError("no negatives")
        return 2 * number

    return double


def steps(app, kind):
    return [step for step in app.client().get("run").steps() if step.kind == kind]


def told(model):
    return tool_results(model.requests[-1]["messages"])


def test_calls_run_in_parallel_and_come_back_in_order(app):
    together = threading.Barrier(3, timeout=30)

    @app.step(effect="read")
    def shout(word: str) -> str:
        """Shout a word."""
        together.wait()
        return word.upper()

    agent = app.agent("crier", instructions="Be loud.", tools=[shout], temperature=0)
    with ScriptedModel([calls(*(call("shout", {"word": word}) for word in "abc")), "Done"]) as model:
        assert app.run(agent, GO, id="run") == "Done"
    first = model.requests[0]
    assert first["messages"] == [{"role": "system", "content": "Be loud."}, {"role": "user", "content": "Go"}]
    assert (first["temperature"], first["tools"][0]["function"]["description"]) == (0, "Shout a word.")
    assert told(model) == ["A", "B", "C"]
    assert [step.name for step in steps(app, "tool")] == ["shout"] * 3


def test_bad_calls_go_back_to_the_model(app, double, doubled):
    mistakes = {
        "Did you mean 'double'": call("dou ble", {"number": 1}, id=""),
        "not valid JSON": call("double", '{"number": ', id="twin"),
        "cannot be stored": call("double", '{"number": NaN}', id="twin"),
        "must be a JSON object": call("double", "[1]"),
        "number: Input should be a valid integer": call("double", {"number": "many"}),
        "it is required": call("double", ""),
        "ValueError: no negatives": call("double", {"number": -1}),
    }
    cut = calls(call("double", {"number": 5}), finish_reason="length")
    with ScriptedModel([calls(*mistakes.values()), cut, call("double", {"number": 2}, id="twin"), "4"]) as model:
        assert app.run(app.agent("adder", tools=[double]), GO) == "4"
    assert doubled == [-1, 2]
    for expected, result in zip([*mistakes, "cut off", "4"], told(model), strict=True):
        assert expected in result
    messages = model.requests[-1]["messages"]
    asked = [each for message in messages for each in message.get("tool_calls", [])]
    ids = [each["id"] for each in asked]
    assert all(ids) and len(set(ids)) == 9
    assert ids == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    assert asked[1]["function"]["arguments"] == "{}"


def test_awkward_results_reach_the_model(new_app):
    app = new_app(max_payload="64KB")

    @app.step
    def garbled() -> str:
        return "a\ud800b\0c"

    @app.step
    def huge() -> str:
        return "x" * 100_000

    with ScriptedModel([calls(call("garbled"), call("huge")), "Done"]) as model:
        app.run(app.agent("reader", tools=[garbled, huge]), GO, id="run")
    assert told(model)[0] == "a\ufffdb\ufffdc"
    assert "was done and must not be repeated" in told(model)[1]
    assert steps(app, "tool")[0].result == "a\ud800b\0c"


def test_the_last_turn_starts_no_effect(app, double, doubled):
    agent = app.agent("looper", tools=[double], max_turns=3)

    @app.workflow
    async def careful(ctx) -> str:
        try:
            return await ctx.agent(agent, "Go")
        except TurnLimitReached as limit:
            return str(limit)

    with ScriptedModel(lambda messages: call("double", {"number": len(messages)})) as model:
        assert "limit of 3 turns" in app.run(careful)
    assert (len(model.requests), len(doubled)) == (3, 2)


@pytest.mark.parametrize(
    ("output", "expected"),
    [(Quote, Quote(price=Decimal("9.5"))), ({"type": "object", "required": ["price"]}, {"price": 9.5})],
)
def test_an_answer_is_validated_and_asked_for_again(app, output, expected):
    with ScriptedModel(["About ten.", "{}", 'Here:\n```json\n{"price": 9.5}\n```']) as model:
        assert app.run(app.agent("quoter", output=output), GO) == expected
    messages = model.requests[-1]["messages"]
    assert "price" in messages[0]["content"] and "price" in messages[-1]["content"]


def test_asking_again_is_bounded(app):
    script = [say(""), say("It is", finish_reason="length"), say(" "), "Too late"]
    with ScriptedModel(script), pytest.raises(RunFailed, match="no usable answer"):
        app.run(app.agent("mute"), GO)


def test_passing_errors_are_retried_as_new_steps(app):
    replies = iter([http_error(429, retry_after=0.25), Reply(), "Done"])
    with ScriptedModel(lambda messages: next(replies)) as model:
        assert app.run(app.agent("patient"), GO, id="run") == "Done"
    assert [step.status for step in steps(app, "model")] == ["failed", "failed", "succeeded"]
    assert steps(app, "timer")[0].input == {"seconds": 0.25}
    assert model.requests[0] == model.requests[2]


@pytest.mark.parametrize(
    ("error", "tries"),
    [(http_error(503, retry_after=0), 7), (http_error(401), 1), (http_error(429, retry_after=86400), 1)],
)
def test_retries_are_bounded(app, error, tries):
    with ScriptedModel([error]) as model, pytest.raises(RunFailed, match="A scripted error"):
        app.run(app.agent("unlucky"), GO)
    assert len(model.requests) == tries


def test_a_missing_key_fails_the_run_at_once(app):
    with pytest.raises(RunFailed) as raised:
        app.run(app.agent("locked"), GO, id="run")
    assert raised.value.error.endswith("Model openai/scripted needs an API key. Set OPENAI_API_KEY.")
    assert len(app.client().get("run").steps()) == 1


def test_storage_grows_linearly_over_400_tool_calls(app):
    @app.step(effect="read")
    def page(number: int) -> str:
        return f"<page {number}>" + "." * 200

    script = [calls(*(call("page", {"number": 10 * turn + n}) for n in range(10))) for turn in range(40)]
    with ScriptedModel([*script, "Done"]) as model:
        app.run(app.agent("reader", tools=[page], max_turns=41), GO, id="run")
    assert len(told(model)) == 400
    stored = [repr((step.input, step.result)) for step in app.client().get("run").steps()]
    assert "".join(stored).count("<page 0>") == 1
    first, second = (sum(map(len, half)) for half in (stored[1:221], stored[221:441]))
    assert second < 1.05 * first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": [len]}, "@app.step"),
        ({"fallbacks": "openai/gpt-5"}, "a list of model names"),
        ({"guard": "mask"}, "Guard"),
        ({"max_turns": 0}, "1 or more"),
        ({"instruction": "Hi"}, "Did you mean 'instructions'"),
        ({"output": {"type": "text"}}, "not a valid JSON Schema"),
    ],
)
def test_a_wrong_definition_is_refused(app, options, message):
    with pytest.raises(UsageError, match=message):
        app.agent("wrong", **options)
