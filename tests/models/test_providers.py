"""Names, prices and gateways."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from ripstop import UsageError
from ripstop.models.completion import complete
from ripstop.models.failures import ModelError
from ripstop.models.prices import highest_prices
from ripstop.models.providers import describe
from ripstop.testing import http_error
from tests.support.provider_mocks import AnthropicMock, OpenAIMock

HELLO = [{"role": "user", "content": "Hello"}]
PRICES = {"input-usd-per-million": 0.1, "output-usd-per-million": "3"}


@pytest.fixture
def keys(monkeypatch):
    for provider in ("OPENAI", "ANTHROPIC", "GEMINI"):
        monkeypatch.setenv(f"{provider}_API_KEY", "never-sent")


def save(gateways):
    Path("providers.json").write_text(json.dumps(gateways))


@pytest.mark.parametrize(
    ("name", "resolved"),
    [
        ("gemini-2.5-flash", "gemini/gemini-2.5-flash"),
        (" GPT-5 ", "openai/gpt-5"),
        ("OpenAI/gpt-5", "openai/gpt-5"),
        ("o3", "openai/o3"),
        ("claude-not-listed-yet", "anthropic/claude-not-listed-yet"),
        ("llama3", "ollama_chat/llama3"),
        ("gpt-oss:20b", "ollama_chat/gpt-oss:20b"),
        ("mistral:latest", "ollama_chat/mistral:latest"),
        ("ollama/mistral", "ollama_chat/mistral"),
    ],
)
def test_a_name_finds_its_provider(keys, name, resolved):
    info = describe(name)
    assert (info["model"], info["provider"]) == (resolved, resolved.partition("/")[0])


@pytest.mark.parametrize("name", ["", "openai", "openai/", "nobody/model", "llama"])
def test_an_unclear_name_is_refused(name):
    with pytest.raises(UsageError, match="provider"):
        describe(name)


def test_prices_are_the_highest_that_can_apply():
    listing = {
        "input_cost_per_token": 1e-6,
        "input_cost_per_token_priority": 9e-6,
        "cache_creation_input_token_cost_above_200k_tokens": 2.5e-6,
        "tiered_pricing": [{"output_cost_per_token": 4e-6}, {"output_cost_per_reasoning_token": 7e-6}],
    }
    assert highest_prices(listing) == ("0.0000025", "0.000007")
    assert highest_prices(listing | {"input_cost_per_request": 0.005}) == highest_prices({}) == (None, None)


def test_a_model_is_priced_unpriced_or_free(keys):
    prices = [describe(name)["output_usd"] for name in ("gpt-4o-mini", "openai/mine", "llama3", "gpt-oss:120b-cloud")]
    assert prices == ["0.0000006", None, "0", None]
    assert describe("gpt-4o-mini")["context_tokens"] == 128_000


def test_a_pinned_gateway_needs_no_file_and_holds_no_key(monkeypatch):
    monkeypatch.setenv("CORP_LOGIN", "corp-secret\n")
    with OpenAIMock(["Hi"]) as mock:
        fields = {"base-url": mock.url, "api-key-env": "CORP_LOGIN", "default-model": "team/big", "max-iterations": 4}
        save({"corp": fields | PRICES})
        info = json.loads(json.dumps(describe("Corp")))
        assert describe("corp/small")["model"] == "corp/small"
        Path("providers.json").unlink()
        assert describe("team/big", info["gateway"]) == info
        assert (info["model"], info["defaults"]) == ("corp/team/big", {"max_turns": 4})
        usd = Decimal(complete(info, HELLO)["usage"]["usd"])
        assert usd * 10**6 == mock.input_tokens * Decimal("0.1") + mock.output_tokens * 3
        mock.script = [http_error(401, "corp-secret is wrong")]
        with pytest.raises(ModelError) as raised:
            complete(info, HELLO)
    sent = mock.requests[0]
    assert (sent.body["model"], sent.headers["authorization"]) == ("team/big", "Bearer corp-secret")
    assert "corp-secret" not in f"{info} {raised.value}"
    monkeypatch.delenv("CORP_LOGIN")
    with pytest.raises(UsageError, match="Set CORP_LOGIN"):
        complete(info, HELLO)


def test_a_gateway_gets_neither_openais_key_nor_its_prices():
    with OpenAIMock(["Hi"]) as mock:
        save({"corp": {"base-url": mock.url}})
        assert complete("corp/gpt-4o-mini", HELLO)["usage"]["usd"] is None
    assert mock.env["OPENAI_API_KEY"] not in mock.requests[0].headers["authorization"]


def test_a_gateway_without_an_address_is_a_name_for_a_model():
    with AnthropicMock(["Hi"]) as mock:
        save({"fast": {"default-model": "claude-haiku-4-5"}})
        assert Decimal(complete("fast", HELLO)["usage"]["usd"]) == mock.spent_usd


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_as_people_save_it(encoding, monkeypatch):
    text = '{\r\n"Corp": {"Base_URL": " http://127.0.0.1:1/v1/ ", "maxTokens": "50", "api-key-env": ""}}\r\n'
    Path("mine.json").write_bytes(text.encode(encoding))
    monkeypatch.setenv("RIPSTOP_PROVIDERS", "mine.json")
    expected = {"id": "Corp", "base_url": "http://127.0.0.1:1/v1", "defaults": {"max_tokens": 50}}
    assert describe("corp/m")["gateway"] == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        ('{"corp": {},\n,}', "line 2"),
        pytest.param("[" * 100_000, "past the limit of 100 levels", id="deep"),
        pytest.param(" " * (2**20 + 1), "larger than", id="large"),
        ("[]", "object of gateways"),
        ('{"corp": 1}', "must be an object"),
        ('{"corp": {}, "Corp": {}}', "twice"),
        ('{"corp": {"api-key": "hunter2"}}', "Did you mean 'api-key-env'"),
        ('{"corp": {"api-key-env": "sk_hunter2"}}', "not a key"),
        ('{"corp": {"base-url": "http://me:hunter2@127.0.0.1"}}', "login"),
        ('{"corp": {"base-url": "localhost:1"}}', "base-url of gateway corp"),
        ('{"corp": {"max-tokens": -1}}', "max-tokens of gateway corp"),
        ('{"corp": {"input-usd-per-million": NaN}}', "input-usd-per-million of gateway corp"),
        ('{"corp": {"input-usd-per-million": 1}}', "needs both"),
    ],
)
def test_a_broken_file_names_its_cause(text, cause):
    Path("providers.json").write_text(text)
    with pytest.raises(UsageError, match=f"providers.json: .*{cause}") as raised:
        describe("corp/m")
    assert "hunter2" not in str(raised.value)


def test_a_named_file_must_exist(monkeypatch):
    monkeypatch.setenv("RIPSTOP_PROVIDERS", "gone.json")
    with pytest.raises(UsageError, match=r"gone\.json: .*No such file"):
        describe("corp/m")
