"""Hands one message to an SMTP server, and tells what became of it."""

import smtplib
import socket
import ssl
import threading
from contextlib import suppress

from ripstop.errors import NotDone, OutcomeUnknown
from ripstop.tools.failures import ToolRefused


def deliver(
    content: bytes,
    sender: str,
    recipients: list[str],
    *,
    host: str,
    port: int,
    security: str,
    login: tuple[str, str] | None,
    timeout: float,
) -> None:
    """Sends to all recipients or to none. The outcome is unknown only if the server gives no answer to the text."""
    tls = ssl.create_default_context() if security != "none" else None
    name = socket.gethostname()  # smtplib would look up the full name, with no timeout
    if security == "ssl":
        client: smtplib.SMTP = smtplib.SMTP_SSL(local_hostname=name, timeout=timeout, context=tls)
    else:
        client = smtplib.SMTP(local_hostname=name, timeout=timeout)
    client._host = host  # type: ignore[attr-defined]  # the name on the certificate, which connect() does not keep
    (deadline := threading.Timer(timeout, _hang_up, [client])).start()
    handed_over = False
    try:
        _expect(client.connect(host, port))
        if security == "starttls":
            client.starttls(context=tls)
        client.ehlo_or_helo_if_needed()
        if login:
            client.login(*login)
        _expect(client.mail(sender))
        for recipient in recipients:
            _expect(client.rcpt(recipient))
        handed_over = True
        _expect(client.data(content))
        with suppress(OSError):
            client.quit()
        return
    except smtplib.SMTPResponseException as error:
        said = f"{host} refused the message: {error.smtp_code} {error.smtp_error!r:.300}"
        failure: Exception = ToolRefused(said) if 500 <= error.smtp_code < 600 else NotDone(said)
        # A line that is too long gets the code 500 from smtplib itself, with text where a server's has bytes.
        if handed_over and not (400 <= error.smtp_code < 600 and isinstance(error.smtp_error, bytes)):
            failure = OutcomeUnknown(f"{host} was given the message, and its answer makes no sense.")
    except UnicodeError:
        failure = NotDone("The mail server's name, the user name and the password must be ASCII.")
    except OSError as error:
        failure = NotDone(f"The message was not sent to {host}:{port}: {error}")
        if handed_over:
            failure = OutcomeUnknown(f"{host} was given the message, and did not answer: {error}")
    finally:
        deadline.cancel()
        client.close()
    raise failure  # out here, so that no lost connection is among the causes of a definite failure


def _expect(reply: tuple[int, bytes]) -> None:
    if not 200 <= reply[0] < 300:
        raise smtplib.SMTPResponseException(*reply)


def _hang_up(client: smtplib.SMTP) -> None:
    with suppress(OSError, AttributeError):
        client.sock.shutdown(socket.SHUT_RDWR)  # type: ignore[union-attr]
