"""A broker's URL reaches redis-py as it was meant, or is refused before anything starts."""

import ssl

import pytest

from ripstop.errors import UsageError
from ripstop.settings import Settings
from ripstop_workers.celery_app import CeleryApp


def connection_for(url):
    return CeleryApp(Settings.load(broker_url=url)).connection_for_write()


@pytest.mark.parametrize(
    "url", ["redis://cache/3", "Redis://cache:6379/3/", "redis://cache?db=3", "redis+socket:///run/redis.sock?db=3"]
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
    ("url", "cause"),
    [
        *((f"redis://:hunter{mark}two@cache:6379/0", "percent") for mark in "/#?;["),
        ("redis://:12/hunter@cache:6379/0", "percent"),
        ("redis://cache:port/0", "port"),
        ("redis://:hunter@cache/orders", "number"),
        ("redis://cache/0?socket_timeout=3", "socket_timeout"),
        ("redis://cache/0?password=hunter", "password"),
        ("rediss://cache/0?ssl_cert_reqs=yes", "required, optional or none"),
        ("sentinel://:hunter@cache:26379/0", "redis://host"),
    ],
)
def test_a_url_that_kombu_would_fail_on_is_refused_without_its_password(url, cause):
    with pytest.raises(UsageError, match=cause) as raised:
        Settings.load(broker_url=url)
    assert "hunter" not in str(raised.value)
