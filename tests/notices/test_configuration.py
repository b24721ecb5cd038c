import time

import pytest

from ripstop.errors import Expired, InvalidValue, UsageError
from ripstop.notices import links
from ripstop.redaction import redact
from ripstop.settings import Settings

KEY = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LXNlY3I="
HOOK = {"webhook_url": "https://shop.example.com/hunter2", "webhook_secret": KEY}


@pytest.mark.parametrize(
    ("given", "fix"),
    [
        ({"webhook_url": HOOK["webhook_url"]}, "Set RIPSTOP_WEBHOOK_SECRET"),
        ({"webhook_secret": KEY}, "Set RIPSTOP_WEBHOOK_URL"),
        (HOOK | {"signing_key": KEY}, "Set RIPSTOP_PUBLIC_URL"),
        (HOOK | {"webhook_secret": "hunter2"}, "openssl rand"),
        (HOOK | {"webhook_url": "shop.example.com/hunter2"}, "not a web address"),
        (HOOK | {"webhook_url": "https://shop.example.com:hunter2"}, "not a web address"),
        ({"signing_key": "hunter2"}, "openssl rand"),
        ({"public_url": "https://ada:hunter2@ops.example.com"}, "no login"),
        ({"notify_urls": "slack://a hunter2"}, "Entry 2"),
        ({"notify_on": "faild"}, "Did you mean 'failed'"),
    ],
)
def test_a_half_made_configuration_is_refused_with_the_fix(given, fix):
    with pytest.raises(UsageError, match=fix) as raised:
        Settings.load(**given)
    assert "hunter2" not in str(raised.value)


def test_secrets_stay_out_of_the_repr():
    shown = repr(Settings.load(**HOOK, signing_key=KEY, public_url="http://a", notify_urls="slack://hunter2"))
    assert "hunter2" not in shown and KEY not in shown


def test_urls_are_split_at_spaces_and_at_commas_that_are_not_their_own():
    urls = Settings.load(notify_urls='"mailto://a?to=b,c,ops+finance=slack://d, json://e,\r\n"').notify_urls
    assert urls == (("mailto://a?to=b,c", ()), ("slack://d", ("finance", "ops")), ("json://e", ()))


def test_any_setting_can_come_from_a_file(tmp_path, monkeypatch):
    (file := tmp_path / "secret").write_bytes(b"\xef\xbb\xbfpostgres://ada:Zq81-kfj2x@db/shop\r\n")
    monkeypatch.setenv("RIPSTOP_DATABASE_URL_FILE", str(file))
    assert Settings.load().database_url == "postgresql://ada:Zq81-kfj2x@db/shop"
    assert redact("bad password Zq81-kfj2x") == "bad password ***"
    for content, problem in ((b"\n", "is empty"), ("30s".encode("utf-16"), "not UTF-8")):
        file.write_bytes(content)
        with pytest.raises(UsageError, match=problem):
            Settings.load()
    file.unlink()
    with pytest.raises(UsageError, match="RIPSTOP_DATABASE_URL_FILE names: No such file"):
        Settings.load()
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", "sqlite:///other.db")
    with pytest.raises(UsageError, match="Unset one"):
        Settings.load()


def test_a_link_is_good_only_whole_in_time_and_under_its_key():
    settings, other = Settings.load(signing_key=KEY), Settings.load(signing_key=KEY[::-1])
    token, old = (links.make(settings, "ap-1", "link:slack", time.time() + seconds) for seconds in (60, -1))
    assert links.read(settings, token) == links.Link("ap-1", "link:slack")
    with pytest.raises(Expired):
        links.read(settings, old)
    head, _, signature = token.split(".")
    spliced = f"{head}.{links.make(settings, 'ap-2', 'link:slack', time.time() + 60).split('.')[1]}.{signature}"
    for wrong in ("", "..", token[:-4], spliced, token + "é", "a" * 10_000, "\ud800"):
        with pytest.raises(InvalidValue):
            links.read(settings, wrong)
    for wrong_settings in (other, Settings.load()):
        with pytest.raises(InvalidValue):
            links.read(wrong_settings, old)
