import logging
from types import SimpleNamespace

import pytest
from fastapi import FastAPI, Request

from ripstop.errors import UsageError
from ripstop.notices import links
from ripstop.settings import Settings
from ripstop.web import server
from ripstop_workers.dashboard import server as dashboard

echo = FastAPI()


@echo.get("/")
def caller(request: Request):
    return [request.url.scheme, request.client.host]


@pytest.mark.parametrize("proxies, believed", [([], False), (["192.0.2.1"], False), (["127.0.0.0/8"], True)])
def test_forwarded_headers_count_only_from_stated_proxies(http, proxies, believed):
    with server.listen("127.0.0.1", 0) as listener, server.in_background(echo, listener, proxies):
        seen = http.get(server.url_of(listener), headers={"X-Forwarded-Proto": "https", "X-Forwarded-For": "192.0.2.9"})
    assert seen.json() == (["https", "192.0.2.9"] if believed else ["http", "127.0.0.1"])


@pytest.mark.parametrize("proxy", ["nginx", "*", "10.0.0.0/33"])
def test_a_proxy_must_be_an_address(proxy):
    with pytest.raises(UsageError, match="not an IP address"), server.in_background(echo, None, [proxy]):
        pass


def test_the_access_log_holds_no_token(http, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("uvicorn.access"), "filters", [])  # LiteLLM adds one, once imported
    token = links.make(Settings.load(signing_key="k" * 32), "a1", "link:mail", 2**31)
    caplog.set_level(logging.INFO, "uvicorn.access")
    with server.listen("127.0.0.1", 0) as listener, server.in_background(echo, listener):
        for path in (f"/decide/{token}", f"/x/{token}%3E/y", f"/login?next=/decide/{token}", "/runs/ticket-81"):
            http.get(server.url_of(listener) + path)
    logged = [record.getMessage().split()[3] for record in caplog.records if record.name == "uvicorn.access"]
    assert logged == ["/decide/...", "/x/.../y", "/login?...", "/runs/ticket-81"]


@pytest.mark.parametrize(
    "address, logins, password, refusal",
    [
        ("0.0.0.0", None, None, "without a password"),
        ("", None, None, "without a password"),
        ("::", ["admin:"], None, "without a password"),
        ("127.0.0.1", None, "caf\u00e9", "only ASCII"),
        ("0.0.0.0", None, "a,b:c", None),
        ("0.0.0.0", ["admin:secret"], None, None),
        ("::1", None, None, None),
        ("LocalHost", None, None, None),
    ],
)
def test_flower_needs_a_password_beyond_loopback(monkeypatch, address, logins, password, refusal):
    monkeypatch.setattr(dashboard, "options", options := SimpleNamespace(auth=None, unix_socket=""))
    options.address, options.basic_auth = address, logins
    if refusal:
        with pytest.raises(UsageError, match=refusal):
            dashboard._require_login(password)
    else:
        dashboard._require_login(password)
        assert options.basic_auth == ([f"ripstop:{password}"] if password else logins)
