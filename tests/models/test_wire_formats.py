"""Requests and errors through the real LiteLLM, against mocks of each provider's wire format."""

import json
import threading
from decimal import Decimal

import pytest

from ripstop import App
from ripstop.models.completion import complete
from ripstop.models.failures import ModelError
from ripstop.models.requests import portable
from ripstop.models.tokens import request_bound
from ripstop.testing import broken_off, call, calls, http_error, without_usage
from ripstop.testing.loopback import Response, event
from ripstop.testing.scripted_model import Reply
from tests.support.provider_mocks import (
    KEY,
    REASONING,
    SIGNATURE,
    THINKING,
    AnthropicMock,
    GeminiMock,
    OllamaMock,
    OpenAIMock,
    ResponsesMock,
)

HELLO = [{"role": "user", "content": "Hello"}]
ORDER = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
TOOLS = [{"type": "function", "function": {"name": "track", "description": "Track an order.", "parameters": ORDER}}]
TWO_CALLS = calls(call("track", {"id": "81"}), call("track", {"id": "82"}))
HOSTED = [OpenAIMock, ResponsesMock, AnthropicMock, GeminiMock]

every_provider = pytest.mark.parametrize("provider", [*HOSTED, OllamaMock])
both_ways = pytest.mark.parametrize("on_text", [None, len], ids=["whole", "streamed"])


def failure(provider, script, on_text=None):
    with provider(script) as mock, pytest.raises(ModelError) as raised:
        complete(mock.model, HELLO, on_text=on_text)
    assert len(mock.requests) == 1
    assert "\n" not in str(raised.value) and KEY not in str(raised.value)
    return raised.value.details


def flags(details):
    return {name for name, value in details.items() if value is True}


def with_results(message):
    results = [{"role": "tool", "tool_call_id": each["id"], "content": "Shipped"} for each in message["tool_calls"]]
    return json.loads(json.dumps([*HELLO, message, *results]))


@every_provider
def test_a_stream_gives_the_same_reply_and_both_cost_what_was_billed(provider):
    pieces = []
    with provider(["It comes on Monday, señor."]) as mock:
        whole, streamed = complete(mock.model, HELLO), complete(mock.model, HELLO, on_text=pieces.append)
    assert whole == streamed
    assert len(pieces) == 5 and "".join(pieces) == whole["message"]["content"] == "It comes on Monday, señor."
    usage = whole["usage"]
    assert (2 * usage["input_tokens"], 2 * usage["output_tokens"]) == (mock.input_tokens, mock.output_tokens)
    assert 2 * Decimal(usage["usd"]) == mock.spent_usd
    assert usage["known"] and usage["input_tokens"] <= request_bound(HELLO)


@every_provider
@both_ways
def test_parallel_calls_go_back_with_their_results(provider, on_text):
    with provider([TWO_CALLS, "Both shipped."]) as mock:
        message = complete(mock.model, HELLO, tools=TOOLS, on_text=on_text)["message"]
        answer = complete(mock.model, with_results(message), tools=TOOLS, on_text=on_text)["message"]
    asked = message["tool_calls"]
    assert [json.loads(each["function"]["arguments"]) for each in asked] == [{"id": "81"}, {"id": "82"}]
    assert len({each["id"] for each in asked}) == 2
    assert "Track an order." in json.dumps(mock.requests[0].body["tools"])
    assert (json.dumps(mock.requests[1].body).count("Shipped"), answer["content"]) == (2, "Both shipped.")
    check_provider_fields(mock)


def check_provider_fields(mock):
    sent = mock.requests[1].body
    if isinstance(mock, AnthropicMock):
        assert sent["messages"][1]["content"][0] == THINKING
        assert [block["type"] for block in sent["messages"][1]["content"]] == ["thinking", "tool_use", "tool_use"]
    if isinstance(mock, ResponsesMock):
        assert sent["input"][1] == REASONING
    if isinstance(mock, GeminiMock):
        assert [part.get("thoughtSignature") for part in sent["contents"][1]["parts"]] == [SIGNATURE, None]


@pytest.mark.parametrize("provider", [ResponsesMock, AnthropicMock, GeminiMock])
def test_provider_fields_survive_the_journal(provider):
    app = App()

    @app.step(effect="read")
    def track(id: str) -> str:
        return "Shipped"

    with provider([TWO_CALLS, "Both shipped."]) as mock:
        assert app.run(app.agent("helper", model=mock.model, tools=[track]), {"prompt": "Hi"}) == "Both shipped."
    check_provider_fields(mock)


@pytest.mark.parametrize(
    ("first", "second"), [(GeminiMock, AnthropicMock), (GeminiMock, OpenAIMock), (AnthropicMock, GeminiMock)]
)
def test_another_provider_gets_paired_calls_and_no_foreign_fields(first, second):
    with first([TWO_CALLS]) as mock:
        history = [portable(each) for each in with_results(complete(mock.model, HELLO, tools=TOOLS)["message"])]
    assert [each["id"] for each in history[1]["tool_calls"]] == [each["tool_call_id"] for each in history[2:]]
    with second([TWO_CALLS, "Both shipped."]) as mock:
        assert complete(mock.model, history, tools=TOOLS)["message"]["content"] == "Both shipped."
    sent = json.dumps(mock.requests[0].body)
    assert SIGNATURE[:10] not in sent and THINKING["thinking"] not in sent


@every_provider
@both_ways
def test_max_tokens_reaches_the_provider_and_a_cut_reply_says_so(provider, on_text):
    with provider(["word " * 50]) as mock:
        reply = complete(mock.model, HELLO, max_tokens=20, on_text=on_text)
    assert (reply["finish_reason"], reply["usage"]["output_tokens"]) == ("length", 20)


@every_provider
@both_ways
def test_calls_that_were_cut_off_say_so(provider, on_text):
    with provider([call("track", {"id": "8" * 200})]) as mock:
        assert complete(mock.model, HELLO, tools=TOOLS, max_tokens=20, on_text=on_text)["finish_reason"] == "length"


@every_provider
@pytest.mark.parametrize("reply", ["Half an answer", TWO_CALLS], ids=["text", "calls"])
def test_a_cut_stream_is_transient_and_may_be_billed(provider, reply):
    assert flags(failure(provider, [broken_off(reply)], len)) == {"transient"}


@every_provider
@both_ways
def test_a_rate_limit_names_its_delay_and_costs_nothing(provider, on_text):
    details = failure(provider, [http_error(429, "Rate limit reached.", retry_after=7)], on_text)
    assert (flags(details), details["status"], details["retry_after"]) == ({"transient", "unbilled"}, 429, 7)


@every_provider
@both_ways
def test_a_wrong_key_is_final_and_is_not_repeated(provider, on_text):
    text = f"Incorrect API key provided: {KEY}" if provider in HOSTED else "unauthorized"
    assert flags(failure(provider, [http_error(401, text)], on_text)) == {"unbilled"}


@every_provider
def test_an_outage_is_transient_and_may_be_billed(provider):
    assert flags(failure(provider, [http_error(529 if provider is AnthropicMock else 503)])) == {"transient"}


@every_provider
@both_ways
def test_no_connection_costs_nothing(provider, on_text, monkeypatch):
    with provider([]) as stopped:
        pass
    for name, value in stopped.env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ModelError) as raised:
        complete(stopped.model, HELLO, on_text=on_text)
    assert flags(raised.value.details) == {"transient", "unbilled"}


def test_a_timeout_may_be_billed():
    gave_up = threading.Event()
    with OpenAIMock(lambda _: gave_up.wait(30) and "Late") as mock, pytest.raises(ModelError) as raised:
        complete(mock.model, HELLO, timeout=0.1)
    gave_up.set()
    assert flags(raised.value.details) == {"transient"}


def test_spent_credit_is_final_but_geminis_quota_passes():
    quota = "You exceeded your current quota, please check your plan and billing details."
    assert flags(failure(OpenAIMock, [http_error(429, quota)])) == {"unbilled"}
    assert flags(failure(AnthropicMock, [http_error(400, "Your credit balance is too low.")])) == {"unbilled"}
    delay = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34s"}
    error = {"code": 429, "message": quota, "status": "RESOURCE_EXHAUSTED", "details": [delay]}
    details = failure(GeminiMock, Response({"error": error}, 429))
    assert (flags(details), details["retry_after"]) == ({"transient", "unbilled"}, 34)


@pytest.mark.parametrize(
    ("provider", "text"),
    [
        (OpenAIMock, "This model's maximum context length is 128000 tokens. However, your messages resulted in more."),
        (OpenAIMock, "Your input exceeds the context window of this model."),
        (OpenAIMock, "the request exceeds the available context size, try increasing it"),  # llama.cpp
        (AnthropicMock, "prompt is too long: 210000 tokens > 200000 maximum"),
        (GeminiMock, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."),
        (OllamaMock, "the input length exceeds the context length"),
    ],
)
@both_ways
def test_a_prompt_that_is_too_long_is_recognised(provider, text, on_text):
    assert flags(failure(provider, [http_error(400, text)], on_text)) == {"context_window", "unbilled"}


@every_provider
@both_ways
def test_an_empty_reply_is_empty_or_transient(provider, on_text):
    with provider([Reply()]) as mock:
        try:
            assert complete(mock.model, HELLO, on_text=on_text)["message"] == {"role": "assistant", "content": ""}
        except ModelError as error:
            assert flags(error.details) == {"transient"}


@every_provider
@both_ways
def test_a_reply_that_is_not_json_is_transient_and_may_be_billed(provider, on_text):
    details = failure(provider, Response(pieces=["<html>Bad gateway</html>\n"]), on_text)
    silent = on_text and provider is not ResponsesMock  # there LiteLLM itself reports a stream that never ended
    assert flags(details) == ({"transient", "silent"} if silent else {"transient"})


def test_an_error_inside_a_stream_may_be_billed():
    start = {"type": "message_start", "message": {"id": "msg_1", "usage": {"input_tokens": 9, "output_tokens": 1}}}
    error = {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down."}}
    assert flags(failure(AnthropicMock, Response(pieces=[event(start), event(error)]), len)) == {"transient"}


def test_a_whole_gemini_reply_without_usage_is_refused_by_litellm_and_may_be_billed():
    assert flags(failure(GeminiMock, [without_usage("Hi")])) == {"transient"}


@pytest.mark.parametrize(
    ("provider", "on_text"),
    [(OpenAIMock, None), (AnthropicMock, None), (OpenAIMock, len), (AnthropicMock, len), (GeminiMock, len)],
)
def test_missing_usage_is_unknown_and_not_free(provider, on_text):
    with provider([without_usage("Hi")]) as mock:
        reply = complete(mock.model, HELLO, on_text=on_text)
    assert (reply["message"]["content"], reply["usage"]["known"], reply["usage"]["usd"]) == ("Hi", False, None)


@every_provider
def test_a_schema_is_passed_on_only_where_it_cannot_stop_tool_calls(provider):
    answer = {"type": "object", "properties": {"days_to_go": {"type": "integer"}}, "required": ["days_to_go"]}
    with provider(['{"days_to_go": 2}']) as mock:
        for options in ({}, {"tools": TOOLS}):
            assert complete(mock.model, HELLO, output_schema=answer, **options)["message"]["content"] == mock.script[0]
        complete(mock.model, HELLO, output_schema={"type": "array"})
    assert ["days_to_go" in json.dumps(each.body) for each in mock.requests] == [
        True,
        issubclass(provider, OpenAIMock),
        False,
    ]
    assert not any("tool_choice" in each.body for each in mock.requests)
