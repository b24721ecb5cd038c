"""A message to a chat channel, in which a model's text mentions nobody."""

import html
import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

from ripstop.base.credentials import Secret
from ripstop.errors import InvalidValue
from ripstop.kernel.signatures import Arguments
from ripstop.redaction import redact, register
from ripstop.tools.builtin.gateway import Gateway, GatewayOptions, Request, failure_of, text_of
from ripstop.tools.builtin.options import choice
from ripstop.tools.remote import Listed
from ripstop.tools.toolkit import Toolkit, tool

_Payload = dict[str, Any]
_TEAMS_ERROR = re.compile(rb"returned HTTP error ?(\d{3})?")  # connectors say so under status 200


def _slack(text: str, title: str | None) -> _Payload:
    # A mention is written <!everyone>, so escaping ends it. A bare @everyone is one only with link_names.
    return {"text": html.escape(f"*{title}*\n{text}" if title else text, quote=False), "unfurl_links": False}


def _discord(text: str, title: str | None) -> _Payload:
    return {"content": f"**{title}**\n{text}" if title else text, "allowed_mentions": {"parse": []}}


def _teams(text: str, title: str | None) -> _Payload:
    # A mention needs an entity in the card, and there is none.
    heading = [{"type": "TextBlock", "text": title, "weight": "Bolder", "wrap": True}] if title else []
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [*heading, {"type": "TextBlock", "text": text, "wrap": True}],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


# Each with the most text and title that it takes.
_FORMATS: dict[str, tuple[Callable[[str, str | None], _Payload], int]] = {
    "slack": (_slack, 39_000),
    "discord": (_discord, 1_995),
    "teams": (_teams, 13_000),
    "json": (lambda text, title: {"title": title, "text": text}, 100_000),
}


class Webhook(Toolkit):
    """One tool, called `name`. Whoever has the URL can post, so it is a credential."""

    def __init__(
        self,
        name: str,
        url: str | Secret,
        *,
        format: str = "slack",
        **options: Unpack[GatewayOptions],
    ) -> None:
        self._gateway = Gateway(name, options)
        self._url = Secret.parse(url, f"url= of {name}")
        self._format = choice(format, _FORMATS, f"format= of {name}")
        self._payload, self._longest = _FORMATS[self._format]
        super().__init__(name, self._gateway.longest_call, **self._gateway.rules)

    @tool("{}", "once")
    def post(self, text: str, title: str | None = None) -> str:
        """Post a message to a channel."""
        url = self._gateway.parse(self._url.reveal(), f"url= of {self.name}")
        if len(url.raw_path) > 20:  # an error page may show the path alone, and that is the secret part
            register(url.raw_path.decode())
        if self._format == "discord":
            url = url.copy_set_param("wait", "true")  # or Discord reports no failure to save the message
        body = json.dumps(self._payload(text, title), ensure_ascii=False).encode()
        reply = self._gateway.send(Request("POST", url, headers={"content-type": "application/json"}, body=body))
        if self._format == "teams" and (failed := _TEAMS_ERROR.search(reply.body)):
            raise failure_of(int(failed[1] or 500), f"Teams answered: {redact(text_of(reply)[:300])}", "once")
        return f"Posted (HTTP {reply.status})."

    def _list(self, *, fresh: bool) -> list[Listed]:
        return [replace(each, effect=self._gateway.effect("POST")) for each in super()._list(fresh=fresh)]

    def _about(self) -> str:
        return f"At most {self._longest:,} characters."

    def _refuse(self, method: str, arguments: Arguments) -> None:
        if not arguments["text"].strip():
            raise InvalidValue("The text is empty.")
        length = len((arguments["text"] + (arguments["title"] or "")).encode("utf-16-le")) // 2  # as the services count
        if length > self._longest:
            raise InvalidValue(
                f"The message has {length:,} characters, and the limit is {self._longest:,}. Shorten it."
            )
        self._gateway.parse(self._url.reveal(), f"url= of {self.name}")
