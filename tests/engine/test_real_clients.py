"""Real clients, and a receiver on loopback that books a payment and then misbehaves. Two runs share one key."""

import json
import os
import shutil
import smtplib
import socketserver
import subprocess
import threading
from contextlib import closing
from functools import cache
from types import SimpleNamespace

import boto3
import botocore.config
import braintree
import httpx
import pytest
import requests
import stripe
from urllib3.util import Retry

from ripstop import App, NotDone
from ripstop.testing import Harness
from tests.support.loopback import Network

RECEIPT = json.dumps({"id": "R1", "object": "refund", "MessageId": "R1"}).encode()
XML_RECEIPT = b"<transaction><id>R1</id><amount>5.00</amount></transaction>"
ERROR = json.dumps({"error": {"type": "invalid_request_error", "message": "no"}, "message": "no"}).encode()
PAGE = b"<html><body>Bad Gateway</body></html>"


def reply(status, body, *headers, length=None):
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {length or len(body)}", "Connection: close", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


DROP = b""
FAULTS = {
    "drop": DROP,
    "500": reply(500, ERROR),
    "html 502": reply(502, PAGE),
    "503": reply(503, b""),
    "408": reply(408, b""),
    "html 200": reply(200, PAGE),
    "200 cut off": reply(200, RECEIPT[:9], length=len(RECEIPT)),
    "200 of half the JSON": reply(200, RECEIPT[:9]),
    "bad gzip": reply(200, b"\x1f\x8b garbled", "Content-Encoding: gzip"),
}
# The client itself sends the request again, and the receiver turns that one away.
HIDDEN_RETRIES = {f"drop, then {status}": [DROP, reply(status, ERROR)] for status in (400, 409, 429)}


def with_stripe(url, retries):
    client = stripe.StripeClient("sk_test_dummy", base_addresses={"api": url}, max_network_retries=retries)
    return client.v1.refunds.create({"charge": "ch_81"}).id


def with_braintree(url, retries):
    local = braintree.Environment("test", "127.0.0.1", url.rpartition(":")[2], url, False, None)
    gateway = braintree.BraintreeGateway(braintree.Configuration(local, "dummy", "dummy", "dummy"))
    return gateway.transaction.refund("t81").transaction.id


def with_requests(url, retries):
    with requests.Session() as session:
        if retries:
            again = Retry(retries, allowed_methods=None, status_forcelist=[429, 503])
            session.mount("http://", requests.adapters.HTTPAdapter(max_retries=again))
        return session.post(url, json={"order": 81}, timeout=30).json()["id"]


def with_httpx(url, retries):
    return httpx.post(url, json={"order": 81}, verify=False).raise_for_status().json()["id"]


@cache
def aws():
    return boto3.Session("dummy", "dummy", region_name="us-east-1")


def with_boto3(url, retries):
    config = botocore.config.Config(retries={"total_max_attempts": 1 + retries})
    with closing(aws().client("sqs", endpoint_url=url, config=config)) as queue:
        return queue.send_message(QueueUrl=f"{url}/refunds", MessageBody="81")["MessageId"]


def with_curl(url, retries):
    command = ["curl", "--disable", "--silent", "--fail", "--compressed", "--data", "order=81", url]
    return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=30).stdout)["id"]


CLIENTS = [
    with_stripe,
    with_braintree,
    with_requests,
    with_httpx,
    with_boto3,
    *[with_curl] * bool(shutil.which("curl")),
]
CASES = [
    *((client, name, [fault]) for client in CLIENTS for name, fault in FAULTS.items()),
    *((client, *each) for client in (with_stripe, with_requests, with_boto3) for each in HIDDEN_RETRIES.items()),
    (with_requests, "503 until RetryError", [FAULTS["503"]] * 2),
]


@pytest.fixture
def network(monkeypatch):
    """No client may look for a proxy or credentials, report to its maker, or pause between its own retries."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("AWS_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    monkeypatch.setattr(stripe.HTTPClient, "INITIAL_DELAY", 0)
    monkeypatch.setattr("botocore.endpoint.time", SimpleNamespace(sleep=lambda seconds: None))
    with closing(Network(monkeypatch)) as fenced:
        yield fenced
    assert fenced.strays == []


def receiver(network, client, replies, ledger):
    """It books the first request and gives `replies`. After those it books all that it gets, and answers well."""
    site, left = network.site("127.0.0.1"), list(replies)

    def answer(connection):
        if not (ledger and left):
            ledger.append("R1")
        connection.sendall(left.pop(0) if left else reply(200, XML_RECEIPT if client is with_braintree else RECEIPT))

    site.replies = [answer]
    return site.url


def assert_paid_once(pay, ledger, reconciles):
    app, raised = App(), []

    @app.step(key="refund:{order}", retries=2, refusals=stripe.CardError)
    def refund(order: str) -> str:
        try:
            return pay()
        except Exception as error:
            raised.append(error)
            raise

    if reconciles:

        @refund.reconcile
        def find(order: str) -> str:
            if not ledger:
                raise NotDone
            return ledger[0]

    @app.workflow
    async def ticket(ctx) -> str:
        return await ctx.step(refund, "81")

    with Harness(app) as harness:
        first, second = harness.start(ticket), harness.start(ticket)
        harness.skip("10m")
        assert (ledger, len(raised)) == (["R1"], 1)
        if not reconciles:
            assert first.status() == "in_doubt"
            first.resolve("refund#1", result="R1", by="ada")
        assert (first.result(), second.result(), ledger) == ("R1", "R1", ["R1"])


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_gets_its_receipt_from_a_receiver_that_behaves(network, client):
    assert client(receiver(network, client, [], ledger := []), 0) == "R1" and ledger == ["R1"]


@pytest.mark.parametrize("reconciles", [True, False], ids=["reconcile", "person"])
@pytest.mark.parametrize(
    ("client", "replies"), [pytest.param(client, each, id=f"{client.__name__}-{name}") for client, name, each in CASES]
)
def test_a_payment_is_made_once(network, client, replies, reconciles):
    url = receiver(network, client, replies, ledger := [])
    assert_paid_once(lambda: client(url, len(replies) - 1), ledger, reconciles)


class Mailbox(socketserver.StreamRequestHandler):
    """Takes the message, and answers QUIT with 421."""

    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            command = line[:4].upper()
            if command == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                while self.rfile.readline() not in (b".\r\n", b""):
                    pass
                self.server.ledger.append("R1")
            self.wfile.write(b"421 closing\r\n" if command == b"QUIT" else b"250 ok\r\n")


@pytest.mark.parametrize("reconciles", [True, False], ids=["reconcile", "person"])
def test_a_message_is_sent_once(network, reconciles):
    def send():
        with smtplib.SMTP(*server.server_address, local_hostname="shop.test", timeout=30) as mail:
            mail.sendmail("shop@shop.test", "bank@bank.test", "Refund order 81.")
        return "R1"

    with socketserver.TCPServer(("127.0.0.1", 0), Mailbox) as server:
        server.ledger = []
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            assert_paid_once(send, server.ledger, reconciles)
        finally:
            server.shutdown()
