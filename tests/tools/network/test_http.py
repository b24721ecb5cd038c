import gzip
import time

import pytest

from ripstop.errors import NotDone, OutcomeUnknown, UsageError
from ripstop.testing import approve, call
from ripstop.tools import Email, Http, OpenApi, Sql, Webhook, WebSearch
from ripstop.tools.builtin import addresses
from ripstop.tools.builtin.addresses import AddressGuard
from ripstop.tools.failures import ToolError, ToolRefused

TOKEN = "tok-4f9a8b7c6d5e"
AUTH = {"auth_header": "Authorization", "auth_prefix": "Bearer", "auth_value": "env.SHOP"}


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("SHOP", TOKEN)


def api(site, **options):
    return Http("api", f"{site.url}/v1", **{"allow_http": True, "allow_private": "127.0.0.1", **options})


def test_only_public_addresses_are_allowed():
    """The guard is only asked: no socket is opened."""
    inner = "127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 ::1 fd12::1 ::ffff:10.0.0.1 64:ff9b::7f00:1"
    never = """0.0.0.0 169.254.1.1 224.0.0.1 240.0.0.1 255.255.255.255 192.0.0.9 198.18.0.1 203.0.113.1 :: fe80::1%eth0
        fec0::1 ff0e::1 ::7f00:1 ::ffff:0:7f00:1 ::ffff:169.254.1.1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1"""
    public = ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"]
    every = [*inner.split(), *never.split(), *map(str, addresses._METADATA), *public]
    assert list(filter(AddressGuard(False, "").allows, every)) == public
    assert list(filter(AddressGuard(True, "").allows, every)) == [*inner.split(), *public]
    assert list(filter(AddressGuard(["10.1.0.0/16"], "").allows, every)) == ["10.1.2.3", *public]


def test_a_name_that_leads_inside_is_never_connected_to(site, use):
    with pytest.raises(NotDone, match=r"api\.test is at 127\.0\.0\.1, which is not a public"):
        use(api(site, allow_private="false"), path="/a")
    assert site.requests == []


def test_the_address_that_was_checked_is_the_one_connected_to(network, site, use, monkeypatch):
    monkeypatch.setattr(addresses, "resolve", lambda *_: ["127.0.0.1"])
    network.names["api.test"] = "127.0.0.2"  # what a second lookup would give
    assert use(api(site), path="/a")["status"] == 200


def test_https_checks_the_name_and_ignores_proxies(network, tls, use, monkeypatch):
    proxy, site = network.site("proxy.test"), network.site(tls=tls)
    for variable in ("HTTPS_PROXY", "https_proxy", "ALL_PROXY"):
        monkeypatch.setenv(variable, proxy.url)
    result = use(api(site, allow_http=False, **AUTH), path="orders/é 1?a=1", query={"b": ["x&y", True]})
    assert result == {"status": 200, "body": {"ok": True}}
    assert site.requests[0].path == "/v1/orders/%C3%A9%201?a=1&b=x%26y&b=true"
    assert site.requests[0].headers["authorization"] == f"Bearer {TOKEN}"
    with pytest.raises(NotDone, match="CERTIFICATE_VERIFY_FAILED"):
        use(api(network.site("other.test", tls=tls), methods="POST"), path="/a")
    assert proxy.requests == []


def test_the_agent_cannot_pick_the_host_or_leave_the_paths(site, use):
    hosts = ["//b.test/x", "https://b.test/", "@b.test", "\\\\b.test", "/\\b.test", "%2f%2fb.test", " //b.test"]
    dots = ["/../x", "..", "/a/%2e%2e/x", "/a/%252e%252e/x", "/a/..%2fx", "/a/..;/x", "/a/.%2525252e/x", "/a/..%5cx"]
    for path in [*hosts, *dots, "/a\r\nX: 1", "/a%0d%0aX:1", "/a#b", "/a%00", "/a?_method=DELETE", "/a" * 3000]:
        with pytest.raises(NotDone):
            use(api(site), path=path)
    narrow = api(site, allow_paths="/orders/*, /files/**", auth_query="key", auth_value="env.SHOP")
    for path in ["", "/admin", "/orders/1/refund", "/orders/1%2Frefund", "/orders/1?key=mine"]:
        with pytest.raises(NotDone):
            use(narrow, path=path)
    with pytest.raises(NotDone, match="'POST' is not allowed"):
        use(narrow, path="/orders/1", method="post")
    assert site.requests == []
    use(narrow, path="/files/a/ann@example.com")
    assert site.requests[0].path == f"/v1/files/a/ann@example.com?key={TOKEN}"


def test_redirects_are_guarded_and_credentials_stay_at_their_origin(network, site, use):
    other, inner = network.site("cdn.test"), network.site("inner.test", "127.0.0.2")
    following = {"follow_redirects": True, "hosts": "*.test", "headers": {"X-Api-Key": "env.SHOP"}}
    site.replies = [(302, b"", {"location": "/v1/b"}), (307, b"", {"location": f"{other.url}/c?key={TOKEN}&n=1"})]
    assert use(api(site, auth_query="key", auth_value="env.SHOP", **following), path="/a")["status"] == 200
    assert (site.requests[1].path, site.requests[1].headers["x-api-key"]) == (f"/v1/b?key={TOKEN}", TOKEN)
    use(api(site, **AUTH, **following), path="/a")
    assert [each.path for each in other.requests][:1] == ["/c?n=1"]
    assert not any(TOKEN in str(each.headers) for each in other.requests)
    for location, options, why in [
        (inner.url, following, "not a public address"),
        (other.url, {}, "HTTP 302, a redirect"),
        (other.url, {"follow_redirects": True}, "not in hosts="),
        ("file:///x", following, "not a URL"),
        ("/admin", following, "outside base_url"),
        ("/v1/b", {**following, "allow_paths": "/a"}, "not allowed"),
        ("/v1/a", following, "more than 5 times"),
    ]:
        site.replies = [(302, b"", {"location": location})]
        with pytest.raises((NotDone, ToolError), match=why):
            use(api(site, **options), path="/a")
    assert (inner.requests, len(other.requests)) == ([], 2)


def streaming(head, piece, pause=0.0):
    def reply(connection):
        connection.sendall(head)
        for _ in range(2000):
            connection.sendall(piece)
            time.sleep(pause)

    return reply


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (streaming(b"HTTP/1.1 200 OK\r\n\r\n", b"x" * 10_000), "more than 65,536 bytes"),
        ((200, gzip.compress(bytes(10**7), 1), {"content-encoding": "gzip"}), "more than 65,536 bytes"),
        ((200, b"x", {"content-encoding": "gzip, gzip"}), "not asked for"),
        (streaming(b"HTTP/1.1 200 OK\r\n\r\n", b"x", 0.01), "took more than"),
        (streaming(b"HTTP/1.1 200 OK\r\nX: ", b"x", 0.01), "took more than"),
        (streaming(b"HTTP/1.1 200 OK\r\n", b"X: " + b"x" * 1000 + b"\r\n"), "too long"),
    ],
    ids=["endless", "bomb", "nested", "slow body", "slow header", "endless headers"],
)
def test_a_reply_past_a_limit_is_refused(site, use, reply, why):
    site.replies = [reply]
    with pytest.raises(ToolError, match=why):
        use(api(site, timeout=0.3 if "took" in why else 15), path="/a")


def test_replies_are_decoded(site, use):
    site.replies = [
        (200, gzip.compress(b"\xe9"), {"content-encoding": "gzip", "content-type": "text/x; charset=latin-1"})
    ]
    assert use(api(site), path="/a")["body"] == "é"
    site.replies = [(200, b"{oops", {"content-type": "application/json"})]
    assert use(api(site), path="/a")["body"] == "{oops"


def test_a_write_tells_its_outcomes_apart(site, use):
    source = api(site, methods="POST", retries=1)
    for reply, outcome, tries in [
        ((422, {"error": "no"}, {}), ToolError, 1),
        ((429, b"", {"retry-after": 0}), NotDone, 2),
        ((401, b"", {}), ToolRefused, 1),
        ((408, b"", {}), OutcomeUnknown, 1),
        ((499, b"", {}), OutcomeUnknown, 1),
        ((301, b"", {"location": "/x"}), OutcomeUnknown, 1),
        ((503, b"", {}), OutcomeUnknown, 1),
        ((302, b"", {"location": "/x"}), OutcomeUnknown, 1),
        (lambda connection: None, OutcomeUnknown, 1),
    ]:
        site.replies, site.requests = [reply], []
        with pytest.raises(outcome):
            use(source, path="/pay", body={"amount": 5})
        assert len(site.requests) == tries
    site.replies = [(201, bytes(100_000), {})]
    assert "It succeeded" in use(source, path="/pay")["note"]


def test_an_idempotent_write_is_repeated_with_its_key_and_never_called_not_done(site, use):
    source, now = api(site, methods="POST", idempotency=True), {"retry-after": 0}
    site.replies = [(503, b"", now), (200, {}, {})]
    use(source, path="/pay")
    assert [each.headers["idempotency-key"] for each in site.requests] == ["the-key"] * 2
    for later in (429, 401):
        site.replies = [(503, b"", now), (later, b"", now)]
        with pytest.raises(OutcomeUnknown):
            use(source, path="/pay")


def test_an_agent_reads_freely_and_waits_for_approval_to_write(site, start):
    site.replies = [(200, {"echo": TOKEN}, {})]
    read, write = call("api", {"path": "/a"}), call("api", {"path": "/a", "method": "post", "body": {"n": 1}})
    harness, run = start(api(site, methods="GET, POST", **AUTH), read, read, write)
    assert (run.status(), [each.method for each in site.requests]) == ("paused", ["GET", "GET"])
    harness.client.approve(harness.client.approvals()[0].id, by="ann")
    assert run.result() == "Done."
    assert site.requests[-1].body.replace(b" ", b"") == b'{"n":1}'
    assert TOKEN not in f"{run.steps()}{harness.model_requests}"


def test_a_write_with_no_answer_leaves_the_run_in_doubt(site, start):
    site.replies = [lambda connection: None]
    _, run = start(api(site, methods="POST", unattended=True), call("api", {"path": "/pay"}))
    assert (run.status(), len(site.requests)) == ("in_doubt", 1)


def test_a_business_key_leaves_reads_alone(site, start):
    source, read = api(site, methods="GET, PUT", keys={"api": "put:{path}"}), call("api", {"path": "/a"})
    _, run = start(source, read, call("api", {"path": "/a", "method": "PUT"}), read, decisions={"api": approve()})
    assert (run.result(), [each.method for each in site.requests]) == ("Done.", ["GET", "PUT", "GET"])


def test_a_credential_cannot_add_a_header(site, use, monkeypatch):
    monkeypatch.setenv("SHOP", f"{TOKEN}\r\nX: 1")
    with pytest.raises(NotDone, match="line break") as refusal:
        use(api(site, **AUTH), path="/a")
    assert TOKEN not in str(refusal.value)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Http("a", "https://a.test", auth_header="X", auth_value=TOKEN),
        lambda: Http("a", "https://a.test", headers={"Authorization": TOKEN}),
        lambda: Http("a", "https://a.test", headers={"X": f"a\r\n{TOKEN}"}),
        lambda: Http("a", f"https://me:{TOKEN}@a.test"),
        lambda: Http("a", f"https://a.test?key={TOKEN}"),
        lambda: Http("a", f"http://a.test/{TOKEN}"),
        lambda: OpenApi("a", "a.json", auth_query="key", auth_value=TOKEN),
        lambda: Webhook("a", f"https://a.test/{TOKEN}"),
        lambda: WebSearch("a", "brave", api_key=TOKEN),
        lambda: Sql("a", f"postgresql://me:{TOKEN}@a.test/a"),
        lambda: Email("a", "a@a.test", to="b@a.test", host="a.test", username="me", password=TOKEN),
    ],
)
def test_a_literal_credential_or_unsafe_option_is_refused_and_not_shown(make):
    with pytest.raises(UsageError) as refusal:
        make()
    assert TOKEN not in str(refusal.value)
