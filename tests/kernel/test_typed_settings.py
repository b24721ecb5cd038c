"""Settings and JSON files, as people write them."""

import json
from pathlib import Path

import pytest

from ripstop import UsageError
from ripstop.base.typed import json_files
from ripstop.models.gateways import load_gateways
from ripstop.settings import Settings
from ripstop.tools.config_files import load_servers


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("lease", '"1 min"', 60),
        ("in_flight", "0", 0),
        ("retention", "6min", 360),
        ("key_retention", "'Off'", None),
        ("max_payload", "1,5 MB", 1536 * 1024),
        ("max_payload", "1_000_000", 1_000_000),
        ("cache_size", "30000", 30_000),
        ("cache_size", "1KB", 1024),
        ("hand_over", '"N"', False),
    ],
)
def test_a_setting_is_read_as_it_was_meant(monkeypatch, name, text, value):
    monkeypatch.setenv(f"RIPSTOP_{name.upper()}", text)
    assert getattr(Settings.load(), name) == value


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        *((name, "400", "no unit") for name in ("LEASE", "IN_FLIGHT", "DRAIN", "RETENTION", "KEY_RETENTION")),
        ("KEY_RETENTION", "6m", '"6min" or "180d"'),
        ("KEY_RETENTION", "1.000 days", "two ways"),
        ("MAX_PAYLOAD", "1.024KB", "two ways"),
        ("MAX_PAYLOAD", "0", "number of bytes"),
        ("CACHE_SIZE", "256", 'too small to hold a run.*"256MB"'),
        ("CACHE_SIZE", "1,000MB", "Write 1000MB or 1MB"),
    ],
)
def test_an_unclear_setting_is_refused(monkeypatch, name, text, cause):
    monkeypatch.setenv(f"RIPSTOP_{name}", text)
    with pytest.raises(UsageError, match=f"RIPSTOP_{name} .*{cause}"):
        Settings.load()


def test_a_number_in_code_is_seconds():
    assert Settings.load(lease=3).lease == 3


@pytest.mark.parametrize("written", [r'"C:\Users\me"', r"'C:\var'", r'"\x41"', r'"\users"'])
def test_a_backslash_is_never_dropped(written):
    path = Path("providers.json")
    path.write_text(r"""/* it's C:\Users */ {"a": "C:\\Users\u00e9\"//"} // C:\Users""")
    assert json_files.read(path) == {"a": 'C:\\Users\u00e9"//'}
    path.write_text(f'{{"url": "http://a",\n"path": {written}}}')
    with pytest.raises(UsageError, match="line 2 has the unknown escape"):
        json_files.read(path)


def test_providers_may_have_comments():
    path = Path("providers.json")
    path.write_text(
        '\ufeff{\r\n// Ours\r\n"corp": {"base-url": "http://127.0.0.1:1/v1", /* big */ "max-tokens": 9,},\r\n}'
    )
    assert load_gateways()["corp"]["defaults"] == {"max_tokens": 9}
    path.write_text('{"corp": {"context-tokens": 128.000}} // Ours')
    with pytest.raises(UsageError, match=r"providers\.json: .*Write 128000 or 128\."):
        load_gateways()


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"timeout": "60000"}, "seconds or milliseconds"), ({"approve": {"pay": {"expires": 3}}}, "no unit")],
)
def test_a_time_in_a_server_list_needs_a_clear_unit(options, cause):
    Path("servers.json").write_text(json.dumps({"mcpServers": {"bank": {"command": "bank", **options}}}))
    with pytest.raises(UsageError, match=cause):
        load_servers("servers.json")
