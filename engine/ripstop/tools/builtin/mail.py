"""Email over SMTP, to the people whom the options allow."""

import hashlib
import mimetypes
import os
import re
from dataclasses import replace
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, parseaddr
from pathlib import Path
from typing import Any, Unpack

from ripstop.base import private_files
from ripstop.base.credentials import Secret
from ripstop.base.durations import Duration
from ripstop.errors import InvalidValue, NotDone, UsageError
from ripstop.kernel.current import current_step
from ripstop.kernel.records import Command, Start
from ripstop.kernel.signatures import Arguments
from ripstop.tools.builtin import smtp
from ripstop.tools.builtin.options import Names, choice, is_reference, look_up, names, number
from ripstop.tools.builtin.root_folder import RootFolder
from ripstop.tools.source import Tool
from ripstop.tools.toolkit import Toolkit, ToolkitOptions, tool

_PORTS = {"starttls": 587, "ssl": 465, "none": 25}
_DOMAIN = r"[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*"
# No % ! or quotes, with which an address at an allowed domain can be routed on to another.
_ADDRESS = re.compile(rf"(?!.*=\?)[A-Za-z0-9_+'=&#-]+(\.[A-Za-z0-9_+'=&#-]+)*@{_DOMAIN}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]")
_LONGEST_SUBJECT = 500
_MOST_ATTACHED = 10 * 2**20


class Email(Toolkit):
    """One tool, called `name`. It writes to `to`, or to those in `allow_to` whom the agent picks."""

    def __init__(
        self,
        name: str,
        from_: str,
        *,
        to: Names = (),
        allow_to: Names = (),
        cc: Names = (),
        bcc: Names = (),
        host: str | None = None,
        port: int | str | None = None,
        security: str = "starttls",
        username: str | Secret | None = None,
        password: str | Secret | None = None,
        max_recipients: int | str = 20,
        max_per_run: int | str = 20,
        attachments: str | os.PathLike[str] | None = None,
        outbox: str | os.PathLike[str] | None = None,
        timeout: Duration = "15s",
        **options: Unpack[ToolkitOptions],
    ) -> None:
        self._from, self._to, self._cc, self._bcc = from_, names(to), names(cc), names(bcc)
        for written in (from_, *self._to, *self._cc, *self._bcc):
            if not is_reference(written):
                _address(written)
        self._allowed = [re.sub(r"^@", "*@", each.lower()) for each in names(allow_to)]
        for pattern in self._allowed:
            if pattern != "*" and not _ADDRESS.fullmatch(re.sub(r"^\*@", "any@", pattern)):
                raise UsageError(f'allow_to= of {name} has {pattern!r}. Write an address, "*@example.com" or "*".')
        if not self._to and not self._allowed:
            raise UsageError(f"{name} needs to= or allow_to=, which say whom it may write to.")
        if not host and not outbox:
            raise UsageError(f"{name} needs the host= of an SMTP server, or an outbox= folder.")
        self._host, self._security = host or "", choice(security, _PORTS, f"security= of {name}")
        self._port = str(_PORTS[self._security] if port is None else port)
        if not is_reference(self._port):
            number(self._port, f"port= of {name}", 1, 65535)
        self._username = username
        self._password = None if password is None else Secret.parse(password, f"password= of {name}")
        if (username is None) != (password is None):
            raise UsageError(f"{name} needs both username= and password=, or neither.")
        if password and self._security == "none":
            raise UsageError(f'{name} would send its password unencrypted. Set security= to "starttls" or "ssl".')
        self._max_recipients = number(max_recipients, f"max_recipients= of {name}", 1, 1000)
        self._max_per_run = number(max_per_run, f"max_per_run= of {name}", 1, 10_000)
        self._root = RootFolder(os.path.abspath(os.path.expanduser(attachments)), ["*"], False) if attachments else None
        self._outbox = Path(outbox).expanduser().absolute() if outbox else None
        super().__init__(name, timeout, **options)

    @tool("{}", "once")
    def send(
        self,
        subject: str,
        body: str,
        to: list[str] | str | None = None,
        html: str | None = None,
        attachments: list[str] | str | None = None,
    ) -> dict[str, Any]:
        """Send an email. `body` is plain text, and `html` an optional version of it in HTML."""
        step = current_step()
        self._check_count()
        sender, (direct, copied, blind) = look_up(self._from), self._recipients(to)
        message = EmailMessage(policy=SMTP.clone(cte_type="7bit"))
        digest = hashlib.sha256(step.idempotency_key.encode()).hexdigest()[:32]
        message["Message-ID"] = f"<{digest}@{_address(sender).partition('@')[2]}>"  # finds it in the server's log
        message["From"], message["To"], message["Subject"] = sender, ", ".join(direct), subject
        message["Date"], message["Auto-Submitted"] = formatdate(usegmt=True), "auto-generated"
        if copied:
            message["Cc"] = ", ".join(copied)
        message.set_content(body)
        if html:
            message.add_alternative(html, subtype="html")
        for name, content in self._files(attachments):
            kind, packing = mimetypes.guess_type(name)
            plain = kind and not packing and not kind.startswith("message/")
            main, _, sub = (str(kind) if plain else "application/octet-stream").partition("/")
            message.add_attachment(content, maintype=main, subtype=sub, filename=name)
        result = {"to": direct, "message_id": str(message["Message-ID"])}
        if self._outbox:
            try:
                private_files.write(self._outbox / f"{digest}.eml", message.as_bytes())
            except OSError as error:
                raise NotDone(f"The message was not sent. {error.filename}: {error.strerror}.") from None
            return result | {"outbox": f"{digest}.eml"}
        smtp.deliver(
            message.as_bytes(),
            _address(sender),
            list(dict.fromkeys(direct + copied + blind)),
            host=look_up(self._host),
            port=number(look_up(self._port), f"port= of {self.name}", 1, 65535),
            security=self._security,
            login=(look_up(self._username), self._password.reveal()) if self._username and self._password else None,
            timeout=self.timeout,
        )
        return result

    def command(self, tool: Tool, arguments: Arguments, start: Start) -> Command:
        command = super().command(tool, arguments, start)
        assert command.policy is not None
        # One at a time in a run, so that calls made together count each other.
        command.policy, command.seat_lane = replace(command.policy, concurrency=1), f"{command.name}/{start.run}"
        return command

    def _about(self) -> str:
        who = f"`to` may name: {', '.join(self._allowed)}." if self._allowed else "Leave `to` out: it is already set."
        return who + (" `attachments` are paths of files." if self._root else " It takes no attachments.")

    def _refuse(self, method: str, arguments: Arguments) -> None:
        subject = arguments["subject"]
        # Python decodes =?...?= in a header that it is given, and that can hold a line break.
        if _CONTROL.search(subject) or re.search(r"=\?.*\?=", subject[:_LONGEST_SUBJECT]):
            raise InvalidValue("The subject must be one line of plain text.")
        if not 0 < len(subject.strip()) <= len(subject) <= _LONGEST_SUBJECT:
            raise InvalidValue(f"Write a subject of 1 to {_LONGEST_SUBJECT} characters.")
        self._recipients(arguments["to"])
        self._files(arguments["attachments"])

    def _recipients(self, asked: list[str] | str | None) -> tuple[list[str], list[str], list[str]]:
        fixed, copied, blind = (
            [_address(each) for written in listed for each in names(look_up(written))]
            for listed in (self._to, self._cc, self._bcc)
        )
        picked = list(dict.fromkeys(map(_address, names(asked or ()))))
        allowed = {*self._allowed, *map(str.lower, fixed)}
        for address in picked:
            if not allowed & {"*", address.lower(), f"*@{address.lower().partition('@')[2]}"}:
                raise InvalidValue(f"{address} is not an allowed recipient. These are: {', '.join(sorted(allowed))}.")
        if not (direct := picked or fixed):
            raise InvalidValue("Say in `to` whom the message is for.")
        if (count := len({*direct, *copied, *blind})) > self._max_recipients:
            raise InvalidValue(f"The message has {count} recipients, and the limit is {self._max_recipients}.")
        return direct, copied, blind

    def _files(self, asked: list[str] | str | None) -> list[tuple[str, bytes]]:
        if not asked:
            return []
        if self._root is None:
            raise InvalidValue(f"{self.name} takes no attachments.")
        files, room = [], _MOST_ATTACHED
        for written in dict.fromkeys([asked] if isinstance(asked, str) else asked):
            parts = self._root.resolve(written, file=True)
            if _CONTROL.search(parts[-1]) or "=?" in parts[-1]:
                raise InvalidValue(f"The name of {written!r:.100} cannot go in a header. Rename the file.")
            try:
                with self._root.open(parts) as file:
                    files.append((parts[-1], content := file.read(room + 1)))
            except OSError as error:
                raise InvalidValue(f"{written!r:.100} cannot be attached: {error.strerror}.") from None
            if (room := room - len(content)) < 0:
                raise InvalidValue(f"The attachments have more than {_MOST_ATTACHED:,} bytes, which is the limit.")
        return files

    def _check_count(self) -> None:
        """Counted in the journal, so it holds across workers and restarts."""
        step = current_step()
        if (sent := step.recorded.count(step.name)) >= self._max_per_run:
            raise NotDone(f"This run has sent {sent} messages with {self.name}, which is its limit (max_per_run=).")


def _address(written: str) -> str:
    """The bare address in `a@b` or `Name <a@b>`."""
    address = parseaddr(written)[1] if len(written) <= 500 and written.count("@") == 1 else ""
    if _CONTROL.search(written) or not _ADDRESS.fullmatch(address) or not written.strip(" >").endswith(address):
        raise InvalidValue(f"{written!r:.100} is not an email address. Write one like name@example.com.")
    return address
