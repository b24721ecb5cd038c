import json
import logging

import pytest

from ripstop import redaction
from ripstop.kernel import codec
from ripstop.redaction import redact, register, register_environment, scrub
from ripstop.runtime.telemetry.log_context import mark_records


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(redaction, "_registered", {})
    monkeypatch.setattr(redaction, "_registration", object())


@pytest.mark.parametrize("secret", ["sk-test-abcdef", 'p"a\\ss/wörd-91', "n0tAnEscape77"])
def test_a_secret_is_scrubbed_as_soon_as_it_is_set(monkeypatch, secret):
    text = codec.dumps({"a": [f"😀 {secret}", json.dumps(secret)], secret: "\n0tAnEscape77\ud800"})
    assert scrub(text) is text
    monkeypatch.setenv("BANK_API_KEY", secret)
    assert codec.loads(scrub(text)) == {"a": ["😀 ***", '"***"'], "***": "\n0tAnEscape77\ud800"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SORT_KEY", "created_at"),
        ("GROUP_KEY", "customer_id"),
        ("TOKEN_FILE", "/run/secrets/x"),
        ("TOKEN_URL", "https://example.com/token"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("DATABASE_URL", "postgresql://postgres:postgres@db/app"),
        ("TOKEN_LIMIT", "10000000"),
    ],
)
def test_ordinary_values_stay_in_results(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    text = codec.dumps([value])
    assert scrub(text) == text


def test_registered_values_are_masked_in_strings_but_not_numbers(monkeypatch):
    monkeypatch.setenv("BANK_URL", "postgresql://app:h4rd-to-guess@db/app")
    register("12345678")
    register("")
    register_environment({"Authorization": "Bearer a8f3k2m9x7", "STAGE": "production"})
    text = '[12345678,"12345678","a8f3k2m9x7","production","h4rd-to-guess"]'
    assert scrub(text) == '[12345678,"***","***","production","***"]'
    assert redact("pin 12345678") == "pin ***"


def test_renewed_tokens_never_push_out_a_secret_from_the_start():
    register("signing-key-71")
    for number in range(1500):
        register(f"token-{number:04}")
    assert redact("signing-key-71 token-0499 token-0500 token-1499") == "*** token-0499 *** ***"


def test_the_users_own_log_handlers_get_no_secret(caplog):
    mark_records()
    register(secret := "tok-" + "93hf72")
    log = logging.getLogger("users.own")
    log.warning("%s at 100%%, %d", secret, 3)
    log.warning("failed", exc_info=ValueError(secret))
    log.warning("sent %r", {"token": secret})
    assert caplog.messages == ["*** at 100%, 3", "failed", "sent {'token': '***'}"]
    assert "ValueError: ***" in caplog.text
    assert secret not in caplog.text
