"""The channels that the settings name. Each chooses the events that it hears, and makes one try at a message."""

import json
import logging
import threading
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Protocol

import httpx2
from standardwebhooks import Webhook

from ripstop.base.lazy import require
from ripstop.errors import UsageError
from ripstop.notices.messages import Message
from ripstop.settings import NotifyUrl, Settings

THREAD_NAME = "ripstop-notices"
_TIMEOUT = 15.0
_TALKATIVE = ("httpx2", "httpcore2.http11", "apprise", "urllib3.connectionpool", "urllib3.connection")


class NotSent(Exception):
    """Its text is stored in the journal, so it never quotes an address or a reply."""

    def __init__(self, reason: str, retry_after: float = 0.0, final: bool = False) -> None:
        super().__init__(reason)
        self.retry_after, self.final = retry_after, final


class Channel(Protocol):
    name: str
    at_once: int  # the most messages that one worker has under way

    def hears(self, event: str, role: str | None) -> bool: ...
    def may_decide(self, role: str | None) -> bool: ...
    def send(self, message: Message) -> None: ...


def configured(settings: Settings) -> list[Channel]:
    for name in _TALKATIVE:
        logging.getLogger(name).addFilter(_is_not_about_a_notice)
    channels: list[Channel] = []
    if settings.webhook_url and settings.webhook_secret:
        channels.append(WebhookChannel(settings.webhook_url, settings.webhook_secret))
    seen: Counter[str] = Counter()
    for n, target in enumerate(settings.notify_urls, start=1):
        name = "-".join([target.url.partition(":")[0].lower(), *target.roles])
        seen[name] += 1
        channels.append(AppriseChannel(name if seen[name] == 1 else f"{name}#{seen[name]}", n, target, settings))
    return channels


def _is_not_about_a_notice(_: logging.LogRecord) -> bool:
    """These libraries log addresses and bodies, which here hold secrets and links."""
    return not threading.current_thread().name.startswith(THREAD_NAME)


class WebhookChannel:
    """The operator's own program, which hears everything and gets every link."""

    name, at_once = "webhook", 8

    def __init__(self, url: str, secret: str) -> None:
        self._url, self._signer, self._tls = url, Webhook(secret), httpx2.create_ssl_context()

    def hears(self, event: str, role: str | None) -> bool:
        return True

    def may_decide(self, role: str | None) -> bool:
        return True

    def send(self, message: Message) -> None:
        body, now = json.dumps(message.as_json()), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "user-agent": "ripstop",
            "webhook-id": message.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(message.id, now, body),
        }
        try:
            # Streamed, so that the reply's body is never read.
            with httpx2.stream(
                "POST", self._url, content=body, headers=headers, timeout=_TIMEOUT, verify=self._tls
            ) as reply:
                status, retry_after = reply.status_code, reply.headers.get("retry-after", "")
        except httpx2.HTTPError as error:
            cause = f": {error}" if isinstance(error, httpx2.ConnectError) else ""
            raise NotSent(f"{type(error).__name__}{cause}") from None
        if not 200 <= status < 300:
            hint = ", and redirects are not followed" if 300 <= status < 400 else ""
            raise NotSent(f"the receiver answered {status}{hint}", _seconds(retry_after), final=status == 410)


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0.0


class AppriseChannel:
    """Chat or mail for people. Only a channel that names a role gets the links for that role's decisions."""

    at_once = 1  # apprise keeps to a service's rate only for one caller

    def __init__(self, name: str, number: int, target: NotifyUrl, settings: Settings) -> None:
        self.name, self._roles, self._events = name, target.roles, settings.notify_on
        self._routed = {role for other in settings.notify_urls for role in other.roles}
        apprise = require("apprise", "notify")
        # With either option on, apprise sends from a thread pool, which the process waits for at exit.
        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, service_timeout=0))
        adding = threading.Thread(target=self._apprise.add, args=[target.url], name=THREAD_NAME)  # for the log filter
        adding.start()
        adding.join()
        if not self._apprise:
            raise UsageError(
                f"apprise cannot use entry {number} of RIPSTOP_NOTIFY_URLS. To see why, run: apprise -vv --dry-run URL"
            )

    def hears(self, event: str, role: str | None) -> bool:
        return event in self._events and (role in self._roles if self._roles else role not in self._routed)

    def may_decide(self, role: str | None) -> bool:
        return role is None or role in self._roles

    def send(self, message: Message) -> None:
        if not self._apprise.notify(title=message.title(), body=message.body(), body_format="text"):
            raise NotSent("apprise could not send it (to see why, run: apprise -vv -b test URL)")
