"""Requests through the real LiteLLM, to a scripted model."""

import time
from decimal import Decimal
from email.utils import formatdate

import pytest

from ripstop import App, UsageError
from ripstop.models.completion import complete
from ripstop.models.failures import ModelError
from ripstop.testing import ScriptedModel, http_error
from ripstop.testing.loopback import LoopbackServer, Response
from ripstop.testing.scripted_model import Reply

HELLO = [{"role": "user", "content": "Hello"}]


def failure(reply):
    with ScriptedModel([reply]) as scripted, pytest.raises(ModelError) as raised:
        complete(scripted.model, HELLO)
    assert len(scripted.requests) == 1
    return raised.value.details


def test_a_reply_has_its_usage_and_sends_no_option_that_was_left_out():
    with ScriptedModel(["Hi"]) as scripted:
        reply = complete(scripted.model, HELLO, temperature=None, max_tokens=7)
    assert reply["message"] == {"role": "assistant", "content": "Hi"}
    assert reply["usage"] == {"tokens": 10, "input_tokens": 9, "output_tokens": 1, "usd": None, "known": True}
    assert scripted.requests == [{"model": "scripted", "messages": HELLO, "max_tokens": 7}]


def test_a_priced_model_has_its_cost_as_decimal_text():
    with ScriptedModel(["Hi"]):
        usd = complete("openai/gpt-4o-mini", HELLO)["usage"]["usd"]
    assert 0 < Decimal(usd) < Decimal("0.001") and "E" not in usd


@pytest.mark.parametrize("status", [400, 401, 404, 408, 429, 500, 503])
def test_only_passing_errors_are_transient(status):
    assert failure(http_error(status))["transient"] == (status in (408, 429, 500, 503))


def test_spent_credit_is_not_transient():
    assert not failure(http_error(429, "You exceeded your current quota, please check your plan."))["transient"]


def test_no_choices_and_no_connection_are_transient(monkeypatch):
    assert failure(Reply())["transient"]
    with ScriptedModel([]) as stopped:
        pass
    for name, value in stopped.env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ModelError) as raised:
        complete(stopped.model, HELLO)
    assert raised.value.details["transient"]


def test_retry_after_is_seconds_or_a_date():
    def given(header):
        return failure(Reply(status=429, headers={"Retry-After": header}))["retry_after"]

    assert given("3") == 3
    assert 50 < given(formatdate(time.time() + 60, usegmt=True)) <= 60
    assert given("soon") is given("nan") is None


@pytest.mark.parametrize(
    ("model", "cause"),
    [(None, "RIPSTOP_MODEL"), ("openai/x", "OPENAI_API_KEY"), ("anthropic/x", "ANTHROPIC_API_KEY"), ("x", "provider")],
)
def test_an_agent_that_cannot_reach_a_model_says_why_in_one_line(model, cause):
    with pytest.raises(UsageError, match=cause) as raised:
        App().agent("helper", model=model).check_ready()
    assert "\n" not in str(raised.value)


def test_a_local_model_needs_no_key(monkeypatch):
    monkeypatch.setenv("RIPSTOP_MODEL", " ollama/llama3 ")
    assert App().agent("helper").check_ready() is None


@pytest.mark.parametrize("manner", ["refuses", "ignores"])
def test_a_server_that_cannot_stream_is_asked_for_whole_replies(monkeypatch, manner):
    streamed, pieces = [], []

    def answer(request):
        streamed.append(bool(request.body.get("stream")))
        if streamed[-1] and manner == "refuses":
            return Response({"error": {"message": "stream is not supported"}}, 400)
        return Response({"choices": [{"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}]})

    server = LoopbackServer(answer)
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    try:
        if manner == "ignores":  # which may have been billed, so the next try is another step
            with pytest.raises(ModelError, match="streamed nothing") as raised:
                complete(f"openai/{manner}", HELLO, on_text=pieces.append)
            assert raised.value.details["transient"]
        assert complete(f"openai/{manner}", HELLO, on_text=pieces.append)["message"]["content"] == "Hi"
    finally:
        server.stop()
    assert (streamed, pieces) == ([True, False], ["Hi"])
