"""A broker's URL reaches redis-py as it was meant, or is refused before anything starts."""

import re
import ssl

import pytest

from ripstop.errors import UsageError
from ripstop.redaction import redact
from ripstop.settings import Settings
from ripstop_workers.celery_app import CeleryApp


def connection_for(url):
    return CeleryApp(Settings.load(broker_url=url)).connection_for_write()


@pytest.mark.parametrize(
    "url",
    [
        "valkey://cache/3",
        "redis://cache/3",
        "Redis://cache:6379/3/",
        "redis://cache?db=3",
        "redis+socket:///run/redis.sock?db=3",
    ],
)
def test_the_database_number_in_each_spelling(url):
    transport = connection_for(url).transport
    channel = object.__new__(transport.Channel)  # a real one would connect
    channel.connection = transport
    assert channel._connparams()["db"] == 3


@pytest.mark.parametrize("query", ["", "?ssl_cert_reqs=REQUIRED", "?ssl_cert_reqs=CERT_REQUIRED", "?ssl_ca_certs=/ca"])
def test_tls_is_verified_and_a_login_is_decoded(query):
    connection = connection_for(f"rediss://shop:a%2Fb%40c@cache:6380/0{query}")
    assert (connection.userid, connection.password) == ("shop", "a/b@c")
    assert connection.ssl["ssl_cert_reqs"] == ssl.CERT_REQUIRED


@pytest.mark.parametrize(
    "url", ["valkeys://cache", "redis://cache?ssl=True", "valkey://cache?tls=1", "redis://cache?ssl=require"]
)
def test_other_ways_to_ask_for_tls(url):
    assert connection_for(url).ssl == {"ssl_cert_reqs": ssl.CERT_REQUIRED}


@pytest.mark.parametrize(
    "url",
    [
        "sentinel://:a%2Fb@one;sentinel://:a%2Fb@[::1]:5000/3?master_name=main&sentinel_password=c+d%26",
        "sentinel://:a%2Fb@one:26379/3?master_name=main; sentinel://[::1]:5000/3?sentinel_password=c%2Bd%26;",
        "redis+sentinel://:a%2Fb@one,[::1]:5000/main/3?sentinel_password=c+d%26",
        "valkey+sentinel://:a%2Fb@one,[::1]:5000/main?db=3&sentinel_password=c+d%26&ssl=false",
    ],
)
def test_sentinels_in_each_spelling(url):
    connection = connection_for(Settings.load(broker_url=url).broker_url)  # its own spelling is read again
    options = connection.transport_options
    assert [each.partition("@")[2] for each in connection.alt] == ["one:26379/3?", "[::1]:5000/3?"]
    assert (connection.password, options["sentinel_kwargs"]["password"], options["master_name"]) == (
        "a/b",
        "c+d&",
        "main",
    )
    assert not re.search("a.{1,3}b@|c.{1,3}d[&%]", redact(url) + connection.as_uri())


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        *((f"redis://:hunter{mark}two@cache:6379/0", "percent") for mark in "/#?;["),
        ("redis://:12/hunter@cache:6379/0", "percent"),
        ("redis://cache:port/0", "port"),
        ("redis://:hunter@cache/orders", "number"),
        ("redis://cache/0?socket_timeout=3", "socket_timeout"),
        ("redis://cache/0?password=hunter", "password"),
        ("rediss://cache/0?ssl_cert_reqs=yes", "required, optional or none"),
        ("sentinel://:hunter@cache:26379/0", "name the master"),
        ("sentinel://:hunter@one/0;sentinel://:hunter2@two/0?master_name=m", "two values for its login"),
        ("sentinel://one/1;sentinel://two/2?master_name=m", "two values for its database"),
        ("sentinel://:hunter;two@one/0?master_name=m", "percent"),
        ("redis+sentinel://one/m?sentinel_password=hunter#two", "percent"),
        ("redis://one,two/0", "cannot be read"),
        ("redis://cache/0?sentinel_password=hunter", "unknown option"),
        ("redis+sentinel://one/m?sentinel_password=a&hunter=b", "unknown option"),
        ("redis+sentinel://one/m?sentinel_password=a&hunter", "percent"),
        ("redis://:a@b?hunter@cache", "percent"),
        ("rediss://:hunter@cache/0?ssl=false", "Keep one"),
        ("redis://cache/0?ssl=hunter", "true or false"),
        ("amqp://:hunter@cache/0", "redis://host"),
        ("cache:6380,password=hunter two,ssl=True", "redis://host"),
    ],
)
def test_a_url_that_kombu_would_fail_on_is_refused_without_its_password(url, cause):
    with pytest.raises(UsageError, match=cause) as raised:
        Settings.load(broker_url=url)
    assert "hunter" not in str(raised.value)
