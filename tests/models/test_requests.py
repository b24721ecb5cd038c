"""What hosted providers are known to refuse or misread is not sent to them, or is sent again without it."""

import copy
import json
import os

import pytest
from jsonschema import Draft202012Validator

from ripstop.models.completion import complete
from ripstop.models.failures import ModelError
from ripstop.models.library import load_litellm
from ripstop.models.requests import spelled_out
from ripstop.testing import call, http_error
from ripstop.testing.loopback import Response
from tests.support.provider_mocks import THINKING, AnthropicMock, GeminiMock, OpenAIMock, ResponsesMock

HELLO = [{"role": "user", "content": "Hello"}]
PAIR = {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "string"}], "minItems": 2, "maxItems": 2}
STALE = "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def tools(parameters):
    return [{"type": "function", "function": {"name": "track", "description": "Track.", "parameters": parameters}}]


def test_optional_parameters_stay_optional_on_the_responses_api():
    with ResponsesMock(["Hi"]) as mock:
        complete(mock.model, HELLO, tools=tools({"type": "object", "properties": {"fee": {"type": "number"}}}))
    assert mock.requests[0].body["tools"][0]["strict"] is False


def test_openai_is_given_properties_and_items():
    with OpenAIMock(["Hi"]) as mock:
        answer = {"type": "object", "properties": {"ids": {"type": "array"}}}
        complete(mock.model, HELLO, tools=tools({"type": "object"}), output_schema=answer)
    sent = mock.requests[0].body
    assert sent["tools"][0]["function"]["parameters"] == {"type": "object", "properties": {}}
    assert sent["response_format"]["json_schema"]["schema"]["properties"] == {"ids": {"type": "array", "items": {}}}


def test_gemini_is_not_told_that_a_tuple_holds_objects():
    with GeminiMock(["Hi"]) as mock:
        complete(mock.model, HELLO, tools=tools({"type": "object", "properties": {"line": PAIR}}))
    [declared] = mock.requests[0].body["tools"][0]["function_declarations"]
    assert declared["parameters"]["properties"]["line"]["items"]["anyOf"] == PAIR["prefixItems"]


def test_arrays_get_items_at_any_depth_and_values_are_left_alone():
    schema = {
        "properties": {
            "items": {"anyOf": [{"type": ["array", "null"]}, True], "default": {"type": "array"}},
            "older": {"type": "array", "items": [{"type": "number"}, {"type": "number"}]},
        },
        "$defs": {"Line": PAIR},
    }
    before = copy.deepcopy(schema)
    sent = spelled_out(schema)
    Draft202012Validator.check_schema(sent)
    assert sent["properties"] == {
        "items": {"anyOf": [{"type": ["array", "null"], "items": {}}, True], "default": {"type": "array"}},
        "older": {"type": "array", "prefixItems": [{"type": "number"}] * 2, "items": {"type": "number"}},
    }
    assert sent["$defs"]["Line"] == PAIR | {"items": {"anyOf": PAIR["prefixItems"]}}
    assert schema == before


@pytest.mark.parametrize(
    ("provider", "model", "sent"),
    [
        (OpenAIMock, "gpt-5", None),
        (OpenAIMock, "o3", None),
        (AnthropicMock, "claude-opus-4-7", None),
        (AnthropicMock, "claude-haiku-4-5", 0.2),
    ],
)
def test_a_temperature_goes_only_to_models_that_take_one(provider, model, sent):
    with provider(["Hi"]) as mock:
        assert complete(model, HELLO, temperature=0.2)["message"]["content"] == "Hi"
    assert [each.body.get("temperature") for each in mock.requests] == [sent]


def test_a_server_that_refuses_a_temperature_is_asked_without():
    refusal = "Unsupported value: 'temperature' does not support 0.2 with this model."
    with OpenAIMock([http_error(400, refusal), "Hi"]) as mock:
        assert complete(mock.model, HELLO, temperature=0.2)["message"]["content"] == "Hi"
    assert [each.body.get("temperature") for each in mock.requests] == [0.2, None]


@pytest.mark.parametrize("on_text", [None, len], ids=["whole", "streamed"])
def test_thinking_that_is_refused_as_stale_is_left_out(on_text):
    with AnthropicMock([call("track", {}), http_error(400, STALE), "Shipped."]) as mock:
        asked = complete(mock.model, HELLO, tools=tools({}))["message"]
        history = [*HELLO, asked, {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": "Sent"}]
        assert complete(mock.model, history, tools=tools({}), on_text=on_text)["message"]["content"] == "Shipped."
    assert [THINKING["thinking"] in json.dumps(each.body) for each in mock.requests[1:]] == [True, False]


def test_a_refusal_that_no_change_cures_is_final():
    with AnthropicMock(lambda _: http_error(400, STALE)) as mock, pytest.raises(ModelError, match="signature"):
        complete(mock.model, [*HELLO, {"role": "assistant", "content": "Hi", "thinking_blocks": [THINKING]}, *HELLO])
    assert len(mock.requests) == 2


def test_a_request_larger_than_a_minutes_allowance_must_shrink_and_not_wait():
    refusal = "Request too large for gpt-4o in organization org-1 on tokens per min (TPM): Limit 300, Requested 450."
    with OpenAIMock([http_error(429, refusal)]) as mock, pytest.raises(ModelError) as raised:
        complete(mock.model, HELLO)
    assert (raised.value.details["context_window"], raised.value.details["transient"]) == (True, False)


def test_cached_input_costs_its_own_price():
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 8000, "cache_creation_input_tokens": 1000}
    reply = {"id": "msg_1", "model": "claude-haiku-4-5", "stop_reason": "end_turn", "content": []}
    with AnthropicMock(Response(reply | {"usage": usage | {"output_tokens": 1000}})) as mock:
        counted = complete(mock.model, HELLO)["usage"]
    assert (counted["input_tokens"], counted["usd"]) == (10_000, "0.00805")


def test_litellm_stays_offline_after_the_environment_is_put_back():
    load_litellm()
    del os.environ["LITELLM_OFFLINE_MODE"]
    load_litellm()
    assert os.environ["LITELLM_OFFLINE_MODE"] == "true"
