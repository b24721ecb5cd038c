"""Database URLs as hosted services and other drivers write them."""

import os
import subprocess

import psycopg
import pytest

from ripstop import Client, DatabaseUnavailable, UsageError
from ripstop.base.database_urls import Address
from ripstop.settings import Settings
from tests.conftest import installed
from tests.support.services import Postgres

START = "postgresql://shop:pw@db.example/shop"


def read(url):
    once = Settings.load(database_url=url).database_url
    assert Settings.load(database_url=once).database_url == once
    return once


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("sslmode=require&supa=base-pooler.x", "sslmode=require"),
        ("workaround=supabase-pooler.vercel", ""),
        (
            "pgbouncer=true&connection_limit=1&pool_timeout=20",
            "pool_mode=transaction&connection_limit=1&pool_timeout=20",
        ),
        ("pgbouncer=false&statement_cache_size=0&prepareThreshold=0", ""),
        ("sslmode=require&channel_binding=require", "sslmode=require&channel_binding=require"),
        ("sslmode=require&channelBinding=require", "sslmode=require&channel_binding=require"),
        ("options=endpoint%3Dep-1", "options=endpoint%3Dep-1"),
        ("options=-c%20search_path%3Da,b%20-cwork_mem%3D8MB", "search_path=a,b&options=-cwork_mem%3D8MB"),
        ("schema=public", "search_path=%22public%22"),
        ("currentSchema=flows&ApplicationName=shop", "search_path=flows&application_name=shop"),
        ("socket_timeout=30&connectTimeout=15", "statement_timeout=30s&connect_timeout=15"),
        ("targetServerType=primary&loadBalanceHosts=true", "target_session_attrs=primary&load_balance_hosts=random"),
        ("host=a:1&host=b:2", "host=a,b&port=1,2"),
        ("host=/cloudsql/project:region:name", "host=/cloudsql/project%3Aregion%3Aname"),
        ("ssl=require", "sslmode=require"),
        ("ssl=verify-ca", "sslmode=verify-ca"),
        ("ssl=true", "sslmode=require"),
        ("ssl=true&sslmode=prefer", "sslmode=prefer"),
        ("sslmode=verify-full&ssl=true", "sslmode=verify-full"),
        ("sslmode=prefer&sslmode=require", "sslmode=require"),
        ("ssl=false", "sslmode=disable"),
        ("ssl=true&sslmode=require", "sslmode=require"),
        ("ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", "sslmode=require"),
        ("sslmode=require&sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory", "sslmode=verify-full"),
        ("sslmode=no-verify", "sslmode=require"),
        ("sslmode=require&sslaccept=strict&sslcert=ca.pem", "sslmode=verify-full&sslrootcert=ca.pem"),
        ("sslmode=verify-full&sslaccept=accept_invalid_certs", "sslmode=verify-full"),
    ],
)
def test_an_option_keeps_its_meaning(given, meant):
    assert read(f"{START}?{given}") == f"{START}?{meant}".removesuffix("?")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("jdbc:postgresql://db/shop?user=shop&password=a+b%2B", {"user": "shop", "password": "a b+"}),
        ("postgresql+asyncpg://db/shop?password=a+b", {"password": "a+b"}),
        ("postgres://shop@server:p@ss@db/shop", {"user": "shop@server", "password": "p@ss"}),
        ("'postgres://shop:p?s#s@db/shop?ssl=require'", {"user": "shop", "password": "p?s#s", "sslmode": "require"}),
        ("postgres://db:1,[::1]:2/shop?user=a@b", {"host": "db,::1", "port": "1,2", "user": "a@b"}),
    ],
)
def test_libpq_reads_the_login_and_the_hosts_that_were_meant(given, expected):
    found = psycopg.conninfo.conninfo_to_dict(Address.of(read(given)).libpq_url)
    assert found == {"host": "db", "dbname": "shop"} | expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("sslmod=require", "does not know. Did you mean 'sslmode'"),
        ("colour=hunter2", "'colour', which ripstop does not know. Remove it"),
        ("ssl=hunter2", "value for ssl that cannot be used. It takes disable"),
        ("sslaccept=strict&sslmode=prefer", "both asks for TLS and allows going without"),
        ("ssl=false&sslmode=require", "gives sslmode twice"),
        ("sslidentity=client.p12", "cannot honour. Give the client's certificate"),
        ("sslfactory=com.shop.Pinned", "value for sslfactory"),
        ("pool_timeout=0", "whole number from 1"),
        ("connection_limit=many", "whole number from 1"),
        ("pool_mode=statement", "It takes transaction, session"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(options, message):
    with pytest.raises(UsageError, match=message) as raised:
        read(f"{START}?{options}")
    assert "hunter2" not in str(raised.value)


def test_a_password_that_is_taken_for_an_option_is_not_quoted():
    with pytest.raises(UsageError, match="Percent-encode") as raised:
        read("postgresql://shop:a/b?hunter2@db/shop")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        *(f"postgresql://nobody@HOST/shop?{name}=Sekr3tValue" for name in ("sslpassword", "oauth_client_secret")),
        "postgresql://nobody@HOST/shop?scram_client_key=Sekr3tValue&scram_server_key=Sekr3tValue",
        "postgresql://nobody@HOST/shop?password=Sekr&3tValue",
        "postgresql://nobody@HOST/shop?password:Sekr3tValue",
        "postgresql://127.0.0.1:Sekr/3tValue@HOST/shop",
        "postgresql://postgres:Sekr@HOST/3tValue@db",
        *(f"postgresql://nobody:Sekr{odd}3tValue@HOST/shop" for odd in (" ", "%", "%00", "%ff", "?", "@")),
        "jdbc:postgresql://postgres@HOST/shop;Password=Sekr3tValue",
        "mysql://nobody:Sekr/3tValue@HOST/shop",
    ],
)
def test_no_error_shows_a_secret(postgres_url, url):
    with pytest.raises((UsageError, DatabaseUnavailable)) as raised:
        Client(url.replace("HOST", postgres_url.partition("@")[2].partition("/")[0]))
    assert "Sekr" not in str(raised.value) and "3tValue" not in str(raised.value)


@pytest.mark.parametrize("seconds", ["0", "-1", "2.5"])
def test_any_connect_timeout_that_the_driver_takes_works(postgres_url, seconds):
    assert Client(f"{postgres_url}?connect_timeout={seconds}").runs() == []


def test_every_option_of_the_installed_libpq_is_known():
    for option in psycopg.pq.Conninfo.get_defaults():
        if (name := option.keyword.decode()) not in ("replication", "sslmode"):
            assert read(f"{START}?{name}=1") == f"{START}?{name}=1"


def test_a_schema_that_is_not_there_is_named_as_the_cause(postgres_url):
    with pytest.raises(DatabaseUnavailable, match="Create the schema"):
        Client(f"{postgres_url}?schema=absent")


def test_tls_is_required_and_checked_as_the_url_asks(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    with installed(Postgres) as server:
        with pytest.raises(DatabaseUnavailable, match="does not support SSL"):
            Client(f"{server.url}?ssl=require")
        certificate, key = server.folder / "data/server.crt", server.folder / "data/server.key"
        make = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            "/CN=db",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
        ]
        subprocess.run([*make, "-out", certificate, "-keyout", key], check=True, capture_output=True)
        os.chown(key, server.folder.stat().st_uid, -1)
        server.set("ssl", "on")
        assert Client(f"jdbc:{server.url}?ssl=require&schema=public&pgbouncer=true&supa=base-pooler.x").runs() == []
        with pytest.raises(DatabaseUnavailable, match=r"certificate verify failed.*sslrootcert"):
            Client(f"jdbc:{server.url}?ssl=true")
        assert Client(f"{server.url}?ssl=true").runs() == []
        assert Client(f"jdbc:{server.url}?ssl=true&sslrootcert={certificate}").runs() == []
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))  # as if this system trusted it
        assert Client(f"jdbc:{server.url}?ssl=true").runs() == []
