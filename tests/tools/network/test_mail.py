import socket
from email import message_from_bytes, policy
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from ripstop.errors import NotDone, OutcomeUnknown
from ripstop.runtime.unknown_outcome import leaves_outcome_unknown
from ripstop.testing import call, calls
from ripstop.tools import Email
from ripstop.tools.failures import ToolRefused

NOTE = {"subject": "Réfund", "body": "Paid €5.\n.\nBye"}


class Mailbox:
    def __init__(self):
        self.received, self.answer = [], "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.received.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        if self.answer is None:
            server.transport.abort()
        return self.answer or "250 OK"


@pytest.fixture
def serve(network):
    """Starts a real SMTP server. Gives its mailbox, and the options that reach it."""
    started = []

    def serving(**options):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = probe.getsockname()
        network.names["mail.test"] = "127.0.0.1"
        started.append(Controller(box := Mailbox(), *address, server_hostname="mail.test", ready_timeout=30, **options))
        started[-1].start()
        return box, {"host": "mail.test", "port": address[1], "security": "none"}

    yield serving
    for controller in started:
        controller.stop()


def mailer(**options):
    return Email("mail", "Shop <shop@example.com>", **{"allow_to": "*@example.com, ann@other.test", **options})


@pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")
@pytest.mark.parametrize("security", ["starttls", "ssl"])
def test_a_message_arrives_over_tls_with_a_login(serve, tls, use, monkeypatch, security):
    def authenticate(server, session, envelope, mechanism, login):
        return AuthResult(success=login == (b"shop", b"pa55-w0rd"), handled=False)

    encryption = {"tls_context": tls} if security == "starttls" else {"ssl_context": tls, "auth_require_tls": False}
    box, reach = serve(authenticator=authenticate, auth_required=True, **encryption)
    monkeypatch.setenv("SMTP", "pa55-w0rd")
    Path("out").mkdir()
    Path("out/a.pdf").write_bytes(b"%PDF\0")
    login = {"security": security, "username": "shop", "password": "env.SMTP"}
    source = mailer(**reach | login, cc="cc@x.test", bcc="bcc@x.test", attachments="out")
    result = use(source, **NOTE, to="Bo <Bo@Example.com>, ann@other.test", html="<b>Paid</b>", attachments=["a.pdf"])
    ((recipients, message),) = box.received
    assert recipients == ["Bo@Example.com", "ann@other.test", "cc@x.test", "bcc@x.test"]
    assert (message["subject"], message["bcc"], message["message-id"].strip()) == ("Réfund", None, result["message_id"])
    assert message.get_body(["plain"]).get_content().splitlines() == NOTE["body"].splitlines()
    assert [(each.get_filename(), each.get_content()) for each in message.iter_attachments()] == [("a.pdf", b"%PDF\0")]
    monkeypatch.setenv("SMTP", "wr0ng-w0rd")
    with pytest.raises(ToolRefused, match="535"):
        use(source, **NOTE, to="bo@example.com")


def test_outcomes_are_told_apart(serve, use):
    box, reach = serve()
    with pytest.raises(NotDone, match="STARTTLS"):
        use(mailer(**reach | {"security": "starttls"}), **NOTE, to="bo@example.com")
    with pytest.raises(ToolRefused, match="550"):
        use(mailer(**reach), **NOTE, to="bo@example.com, gone@example.com")
    assert box.received == []
    unknown = [(None, OutcomeUnknown), ("250 " + "o" * 9000, OutcomeUnknown)]
    for box.answer, outcome in [("451 Later", NotDone), ("554 Spam", ToolRefused), *unknown]:
        with pytest.raises(outcome) as raised:
            use(mailer(**reach), **NOTE, to="bo@example.com")
        assert leaves_outcome_unknown(raised.value) == (outcome is OutcomeUnknown)


def test_bad_messages_are_refused(use):
    Path("out").mkdir()
    for name in ("private.txt", "out/.env"):
        Path(name).write_text("x")
    Path("out/link.txt").symlink_to("../private.txt")
    recipients = ["eve@x.test", "eve@example.com.x.test", "eve%x.test@example.com", '"eve@x.test"@example.com', ""]
    recipients += ["bo@example.com\r\nBcc: eve@x.test", "bo@example.com <eve@x.test>", "a@example.com, b@example.com"]
    subjects = ["a\r\nBcc: eve@x.test", "a\u2028b", "=?utf-8?q?a=0ABcc:_eve@x.test?=", "", "a" * 501]
    files = ["../private.txt", str(Path("private.txt").absolute()), "link.txt", ".env", "none.txt", "a\0"]
    source = mailer(outbox="outbox", attachments="out", max_recipients=1)
    for argument, values in {"to": recipients, "subject": subjects, "attachments": files}.items():
        for value in values:
            with pytest.raises(NotDone):
                use(source, **NOTE | {"to": "bo@example.com", argument: value})
    assert not Path("outbox").exists()


def test_sending_needs_approval(start):
    _, run = start(mailer(outbox="outbox"), call("mail", NOTE | {"to": "bo@example.com"}))
    assert (run.status(), Path("outbox").exists()) == ("paused", False)


def test_a_run_sends_no_more_than_its_limit(start):
    source = mailer(outbox="outbox", to="bo@example.com", max_per_run=2, unattended=True)
    harness, run = start(source, calls(*(call("mail", NOTE | {"subject": f"No. {n}"}) for n in range(4))))
    assert (run.result(), len(list(Path("outbox").glob("*.eml")))) == ("Done.", 2)
    assert {path.stat().st_mode & 0o777 for path in Path("outbox").iterdir()} == {0o600}
    assert "max_per_run" in str(harness.model_requests[-1])
    harness.run("agent", {"prompt": "Again."})
    assert len(list(Path("outbox").glob("*.eml"))) == 4
